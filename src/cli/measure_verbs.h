#pragma once

// The verbs that measure, and that turn measurements into a profile.

#include <memory>

#include "src/cli/verbs.h"

namespace autotune {

class Backend;

inline constexpr int kRankTimeoutS = 120;

struct ProfileCommand : ProfileOptions {
  bool self_check = false;
  std::vector<std::string> typed_batch;
  std::vector<std::string> typed_seq;
  char** argv = nullptr;  // the whole command, to start it again as autotune-cuda
};

Status run_profile(const JobRequest& request, const ProfileCommand& options);
Status run_probe(const JobRequest& request, ProfileCommand options);
Status run_self_check(const ProfileCommand& options);
Status run_fit(const std::vector<std::string>& paths, const JobRequest& request,
               const std::vector<std::string>& check, const std::string& out);

// Each executable has its own. In autotune it does not return: the process becomes autotune-cuda.
std::unique_ptr<Backend> open_cuda(int local_rank, char** argv);

}  // namespace autotune
