#include "src/formats/import/draft.h"

#include <algorithm>
#include <filesystem>
#include <system_error>
#include <utility>

#include "src/job/gpu/own_gpu.h"
#include "src/job/job_file.h"
#include "src/job/overrides.h"
#include "src/text/files.h"
#include "src/text/origins.h"
#include "src/text/text.h"

namespace autotune {
namespace {

constexpr std::size_t kMaxRemarks = 100;
constexpr double kLargestDraftCount = 1 << 30;

// The job file may be saved in any folder, and its paths start from there.
void anchor_path(DocNode* node) {
  if (node == nullptr || !node->is_scalar()) return;
  std::error_code ignored;
  const std::filesystem::path path = resolve_path(node->text, {});
  if (std::filesystem::exists(path, ignored)) node->text = std::filesystem::absolute(path).string();
}

void add_remark(std::vector<std::string>& remarks, std::string remark) {
  if (remarks.size() > kMaxRemarks || std::ranges::count(remarks, remark) > 0) return;
  remarks.push_back(remarks.size() == kMaxRemarks ? "There are more." : std::move(remark));
}

}  // namespace

Draft::Draft(std::string source, std::vector<std::string> overrides)
    : source_(std::move(source)),
      overrides_(std::move(overrides)),
      imported_{.kind = DocNode::Kind::map, .place = source_} {
  for (const char* section : {"model", "cluster", "training", "current"})
    imported_.children.push_back({.kind = DocNode::Kind::map, .place = source_, .key = section});
  for (const std::string& assignment : overrides_)
    assigned_.push_back(apply_override(overridden_, assignment));
}

void Draft::put(std::string_view key, std::string text, const std::string& place) {
  const std::vector<std::string_view> parts = split_at(key, '.');
  DocNode* node = &imported_;
  for (const std::string_view part : parts) {
    DocNode* entry = node->find(part);
    node = entry != nullptr
               ? entry
               : &node->children.emplace_back(DocNode{
                     .kind = DocNode::Kind::map, .place = source_, .key = std::string(part)});
  }
  *node = {.kind = DocNode::Kind::scalar,
           .text = std::move(text),
           .place = place.empty() ? source_ : place,
           .key = std::string(parts.back())};
}

void Draft::set_yaml(std::string_view key, const std::string& text) {
  put(key, "", "");
  DocNode& node = *imported_.at_path(key);
  DocNode value = parse_yaml(text, source_);
  value.place = node.place;
  value.key = node.key;
  node = std::move(value);
}

void Draft::copy(std::string_view key, Arguments& args, std::string_view name,
                 std::string_view otherwise) {
  if (overridden(key)) return args.pass_over(std::string(name));
  std::string value = args.text(name, otherwise);
  if (!value.empty()) put(key, std::move(value), args.place(name));
}

void Draft::require(std::string_view key, std::string_view setting) const {
  if (!text(key).empty()) return;
  throw error_at(source_, key, fmt::format("nothing gives {}; add --set {}=VALUE", setting, key));
}

bool Draft::overridden(std::string_view key) const { return overridden_.at_path(key) != nullptr; }

void Draft::name_model(const std::string& name) {
  overrides_.insert(overrides_.begin(), "model=" + name);
  overridden_ = {};
  for (const std::string& assignment : overrides_) apply_override(overridden_, assignment);
}

void Draft::fill_in(std::string_view key, std::string_view text) {
  if (!overridden(key)) overrides_.push_back(fmt::format("{}={}", key, text));
}

bool Draft::model_is_named() const {
  const DocNode* model = overridden_.find("model");
  return model != nullptr && (has_whole_model || model->is_scalar() || overridden("model.base") ||
                              overridden("model.model_type") || overridden("model.traced"));
}

// An override can replace a map inside a section, such as training.lora, with one that lacks it.
const DocNode* Draft::value_of(std::string_view key) const {
  const bool replaced = std::ranges::any_of(assigned_, [key](const std::string& map) {
    return map.find('.') != std::string::npos && key.starts_with(map + '.');
  });
  return (replaced || overridden(key) ? overridden_ : imported_).at_path(key);
}

std::string Draft::text(std::string_view key) const {
  const DocNode* node = value_of(key);
  return node == nullptr ? "" : node->text;
}

int Draft::count(std::string_view key) const {
  const DocNode* node = value_of(key);
  if (node == nullptr || node->is_null()) return 0;
  return Value(*node, std::string(key)).integer({1, kLargestDraftCount});
}

bool Draft::has_items(std::string_view key) const {
  const DocNode* node = value_of(key);
  return node != nullptr &&
         (node->is_scalar() ? lower_case(node->text) != "none" : !node->children.empty());
}

// The job reader reads only whole jobs, so a part goes into the smallest one.
Job Draft::job_with(std::string_view rest, std::string_view section) const {
  DocNode job = parse_yaml(rest, source_);
  job.place = source_;
  job.children.push_back(*document().find(section));
  return job_of(std::move(job));
}

Model Draft::model() const {
  return job_with("{cluster: {gpu: h100, gpus: 1}, training: {seq_len: 1, global_batch: 1}}",
                  "model")
      .model;
}

Device Draft::device() const {
  return job_with("{model: gpt2, training: {seq_len: 1, global_batch: 1}}", "cluster").cluster.gpu;
}

DocNode Draft::document() const {
  DocNode whole = imported_;
  for (const std::string& assignment : overrides_) apply_override(whole, assignment);
  if (model_is_named()) {
    for (const DocNode& size : imported_.find("model")->children) {
      const std::string key = "model." + size.key;
      if (overridden(key) || has_whole_model) continue;
      apply_override(whole, key + "=0");
      *whole.at_path(key) = size;
    }
  }
  for (const char* key : {"model", "model.base", "cluster.profile"}) {
    if (overridden(key) || model_is_named()) anchor_path(whole.at_path(key));
  }
  if (DocNode* cluster = whole.find("cluster")) *cluster = with_own_gpu(std::move(*cluster));
  return whole;
}

void Draft::note(std::string sentence) { add_remark(remarks.notes, std::move(sentence)); }

void Draft::leave_out(std::string_view setting, std::string_view instead) {
  add_remark(remarks.unmodelled, fmt::format("{}: {}.", setting, instead));
}

void Draft::leave_out(const Arguments& args, std::string_view name, std::string_view instead) {
  const Argument* found = args.peek(name);
  if (found == nullptr) {
    std::string flag(name);
    std::ranges::replace(flag, '_', '-');
    return leave_out(fmt::format("--{} is absent", flag), instead);
  }
  Argument cited = *found;
  if (cited.spelling.starts_with("--no-") || !(args.was_read(name) || is_figures(cited.text)))
    cited.text.clear();
  leave_out(cited.cited(), instead);
}

void Draft::leave_unread(std::string_view place, std::string_view spelling) {
  leave_out(fmt::format("{}: {}", place, shown(spelling)), "it is not read, and may matter");
}

void Draft::leave_aside(std::string_view spelling) { add_remark(remarks.others, shown(spelling)); }

int settle_cluster(Arguments& args, Draft& draft, std::int64_t least) {
  draft.copy("cluster.gpu", args, "gpu");
  if (!args.has("gpu") && !draft.overridden("cluster.gpu")) {
    const bool needs_blackwell =
        args.has("fp4") || (args.has("fp8") && args.text("fp8_recipe") == "mxfp8");
    draft.set("cluster.gpu", needs_blackwell ? "b200" : "h100");
    draft.note(fmt::format("The GPU is ASSUMED to be {}, as no file names it; add --set gpu=NAME.",
                           draft.text("cluster.gpu")));
  }
  draft.copy("cluster.gpus", args, "world_size");
  draft.copy("cluster.gpus_per_node", args, "gpus_per_node");
  const int launched = draft.count("cluster.gpus");
  if (draft.overridden("cluster.gpus") || (launched > 0 && launched % least == 0)) {
    draft.require("cluster.gpus", "the number of GPUs");
    return launched;
  }
  const int node = std::max(1, draft.count("cluster.gpus_per_node"));
  const std::int64_t wanted = std::max(launched, node);
  const std::int64_t gpus = (wanted + least - 1) / least * least;
  draft.set("cluster.gpus", gpus);
  draft.assumes_gpus = true;
  draft.note(fmt::format(
      "The number of GPUs is ASSUMED to be {}, the fewest that hold the layout, as {}; add --set "
      "gpus=N.",
      gpus,
      launched == 0 ? "no file gives it"
                    : fmt::format("it cannot run on the {} that are launched", launched)));
  return draft.count("cluster.gpus");
}

}  // namespace autotune
