#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "autotune/autotune.h"
#include "src/job/fields.h"
#include "src/output/describe.h"
#include "src/output/difference.h"
#include "src/output/fields.h"
#include "src/output/json_object.h"
#include "src/output/json_tree.h"
#include "src/output/reports.h"

namespace autotune {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kIndented = 2;
constexpr int kOneLine = -1;

std::string dump(const Json& json, int indent) {
  return json.dump(indent, ' ', true, Json::error_handler_t::replace);
}

template <class Number>
std::optional<Number> if_known(Number number) {
  return number == 0 ? std::nullopt : std::optional(number);
}

// Writes the objects of the results. Given `types`, it also notes the type of each field there.
class Writer {
 public:
  explicit Writer(Json* types = nullptr) : types_(types) {}

  [[nodiscard]] JsonObject layout(const Layout& layout, JobKind kind = JobKind::training) const {
    JsonObject json = object(kind == JobKind::serving ? "ServingLayout" : "Layout");
    for_each_key(
        layout, [&](std::string_view key, const auto& value) { json.put(key, value); }, kind);
    return json;
  }

  // The job's cluster, and the sections of its kind.
  void add_job(JsonObject& json, Job job) const {
    JsonObject cluster = object("Cluster");
    json.put("cluster", cluster.put("gpu", job.cluster.gpu.name).put(fields_of(job.cluster)));
    if (job.serving) {
      json.put("serving", object("Serving").put(fields_of(*job.serving)));
    } else {
      json.put("training", object("Training").put(fields_of(job.training)));
    }
    if (job.rl) json.put("rl", object("Rl").put(fields_of(*job.rl)));
  }

  [[nodiscard]] JsonObject estimate(Job job, const Estimate& plan) const {
    JsonObject json = object("EstimateFields");
    json.put("format", kResultFormat)
        .put("model", object("Model")
                          .put("name", job.model.name)
                          .put("parameters", plan.parameters)
                          .put("active_parameters", plan.active_parameters)
                          .put("trainable_parameters", plan.trainable_parameters));
    if (plan.serving) job.serving = plan.serving->settings;
    if (plan.rl) job.rl = plan.rl->settings;
    job.training.ep_overlap = plan.layout.ep_overlap;
    job.training.cuda_graphs = plan.layout.cuda_graphs;
    add_job(json, job);
    json.put("layout", layout(plan.layout, kind_of(plan)))
        .put("fits", plan.fits)
        .put("tight", plan.tight)
        .put("step_s", plan.step_s)
        .put("step_s_range", plan.step_s_range)
        .put("tokens_per_s", plan.tokens_per_s)
        .put("mfu", plan.mfu)
        .put("peak_allocated_bytes", plan.peak_allocated_bytes)
        .put("peak_reserved_bytes", plan.peak_reserved_bytes)
        .put("required_bytes", plan.required_bytes)
        .put("capacity_bytes", plan.capacity_bytes);
    plan.serving ? add_serving(json, *plan.serving) : add_training(json, job, plan);
    if (plan.rl) add_rl(json, *plan.rl);
    json.put("time", parts("TimeByCause", kTimeCauses, plan.time))
        .put_each("stages", plan.stages, [&](const Stage& each) { return stage(each, plan); })
        .put("notes", plan.notes);
    return json;
  }

  [[nodiscard]] JsonObject change(const Estimate& from, const Estimate& to,
                                  const LaunchChanges& launch) const {
    return object("Change")
        .put("speedup", to.tokens_per_s / from.tokens_per_s)
        .put("time", parts("TimeByCause", kTimeCauses, to.time, from.time))
        .put("memory", memory(from, fullest_stage(to).memory, fullest_stage(from).memory))
        .put("removed", launch.removed)
        .put("added", launch.added);
  }

  [[nodiscard]] JsonObject total(const CollectiveTotal& total) const {
    return object("CollectiveTotal")
        .put("group", total.group)
        .put("ranks", total.ranks)
        .put("link", total.link)
        .put("collective", total.collective)
        .put("calls", total.calls)
        .put("bytes", total.bytes)
        .put("time_s", total.time_s);
  }

  [[nodiscard]] JsonObject link(const GroupSet& set) const {
    return object("Link")
        .put("link", set.link)
        .put("domains", set.domains)
        .put("ranks_per_domain", set.ranks_per_domain);
  }

 private:
  [[nodiscard]] JsonObject object(std::string_view type) const { return {type, types_}; }

  // Each of the parts, less that of `base`.
  template <class Parts>
  [[nodiscard]] JsonObject parts(std::string_view type, const auto& names, const Parts& parts,
                                 const Parts& base = {}) const {
    JsonObject json = object(type);
    for (const auto& [name, part] : names) json.put(name, parts.*part - base.*part);
    return json;
  }

  [[nodiscard]] JsonObject memory(const Estimate& plan, const MemoryByKind& bytes,
                                  const MemoryByKind& base = {}) const {
    return parts(plan.serving ? "ServingMemoryByKind" : "MemoryByKind", memory_kinds(plan), bytes,
                 base);
  }

