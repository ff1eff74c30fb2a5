#include "src/cli/bench.h"

#include <cstdlib>

#include "src/cli/console.h"
#include "src/cli/interrupt.h"
#include "src/text/save.h"

namespace autotune {

RankPlace place_of_process() {
  RankPlace place = place_from([](const char* name) -> std::optional<std::string> {
    const char* value = std::getenv(name);
    if (value == nullptr || *value == '\0') return std::nullopt;
    return value;
  });
  // NCCL opens ports of its own, which no other host needs then.
  if (place.ranks == 1 || place.address == kLoopback) setenv("NCCL_SOCKET_IFNAME", "lo", 0);
  return place;
}

Team team_of(Backend& backend, Rendezvous& world) {
  return {backend, world,
          [](const std::string& message) {
            print_error(message);
            std::_Exit(static_cast<int>(Status::bad_input));  // destructors would wait for the GPU
          },
          was_interrupted};
}

void save_and_tell(const std::filesystem::path& file, std::string_view text) {
  const std::filesystem::path earlier = save(file, text);
  if (!earlier.empty()) print_warning("the earlier file is kept as " + earlier.string());
}

}  // namespace autotune
