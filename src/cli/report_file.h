#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "src/cli/verbs.h"
#include "src/text/files.h"

namespace autotune {

// Made before a verb reads anything, so that the page of --report replaces none of its inputs.
class Reporter {
 public:
  explicit Reporter(const JobRequest& request) : file_(request.report) {}

  // Writes the page, if one is asked for, and only then prints: the result's reader may have gone.
  // The page replaces an earlier report, and a copy of any other file is kept.
  void deliver(std::string_view result, const std::function<std::string()>& page) const;

 private:
  std::string file_;
  InputFiles inputs_;
};

}  // namespace autotune
