#include "src/store/warmup_file.h"

#include <fmt/format.h>

#include "src/job/job_file.h"
#include "src/store/record.h"

namespace autotune {

std::string warmup_text(const Warmup& warmup) {
  std::string text = fmt::format("warmup:\n  job: {}\n  peaks:\n", job_line(warmup.job));
  for (const auto& [tp, prefill, sampling] : warmup.peaks)
    text += fmt::format("    - {{tp: {}, prefill_bytes: {}, sampling_bytes: {}}}\n", tp, prefill,
                        sampling);
  return text;
}

Warmup read_warmup(const Value& map) {
  const Value job = required(map, "job");
  Warmup warmup{job_of(job.node())};
  if (!warmup.job.serving) job.refuse("has no serving section; measure again");
  for (const Value& peak : list_at(map, "peaks")) {
    warmup.peaks.push_back({required(peak, "tp").integer({1, 1 << 21}),
                            bytes_at(peak, "prefill_bytes"), bytes_at(peak, "sampling_bytes")});
  }
  if (warmup.peaks.empty()) map.refuse("has no peaks; measure again");
  return warmup;
}

}  // namespace autotune
