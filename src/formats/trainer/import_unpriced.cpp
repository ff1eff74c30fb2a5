// Evaluation, and Accelerate's own ways to make a batch.

#include "src/formats/trainer/import.h"
#include "src/formats/trainer/sharder.h"
#include "src/text/text.h"

namespace autotune {

int eval_batch_of(const Run& run) {
  const Argument* strategy =
      run.args.peek(run.args.has("eval_strategy") ? "eval_strategy" : "evaluation_strategy");
  const std::string when = strategy == nullptr ? "" : lower_case(strategy->text);
  if (when != "steps" && when != "epoch") return 0;
  Arguments args = run.args;
  Arguments common = common_settings(*run.tool, args);
  const Argument* size = common.peek("eval_batch");
  return size == nullptr || !size->doubt.empty() ? 0 : common.count("eval_batch");
}

void list_unpriced(const Run& run, Draft& draft) {
  const Argument* config = run.args.peek("accelerator_config");
  const Section keys{.map = config == nullptr ? nullptr : config->tree.get()};
  if (keys.on("split_batches")) {
    draft.leave_out(fmt::format("{}: split_batches", config->place),
                    "each GPU is priced with the whole per-device batch, and not with its share");
  }
  if (const DocNode* steps =
          Section{.map = keys.find("gradient_accumulation_kwargs")}.find("num_steps"))
    draft.leave_out(fmt::format("{}: num_steps", steps->place),
                    "the accumulation is taken from gradient_accumulation_steps");
}

}  // namespace autotune
