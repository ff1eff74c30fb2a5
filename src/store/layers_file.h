#pragma once

// The probe's baselines.yaml, and the `layers` section of a profile.

#include "profiler/fit/layer_profile.h"
#include "profiler/fit/profile.h"
#include "src/text/value.h"

namespace autotune {

struct BaselinesFile {
  LayerSamples measured;
  Source source;
  std::vector<std::string> warnings;
};

BaselinesFile parse_baselines(std::string_view text, const std::string& file);

std::string layers_text(const LayerProfile& profile);
LayerProfile read_layers(const Value& section);

}  // namespace autotune
