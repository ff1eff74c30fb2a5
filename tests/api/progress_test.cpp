#include <filesystem>
#include <fstream>
#include <set>

#include "autotune/autotune.h"
#include "testing.h"

namespace autotune {

TEST_CASE("a sweep tells of each point before it searches it") {
  const auto job = [](const std::vector<std::string>& overrides) {
    return parse_job(
        "{model: gpt2, cluster: {gpu: h100, gpus: 1}, training: {seq_len: 512, global_batch: 8}}",
        overrides);
  };
  std::vector<std::size_t> told;
  const Progress progress = [&told](std::string_view what, std::size_t done, std::size_t total) {
    CHECK(what == "points");
    CHECK(total == 3);
    told.push_back(done);
  };
  CHECK(sweep(job, {.over = {"gpus=1..4"}, .progress = progress}).points.size() == 3);
  CHECK(told == std::vector<std::size_t>{0, 1, 2});
}

TEST_CASE("calibrate tells of the rows that it reads, and of each pass of its fit") {
  const auto table = std::filesystem::temp_directory_path() / "autotune-progress-runs.csv";
  std::ofstream(table) << "model,gpu,gpus,seq_len,global_batch,micro_batch,step_s\n"
                          "gpt2,h100,1,1024,32,8,0.12\ngpt2,h100,1,1024,64,8,0.23\n";
  std::set<std::string> told;
  const Progress progress = [&told](std::string_view what, std::size_t done, std::size_t total) {
    CHECK(done < total);
    told.emplace(what);
  };
  CHECK(calibrate({table}, {.progress = progress}).runs.size() == 2);
  std::filesystem::remove(table);
  CHECK(told.contains("rows read"));
  CHECK(told.contains("runs in pass 2 of the fit"));
}

}  // namespace autotune
