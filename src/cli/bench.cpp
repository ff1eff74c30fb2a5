#include "src/cli/bench.h"

#include <cstdlib>

#include "src/cli/console.h"
#include "src/profile/save.h"

namespace autotune {

RankPlace place_of_process() {
  return place_from([](const char* name) -> std::optional<std::string> {
    const char* value = std::getenv(name);
    if (value == nullptr || *value == '\0') return std::nullopt;
    return value;
  });
}

Team team_of(Backend& backend, Rendezvous& world) {
  return {backend, world, [](const std::string& message) {
            print_error(message);
            std::_Exit(static_cast<int>(Status::bad_input));  // destructors would wait for the GPU
          }};
}

void save_and_tell(const std::filesystem::path& file, std::string_view text) {
  const std::filesystem::path earlier = save(file, text);
  if (!earlier.empty()) print_warning("the earlier file is kept as " + earlier.string());
}

}  // namespace autotune
