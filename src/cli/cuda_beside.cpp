#include <unistd.h>

#include <system_error>

#include "profiler/measure/backend.h"
#include "src/cli/measure_verbs.h"

namespace autotune {

// The process stays the same one, so a launcher's signals and variables still reach it.
std::unique_ptr<Backend> open_cuda(int /*local_rank*/, char** argv) {
  std::error_code not_linux;
  const std::filesystem::path program =
      std::filesystem::read_symlink("/proc/self/exe", not_linux).parent_path() / "autotune-cuda";
  execv(program.c_str(), argv);
  const std::string reason = std::generic_category().message(errno);
  throw Error(
      "",
      "--device cuda needs " + program.string() + ": " + reason +
          "; build it with scripts/run.sh profile --hardware, or try the chain with --device cpu");
}

}  // namespace autotune