  [[nodiscard]] JsonObject stage(const Stage& stage, const Estimate& plan) const {
    return object("Stage")
        .put("layers", stage.layers)
        .put("chunk_layers", stage.chunk_layers)
        .put("parameters", stage.parameters)
        .put("peak_allocated_bytes", stage.peak_allocated_bytes)
        .put("peak_reserved_bytes", stage.peak_reserved_bytes)
        .put("required_bytes", stage.required_bytes)
        .put("memory", memory(plan, stage.memory));
  }

  static void add_training(JsonObject& json, const Job& job, const Estimate& plan) {
    const Dispatcher dispatcher =
        plan.layout.ep > 1 ? plan.layout.dispatcher : Dispatcher::all_to_all;
    json.put("dispatcher", job.model.experts > 0 ? std::optional(dispatcher) : std::nullopt)
        .put("micro_batches", plan.micro_batches)
        .put("oom_risk", plan.oom_risk)
        .put("expert_imbalance", if_known(plan.expert_imbalance))
        .put("survives_imbalance", if_known(plan.survives_imbalance))
        .put("days", if_known(plan.days))
        .put("cost", if_known(plan.cost))
        .put("host_required_bytes", plan.host_required_bytes);
  }

  void add_rl(JsonObject& json, const RlFigures& figures) const {
    const auto phase = [this](const RlPhase& each) {
      return object("Phase")
          .put("name", each.name)
          .put("engine", each.engine)
          .put("gpus", each.gpus)
          .put("start_s", each.start_s)
          .put("seconds", each.seconds)
          .put("swap_s", each.swap_s)
          .put("peak_allocated_bytes", each.peak_allocated_bytes)
          .put("others_bytes", each.others_bytes)
          .put("required_bytes", each.required_bytes)
          .put("oom_risk", each.oom_risk)
          .put("layout", layout(each.layout, each.engine ? JobKind::serving : JobKind::training));
    };
    json.put_each("phases", figures.phases, phase)
        .put("bound", figures.bound)
        .put("update_s", figures.update_s)
        .put("longest_response", if_known(figures.longest_response))
        .put("kv_tokens", figures.kv_tokens)
        .put("cache_use", if_known(figures.cache_use))
        .put("drain_share", if_known(figures.drain_share));
  }

  void add_serving(JsonObject& json, const ServingFigures& figures) const {
    const auto point = [this](const LoadPoint& load) {
      return object("LoadPoint")
          .put("concurrency", load.concurrency)
          .put("ttft_ms", load.ttft_ms)
          .put("tpot_ms", load.tpot_ms)
          .put("output_tokens_per_s", load.output_tokens_per_s);
    };
    json.put("token_exchange", figures.token_exchange)
        .put("kv_bytes_per_token", figures.kv_bytes_per_token)
        .put("kv_bytes_per_request", figures.kv_bytes_per_request)
        .put("warmup_peak_bytes", figures.warmup_peak_bytes)
        .put("kv_blocks", figures.kv_blocks)
        .put("kv_tokens", figures.kv_tokens)
        .put("kv_window_share", if_known(figures.kv_window_share))
        .put("longest_request", figures.longest_request)
        .put("max_concurrency", figures.max_concurrency)
        .put("concurrency", figures.concurrency)
        .put("ttft_ms", if_known(figures.ttft_ms))
        .put("tpot_ms", if_known(figures.tpot_ms))
        .put("output_tokens_per_s", figures.output_tokens_per_s)
        .put("meets_targets", figures.meets_targets)
        .put("cost_per_million_tokens", if_known(figures.cost_per_million_tokens))
        .put_each("curve", figures.curve, point);
  }

  Json* types_;
};

Json estimate_json(const Job& job, const Estimate& plan) {
  return Writer().estimate(job, plan).take();
}

Json suggestion_json(const Job& job, const Suggestion& suggestion) {
  Json best = estimate_json(job, suggestion.best);
  // The estimate is of the changed job.
  const std::size_t dot = suggestion.key.find('.');
  best[suggestion.key.substr(0, dot)][suggestion.key.substr(dot + 1)] = suggestion.value;
  return {{"key", suggestion.key}, {"value", suggestion.value}, {"best", best}};
}

Json change_json(const Job& job, const Estimate& from, const Job& other, const Estimate& to) {
  return Writer().change(from, to, launch_changes(job, from, other, to)).take();
}

void append_groups(std::string& text, const Groups& groups) {
  for (const std::vector<int>& group : groups) {
    text += &group == groups.data() ? "[" : ",[";
    for (const int& rank : group) {
      if (&rank != group.data()) text += ',';
      text += fmt::format_int(rank).c_str();
    }
    text += ']';
  }
}

}  // namespace

