#pragma once

// From launch scripts to the settings of the training command that they run.

#include <map>
#include <string>
#include <vector>

#include "src/formats/import/arguments.h"
#include "src/formats/import/draft.h"
#include "src/shell/shell.h"

namespace autotune {

enum class Program { none, megatron, trainer };

struct LaunchScript {
  Program program = Program::none;
  Arguments args;  // with the launcher's world_size, gpus_per_node and gpu, where they are known
  SourceFile deepspeed_config;      // if the script writes it as a here-document
  std::vector<Argument> overrides;  // of a config, as in model.seq_length=4096
};

// `variables` are "NAME=value".
LaunchScript read_launch_scripts(const std::vector<SourceFile>& scripts,
                                 const std::vector<std::string>& variables, Draft& draft);

// The words of the #SBATCH lines, and the variables that Slurm would set for them.
Words batch_options(const std::vector<SourceFile>& scripts);
std::map<std::string, std::string> slurm_variables(const Words& batch);

// `launcher` is the command up to the program: torchrun, deepspeed, srun, mpirun or accelerate.
void read_launcher(const Words& launcher, const Words& batch, const std::string& place,
                   Arguments& args);

}  // namespace autotune
