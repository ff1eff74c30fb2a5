#include "src/text/origins.h"

#include <string>

namespace autotune {
namespace {

// A key that was not written takes the place of the nearest one above it, or else the file.
std::string place_of(const Job& job, std::string key) {
  while (!key.empty() && !job.origins.contains(key)) {
    const std::size_t dot = key.rfind('.');
    key.resize(dot == std::string::npos ? 0 : dot);
  }
  const auto origin = job.origins.find(key);
  return origin == job.origins.end() ? std::string() : origin->second;
}

}  // namespace

Error located(const Job& job, const Error& error) {
  const std::string_view message = error.what();
  for (const auto& [key, place] : job.origins) {
    if (message.starts_with(place + ':')) return error;
  }
  return {error.key(), error_at(place_of(job, error.key()), "", message).what(), error.kind()};
}

Error error_at(std::string_view place, std::string_view key, std::string_view message) {
  return {std::string(key), std::string(place).append(place.empty() ? "" : ": ").append(message)};
}

}  // namespace autotune
