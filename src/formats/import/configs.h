#pragma once

// Megatron-Bridge's and DeepSpeed's configs.

#include "src/formats/import/arguments.h"
#include "src/formats/import/draft.h"
#include "src/text/document.h"

namespace autotune {

bool is_bridge_config(const DocNode& document);
// Puts `section.key=value` from the command line into the config, where that section is read.
void apply_bridge_overrides(const std::vector<Argument>& overrides, DocNode& config, Draft& draft);
// Adds its settings under Megatron's names.
void read_bridge_config(const DocNode& config, Arguments& args, Draft& draft);

bool is_deepspeed_config(const DocNode& document);
// Beside Megatron's flags: adds what they leave to the config, before they are imported.
void fill_from_deepspeed(const DocNode& config, Arguments& args);
// By itself, or beside the flags of a Hugging Face Trainer, which fill its "auto" values.
void import_trainer(const DocNode& config, Arguments& args, Draft& draft);
// A Trainer's LoRA, and the quantised weights under it.
void import_adapters(Arguments& args, Draft& draft);
// After either: sharding, offload and the optimizer.
void import_zero(const DocNode& config, Draft& draft);

}  // namespace autotune
