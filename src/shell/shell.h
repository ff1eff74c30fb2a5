#pragma once

// Follows bash scripts as far as that needs no command to run and no file to be read.

#include <map>
#include <string>
#include <vector>

#include "src/shell/words.h"

namespace autotune {

struct SourceFile {
  std::string name;
  std::string text;
};

struct ShellCommand {
  Words words;
  std::string place;
  std::vector<std::string> doubts;  // about the way to it
  int exits = 0;                    // that were passed on the way
  Variables environment;            // that is assigned before its name
};

struct ShellTrace {
  std::vector<ShellCommand> commands;              // those that are not the shell's own, in order
  Variables variables;                             // at the end
  std::map<std::string, std::string> documents;    // here-documents, by the file that they go to
  std::map<std::string, std::string> flag_places;  // "--seq-length" or "a.b" -> "train.sh:12"
  std::vector<std::string> doubts;
};

// A script that another sources is followed there, and the rest in turn; all share their variables.
// `outside` is their environment, "1" and so on included, and stands in for an assignment whose
// value is unknown.
ShellTrace trace_shell(const std::vector<SourceFile>& scripts,
                       const std::map<std::string, std::string>& outside);

}  // namespace autotune