Json result_types() {
  Json types;
  const Writer writer(&types);
  Estimate plan{.stages = {Stage{}}};
  std::ignore = writer.estimate({}, plan);
  std::ignore = writer.change(plan, plan, {});
  plan.rl = {.phases = {RlPhase{}}};
  std::ignore = writer.estimate({}, plan);
  plan.rl.reset();
  plan.serving = {.curve = {LoadPoint{}}};
  std::ignore = writer.estimate({}, plan);
  std::ignore = writer.total({});
  std::ignore = writer.link({});
  return types;
}

Json json_tree(const Job& job, const Estimate& result) {
  return estimate_json(complete(job), result);
}

Json json_tree(const Job& job, const SearchResult& result) {
  const Job whole = complete(job);
  Json plans = Json::array();
  for (const Estimate& plan : result.plans) plans.push_back(estimate_json(whole, plan));
  Json suggestions = Json::array();
  for (const Suggestion& suggestion : result.suggestions) {
    suggestions.push_back(suggestion_json(whole, suggestion));
  }
  Json remedies = Json::array();
  for (const auto& [settings, changes_training, effect, best] : result.remedies) {
    remedies.push_back({{"settings", settings},
                        {"changes_training", changes_training},
                        {"effect", effect},
                        {"best", estimate_json(parse_job(to_json(job), settings), best)}});
  }
  JsonObject head("", nullptr);
  Writer().add_job(head.put("format", kResultFormat), whole);
  Json json = head.take();
  json.update({{"candidates", result.candidates},
               {"plans", plans},
               {"faster", result.faster ? estimate_json(whole, *result.faster) : Json()},
               {"closest", result.closest ? estimate_json(whole, *result.closest) : Json()},
               {"suggestions", suggestions},
               {"remedies", remedies},
               {"needs_offload", result.needs_offload},
               {"current", result.current ? estimate_json(whole, *result.current) : Json()},
               {"change", result.current && !result.plans.empty()
                              ? change_json(whole, *result.current, whole, result.plans.front())
                              : Json()}});
  return json;
}

Json json_tree(const Comparison& result) {
  const auto& [job, plan, other_job, other] = result;
  return {{"format", kResultFormat},
          {"plan", estimate_json(job, plan)},
          {"other", estimate_json(other_job, other)},
          {"change", change_json(job, plan, other_job, other)}};
}

Json json_tree(const SweepResult& result) {
  Json points = Json::array();
  for (const auto& [values, job, best, reason] : result.points) {
    points.push_back({{"values", values},
                      {"best", best ? estimate_json(job, *best) : Json()},
                      {"reason", best ? Json() : Json(reason)}});
  }
  return {{"format", kResultFormat},
          {"keys", result.keys},
          {"points", points},
          {"days", result.days == 0 ? Json() : Json(result.days)},
          {"answer", result.answer ? Json(*result.answer) : Json()}};
}

Json json_tree(const WorkloadTime& result) {
  Json totals = Json::array();
  for (const CollectiveTotal& total : result.totals) totals.push_back(Writer().total(total).take());
  return {{"format", kResultFormat},
          {"iterations", result.iterations},
          {"time_s", result.time_s},
          {"totals", totals}};
}

// The groups hold millions of ranks, too many for a tree of JSON values.
std::string to_json(const Ranks& result) {
  Json links = Json::object();
  std::string groups;
  for (const GroupSet& set : result.sets) {
    if (links.contains(set.name)) continue;
    groups += fmt::format("{}{}:[", links.empty() ? "" : ",", dump(set.name, kOneLine));
    append_groups(groups, set.groups);
    groups += ']';
    links[set.name] = Writer().link(set).take();
  }
  std::string text = dump({{"format", kResultFormat},
                           {"layout", Writer().layout(result.layout).take()},
                           {"links", links}},
                          kOneLine);
  text.pop_back();
  return text + ",\"groups\":{" + groups + "}}";
}

Json json_tree(const Launch& launch, const Estimate& plan) {
  Json environment = Json::object();
  for (const auto& [name, value] : launch.environment) environment[name] = value;
  Json files = Json::array();
  for (const EditedFile& file : launch.files)
    files.push_back({{"path", file.path}, {"text", file.text}});
  return {{"format", kResultFormat},
          {"to", export_target_name(launch.to)},
          {"layout", Writer().layout(plan.layout, kind_of(plan)).take()},
          {"fits", plan.fits},
          {"text", launch.text},
          {"environment", environment},
          {"arguments", launch.arguments},
          {"notes", launch.notes},
          {"changes", launch.changes},
          {"files", files}};
}

std::string to_json(const Job& job, const Estimate& result) {
  return dump(json_tree(job, result), kIndented);
}
std::string to_json(const Job& job, const SearchResult& result) {
  return dump(json_tree(job, result), kIndented);
}
std::string to_json(const Comparison& result) { return dump(json_tree(result), kIndented); }
std::string to_json(const SweepResult& result) { return dump(json_tree(result), kIndented); }
std::string to_json(const WorkloadTime& result) { return dump(json_tree(result), kIndented); }
std::string to_json(const Launch& launch, const Estimate& plan) {
  return dump(json_tree(launch, plan), kIndented);
}

}  // namespace autotune
