#pragma once

#include "src/formats/rl/table.h"

namespace autotune {

inline constexpr std::string_view kNoOtherEngine = "the engine is priced without it";

// A whole job, from the common settings of the table's policy. The draft may have the model.
void import_rl(const RlTable& table, Arguments& args, Arguments& common, Draft& draft);

// Its parts, for a tool whose trainer is read in another way.
void import_rl_lengths(Arguments& common, Draft& draft);
void import_rl_engine(Arguments& common, Draft& draft);
void list_unmodelled(std::span<const Unmodelled> settings, Arguments& args, Draft& draft);

// The choices of `rl` that the files make, and that a search makes anew.
Rl choices_of_files(const Rl& rl, const Draft& draft);

}  // namespace autotune
