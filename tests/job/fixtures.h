#pragma once

#include <filesystem>
#include <fstream>
#include <random>
#include <string>
#include <vector>

#include "autotune/autotune.h"
#include "testing.h"

namespace autotune {

inline std::string small_job(const std::string& more_lines = "") {
  return "model: llama3-8b\n"
         "cluster: {gpu: h100, gpus: 8}\n"
         "training: {seq_len: 4096, global_batch: 64}\n" +
         more_lines;
}

inline Job job_with(const std::vector<std::string>& overrides) {
  return parse_job(small_job(), overrides);
}

inline std::string refusal_of(const std::string& yaml) {
  return error_of([&] { parse_job(yaml); });
}

inline std::string refusal_with(const std::vector<std::string>& overrides) {
  return error_of([&] { job_with(overrides); });
}

inline bool same_job(const Job& a, const Job& b) {
  return a.model == b.model && a.cluster == b.cluster && a.training == b.training &&
         a.layout == b.layout;
}

class TemporaryFolder {
 public:
  TemporaryFolder()
      : path_(std::filesystem::temp_directory_path() /
              ("autotune-test-" + std::to_string(std::random_device()()))) {
    std::filesystem::create_directories(path_);
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  // Returns the file's path.
  std::string write(const std::string& name, const std::string& bytes) {
    const std::filesystem::path file = path_ / name;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file, std::ios::binary) << bytes;
    return file.string();
  }

 private:
  std::filesystem::path path_;
};

}  // namespace autotune
