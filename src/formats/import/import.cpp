#include "autotune/import.h"

#include <algorithm>
#include <utility>

#include "autotune/autotune.h"
#include "model/ranks/dispatch.h"
#include "model/rules/speedups.h"
#include "src/formats/import/job_text.h"
#include "src/formats/import/named_files.h"
#include "src/formats/import/recognise.h"
#include "src/formats/import/source.h"
#include "src/formats/rl/import.h"
#include "src/formats/torchtitan/launch.h"
#include "src/job/job_file.h"
#include "src/text/files.h"
#include "src/text/text.h"

namespace autotune {
namespace {

constexpr int kAssumedSeqLen = 4096;
constexpr int kAssumedGpus = 8;

// A model's config says nothing of the cluster or the batch.
void import_model_alone(Draft& draft) {
  const auto assume = [&draft](std::string_view key, const auto& value) {
    if (draft.overridden(key)) return;
    draft.set(key, value);
    draft.note(fmt::format("{} is ASSUMED to be {}; add --set {}=VALUE.", key, value,
                           key.substr(key.find('.') + 1)));
  };
  assume("cluster.gpu", "h100");
  assume("cluster.gpus", kAssumedGpus);
  assume("training.framework", "transformers");
  const int positions = draft.model().max_positions;  // 1 if a table of any size will do
  assume("training.seq_len", positions > 1 ? std::min(positions, kAssumedSeqLen) : kAssumedSeqLen);
  assume("training.global_batch", draft.count("cluster.gpus"));
}

// A search is still of use, so a layout that the rules refuse is no error.
void check_current(Job job, Draft& draft) {
  if (job.current == LayoutChoices{}) return;
  job.layout = {};
  try {
    estimate(job);
  } catch (const Error& error) {
    draft.note(fmt::format("The current layout cannot be priced: {}.", error.what()));
  }
}

// A file that is neither a job nor a known tool's gets the job reader's errors.
bool is_of_a_tool(const std::string& file, const std::string& text) {
  const std::string plain = plain_text(text);
  if (plain.find('\0') == std::string::npos && syntax_of(file, text) == Syntax::shell)
    return file.ends_with(".sh") || plain.starts_with("#!") ||
           plain.find(" --") != std::string::npos || plain.find(".y") != std::string::npos;
  const DocNode document = parse_yaml(text, file);
  const Recognised found = recognise(document);
  if (!found.foreign.empty()) throw unknown_file(file, found.foreign);
  // A job that leaves its cluster to --set looks like Bridge's config, which has `train`.
  if (found.tool == &bridge_tool()) return document.find("train") != nullptr;
  return found.kind != Document::job && found.kind != Document::model &&
         found.kind != Document::unknown;
}

// The batch follows the number of GPUs in most tools, but a comparison is of one training.
JobVariants variants_of_run(Run run, const std::vector<std::string>& overrides) {
  return [run = std::move(run), overrides](const std::vector<std::string>& changes) {
    std::vector<std::string> all = overrides;
    Draft draft(run.named.front(), all);
    if (!changes.empty()) {
      try {
        const int batch = job_of_run(run, draft).training.global_batch;
        if (!draft.assumes_gpus) all.push_back(fmt::format("training.global_batch={}", batch));
      } catch (const Error&) {
        all = overrides;  // the changes may give what is missing
      }
      all.insert(all.end(), changes.begin(), changes.end());
      draft = Draft(run.named.front(), all);
    }
    return with_source(job_of_run(run, draft), run, draft);
  };
}

// A trainer's file that does not name a speed-up runs without it, so a search does too.
void keep_speedups_of_file(Job& job) {
  Training& training = job.training;
  const SearchedSpeedups searched = searched_speedups(job.model, training);
  const Training closed = settled(training, {.dispatcher = usual_dispatcher(job.model, training)});
  if (searched.ep_overlap && job.layout.ep_overlap.empty()) training.ep_overlap = closed.ep_overlap;
  if (searched.cuda_graphs && job.layout.cuda_graphs.empty())
    training.cuda_graphs = closed.cuda_graphs;
  if (searched.dispatcher && job.layout.dispatcher.empty()) training.dispatcher = closed.dispatcher;
}

}  // namespace

Job job_of_run(const Run& run, Draft& draft) {
  draft.remarks = run.remarks;
  if (!run.model.empty()) draft.name_model(run.model);
  if (run.tool == nullptr) {
    import_model_alone(draft);
  } else {
    Arguments args = run.args;
    run.tool->read(run, args, draft);
    list_unread(*run.tool, args, draft);
  }
  return job_of(draft.document());
}

Job with_source(Job job, const Run& run, const Draft& draft) {
  JobSource source{.file = run.named.front(),
                   .named = run.named,
                   .variables = run.variables,
                   .texts = run.texts,
                   .notes = draft.remarks.notes};
  for (const std::string& setting : unmodelled_of(draft.remarks))
    source.notes.push_back("Not modelled: " + setting);
  if (!run.texts.contains(source.file)) source.file = run.settings;
  source.editable = run.tool != nullptr && run.tool->edits != nullptr &&
                    job.training.framework != Framework::megatron_deepspeed;
  if (source.editable) source.ways = run.tool->ways(run, job);
  if (job.rl) source.rl_choices = choices_of_files(*job.rl, draft);
  keep_speedups_of_file(job);
  job.source = std::make_shared<JobSource>(std::move(source));
  return job;
}

ImportedJob import_job(const std::vector<std::filesystem::path>& files,
                       const ImportOptions& options) {
  const Run run = read_run({files.begin(), files.end()}, options.variables);
  Draft draft(run.named.front(), options.overrides);
  Job job = job_of_run(run, draft);
  check_current(job, draft);
  return {std::move(job), job_text(draft), unmodelled_of(draft.remarks), draft.remarks.notes};
}

JobVariants open_job(const std::filesystem::path& file, const std::vector<std::string>& overrides) {
  refuse_preset_as_job(file);
  if (names_titan_file(file.string()))
    return variants_of_run(read_run({file.string()}, {}), overrides);
  const std::string text = read_text_file(file);
  if (!is_of_a_tool(file.string(), text)) return open_job_text(text, file, overrides);
  return variants_of_run(read_run({file.string()}, {}, {{file.string(), text}}), overrides);
}

Job load_job(const std::filesystem::path& file, const std::vector<std::string>& overrides) {
  return open_job(file, overrides)({});
}

}  // namespace autotune
