#pragma once

#include "autotune/job.h"
#include "src/shell/words.h"

namespace autotune {

// They describe the data and the rewards, so no tool has a setting for them.
Words data_overrides(const Job& job);

// The keys of `rl` in which a job that was read differs from a plan, as "rl.rollout.tp". Those that
// either leaves open do not count.
Words differing_rl_keys(const Job& read, const Layout& read_layout, const Job& job,
                        const Layout& layout);

// The most that a packed micro-batch holds, with as many for each rank of a cp group.
std::int64_t packed_tokens(const Job& job, const Layout& layout);

}  // namespace autotune
