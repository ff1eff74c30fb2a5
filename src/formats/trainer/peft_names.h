#pragma once

// What a LoraConfig must name, in the words of transformers' code for the model.

#include "autotune/job.h"
#include "src/shell/words.h"

namespace autotune {

// The linear modules that the targets stand for.
Words module_names(const Model& model, Targets set);

// Its target_modules: those names, all-linear, or one pattern.
Words peft_targets(const Model& model, Targets set);

// Its target_parameters and its modules_to_save.
Words parameter_names(const Model& model, const Lora& lora);
Words table_names(const Model& model, Tables set);

}  // namespace autotune
