#pragma once

// What LLaMA-Factory's three trainers read alike.

#include "src/formats/import/tool.h"

namespace autotune {

inline constexpr std::string_view kFactoryHarmless =
    "*lora_alpha loraplus_* pissa_* use_rslora plot_loss max_samples preprocessing_* val_size "
    "ray_* add_*tokens quantization_type tokenized_path fp8_backend "
    "gradient_checkpointing_kwargs adapter_name_or_path sample_backend max_new_tokens "
    "dist_config.dcp_path init_config* export_hf_on_finish";

// Throws unless the settings are those of pre-training or supervised fine-tuning.
void check_factory_trains(const Run& run, Arguments& args);

}  // namespace autotune
