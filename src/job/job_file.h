#pragma once

// A job inside another document, as measurements and profiles hold one.

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "autotune/job.h"
#include "src/text/document.h"

namespace autotune {

inline constexpr int kJobFormat = 1;

Job job_of(DocNode document);

// Completed, and naming no preset.
nlohmann::ordered_json job_document(const Job& job);
std::string job_line(const Job& job);

inline constexpr std::string_view kBothTasks =
    "the job has both training and serving; keep one, and write the other as a job of its own";

Cluster complete(Cluster cluster);

}  // namespace autotune
