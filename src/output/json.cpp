#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "autotune/autotune.h"
#include "src/output/describe.h"
#include "src/output/difference.h"
#include "src/output/fields.h"
#include "src/output/reports.h"

namespace autotune {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kIndented = 2;
constexpr int kOneLine = -1;

std::string dump(const Json& json, int indent) {
  return json.dump(indent, ' ', true, Json::error_handler_t::replace);
}

Json if_known(auto number) { return number == 0 ? Json() : Json(number); }

Json layout_json(const Layout& layout, bool serves = false) {
  Json json;
  for_each_key(layout, [&](std::string_view key, const auto& value) {
    if (!serves || is_served_key(key)) json[key] = value;
  });
  return json;
}

Json cluster_json(const Cluster& cluster) {
  return {{"gpu", cluster.gpu.name},
          {"gpus", cluster.gpus},
          {"gpus_per_node", cluster.gpus_per_node},
          {"nvlink_domain", cluster.nvlink_domain},
          {"node_network_gbit", cluster.node_network_gbit},
          {"memory_margin", cluster.memory_margin},
          {"profile", cluster.profile},
          {"host_memory", cluster.host_memory},
          {"price_per_gpu_hour", if_known(cluster.price_per_gpu_hour)}};
}

Json lora_json(const Lora& lora) {
  if (lora.rank == 0) return {};
  return {{"rank", lora.rank},
          {"targets", join_targets(lora.targets)},
          {"base_precision", name_of(lora.base_precision)}};
}

Json training_json(const Training& training) {
  return {{"framework", name_of(training.framework)},
          {"seq_len", training.seq_len},
          {"global_batch", training.global_batch},
          {"precision", name_of(training.precision)},
          {"grad_precision", name_of(training.grad_precision)},
          {"attention", name_of(training.attention)},
          {"fused_kernels", training.fused_kernels == true},
          {"loss", name_of(training.loss)},
          {"dispatcher", name_of(training.dispatcher)},
          {"capacity_factor", training.capacity_factor},
          {"document_len", training.document_len == 0 ? Json() : Json(training.document_len)},
          {"optimizer", name_of(training.optimizer)},
          {"lora", lora_json(training.lora)},
          {"fp8_recipe", name_of(training.fp8_recipe)},
          {"fp8_weights", training.fp8_weights},
          {"cuda_graphs", training.cuda_graphs},
          {"grouped_gemm", training.grouped_gemm},
          {"ep_overlap", training.ep_overlap},
          {"expert_imbalance", if_known(training.expert_imbalance)},
          {"tokens", if_known(training.tokens)}};
}

template <class Parts, class Names>
Json parts_json(const Parts& parts, const Names& names) {
  Json json;
  for (const auto& [name, part] : names) json[std::string(name)] = parts.*part;
  return json;
}

Json stage_json(const Stage& stage, MemoryKinds kinds) {
  return {{"layers", stage.layers},
          {"chunk_layers", stage.chunk_layers},
          {"parameters", stage.parameters},
          {"peak_allocated_bytes", stage.peak_allocated_bytes},
          {"peak_reserved_bytes", stage.peak_reserved_bytes},
          {"required_bytes", stage.required_bytes},
          {"memory", parts_json(stage.memory, kinds)}};
}

Json serving_json(const Serving& serving) {
  return {{"engine", name_of(serving.engine)},
          {"weight_precision", name_of(serving.weight_precision)},
          {"kv_precision", name_of(serving.kv_precision)},
          {"block_size", serving.block_size},
          {"memory_fraction", if_known(serving.memory_fraction)},
          {"max_memory", if_known(serving.max_memory)},
          {"reserved_memory", serving.reserved_memory},
          {"max_model_len", if_known(serving.max_model_len)},
          {"max_prefill_tokens", if_known(serving.max_prefill_tokens)},
          {"max_batch", serving.max_batch},
          {"chunked_prefill", serving.chunked_prefill},
          {"input_tokens", serving.input_tokens},
          {"output_tokens", serving.output_tokens},
          {"concurrency", if_known(serving.concurrency)},
          {"static_batch", serving.static_batch},
          {"max_ttft_ms", if_known(serving.max_ttft_ms)},
          {"max_tpot_ms", if_known(serving.max_tpot_ms)}};
}

// The key "training" or "serving", with its settings.
Json task_json(const Job& job) {
  return job.serving ? Json{"serving", serving_json(*job.serving)}
                     : Json{"training", training_json(job.training)};
}

Json point_json(const LoadPoint& point) {
  return {{"concurrency", point.concurrency},
          {"ttft_ms", if_known(point.ttft_ms)},
          {"tpot_ms", if_known(point.tpot_ms)},
          {"output_tokens_per_s", point.output_tokens_per_s}};
}

void add_serving(Json& json, const ServingFigures& figures) {
  for (const char* key : {"dispatcher", "micro_batches", "oom_risk", "expert_imbalance",
                          "survives_imbalance", "days", "cost", "host_required_bytes"})
    json.erase(key);
  constexpr auto kExchanges = std::to_array({"none", "all-gather", "all-to-all", "deepep"});
  json.update({{"serving", serving_json(figures.settings)},
               {"token_exchange", kExchanges.at(static_cast<std::size_t>(figures.token_exchange))},
               {"kv_bytes_per_token", figures.kv_bytes_per_token},
               {"kv_bytes_per_request", figures.kv_bytes_per_request},
               {"warmup_peak_bytes", figures.warmup_peak_bytes},
               {"kv_blocks", figures.kv_blocks},
               {"kv_tokens", figures.kv_tokens},
               {"kv_window_share", if_known(figures.kv_window_share)},
               {"longest_request", figures.longest_request},
               {"max_concurrency", figures.max_concurrency}});
  json.update(point_json(figures));
  json["meets_targets"] = figures.meets_targets;
  json["cost_per_million_tokens"] = if_known(figures.cost_per_million_tokens);
  Json& curve = json["curve"] = Json::array();
  for (const LoadPoint& point : figures.curve) curve.push_back(point_json(point));
}

Json estimate_json(const Job& job, const Estimate& result) {
  Json stages = Json::array();
  for (const Stage& stage : result.stages)
    stages.push_back(stage_json(stage, memory_kinds(result)));
  Json json{{"format", kResultFormat},
            {"model",
             {{"name", job.model.name},
              {"parameters", result.parameters},
              {"active_parameters", result.active_parameters},
              {"trainable_parameters", result.trainable_parameters}}},
            {"cluster", cluster_json(job.cluster)},
            task_json(job),
            {"layout", layout_json(result.layout, result.serving.has_value())},
            {"dispatcher",
             job.model.experts > 0 ? Json(name_of(plan_dispatcher(job, result.layout))) : Json()},
            {"micro_batches", result.micro_batches},
            {"fits", result.fits},
            {"tight", result.tight},
            {"oom_risk", result.oom_risk},
            {"expert_imbalance", if_known(result.expert_imbalance)},
            {"survives_imbalance", if_known(result.survives_imbalance)},
            {"step_s", result.step_s},
            {"step_s_range", result.step_s_range},
            {"tokens_per_s", result.tokens_per_s},
            {"mfu", result.mfu},
            {"days", if_known(result.days)},
            {"cost", if_known(result.cost)},
            {"peak_allocated_bytes", result.peak_allocated_bytes},
            {"peak_reserved_bytes", result.peak_reserved_bytes},
            {"required_bytes", result.required_bytes},
            {"capacity_bytes", result.capacity_bytes},
            {"host_required_bytes", result.host_required_bytes},
            {"time", parts_json(result.time, kTimeCauses)},
            {"stages", stages},
            {"notes", result.notes}};
  if (result.serving) add_serving(json, *result.serving);
  return json;
}

Json suggestion_json(const Job& job, const Suggestion& suggestion) {
  Json best = estimate_json(job, suggestion.best);
  // The estimate is of the changed job.
  const std::size_t dot = suggestion.key.find('.');
  best[suggestion.key.substr(0, dot)][suggestion.key.substr(dot + 1)] = suggestion.value;
  return {{"key", suggestion.key}, {"value", suggestion.value}, {"best", best}};
}

template <class Parts, class Names>
Json differences_json(const Parts& from, const Parts& to, const Names& names) {
  Json json;
  for (const auto& [name, part] : names) json[std::string(name)] = to.*part - from.*part;
  return json;
}

Json change_json(const Job& job, const Estimate& from, const Job& other, const Estimate& to) {
  const auto [removed, added] = launch_changes(job, from.layout, other, to.layout);
  return {{"speedup", to.tokens_per_s / from.tokens_per_s},
          {"time", differences_json(from.time, to.time, kTimeCauses)},
          {"memory", differences_json(fullest_stage(from).memory, fullest_stage(to).memory,
                                      memory_kinds(from))},
          {"removed", removed},
          {"added", added}};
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

std::string to_json(const Job& job, const Estimate& result) {
  return dump(estimate_json(complete(job), result), kIndented);
}

std::string to_json(const Job& job, const SearchResult& result) {
  const Job whole = complete(job);
  Json plans = Json::array();
  for (const Estimate& plan : result.plans) plans.push_back(estimate_json(whole, plan));
  Json suggestions = Json::array();
  for (const Suggestion& suggestion : result.suggestions) {
    suggestions.push_back(suggestion_json(whole, suggestion));
  }
  return dump({{"format", kResultFormat},
               {"cluster", cluster_json(whole.cluster)},
               task_json(whole),
               {"candidates", result.candidates},
               {"plans", plans},
               {"faster", result.faster ? estimate_json(whole, *result.faster) : Json()},
               {"closest", result.closest ? estimate_json(whole, *result.closest) : Json()},
               {"suggestions", suggestions},
               {"current", result.current ? estimate_json(whole, *result.current) : Json()},
               {"change", result.current && !result.plans.empty()
                              ? change_json(whole, *result.current, whole, result.plans.front())
                              : Json()}},
              kIndented);
}

std::string to_json(const Comparison& result) {
  const auto& [job, plan, other_job, other] = result;
  return dump({{"format", kResultFormat},
               {"plan", estimate_json(job, plan)},
               {"other", estimate_json(other_job, other)},
               {"change", change_json(job, plan, other_job, other)}},
              kIndented);
}

std::string to_json(const SweepResult& result) {
  Json points = Json::array();
  for (const auto& [values, job, best, reason] : result.points) {
    points.push_back({{"values", values},
                      {"best", best ? estimate_json(job, *best) : Json()},
                      {"reason", best ? Json() : Json(reason)}});
  }
  return dump({{"format", kResultFormat},
               {"keys", result.keys},
               {"points", points},
               {"days", if_known(result.days)},
               {"answer", result.answer ? Json(*result.answer) : Json()}},
              kIndented);
}

std::string to_json(const WorkloadTime& result) {
  Json totals = Json::array();
  for (const CollectiveTotal& total : result.totals) {
    totals.push_back({{"group", total.group},
                      {"ranks", total.ranks},
                      {"link", total.link},
                      {"collective", total.collective},
                      {"calls", total.calls},
                      {"bytes", total.bytes},
                      {"time_s", total.time_s}});
  }
  return dump({{"format", kResultFormat},
               {"iterations", result.iterations},
               {"time_s", result.time_s},
               {"totals", totals}},
              kIndented);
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
    links[set.name] = {
        {"link", set.link}, {"domains", set.domains}, {"ranks_per_domain", set.ranks_per_domain}};
  }
  std::string text =
      dump({{"format", kResultFormat}, {"layout", layout_json(result.layout)}, {"links", links}},
           kOneLine);
  text.pop_back();
  return text + ",\"groups\":{" + groups + "}}";
}

std::string to_json(const Launch& launch, const Estimate& plan) {
  Json environment = Json::object();
  for (const auto& [name, value] : launch.environment) environment[name] = value;
  return dump({{"format", kResultFormat},
               {"to", export_target_name(launch.to)},
               {"layout", layout_json(plan.layout, plan.serving.has_value())},
               {"fits", plan.fits},
               {"text", launch.text},
               {"environment", environment},
               {"arguments", launch.arguments},
               {"notes", launch.notes}},
              kIndented);
}

}  // namespace autotune
