// A result, in each of its forms.

#include "python/answer.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "src/output/json_tree.h"

namespace nb = nanobind;

namespace autotune {
namespace {

std::string json_of(const Answer& answer) {
  const auto write = [&job = *answer.job](const auto& result) {
    if constexpr (requires { to_json(job, result); }) {
      return to_json(job, result);
    } else if constexpr (requires { to_json(result); }) {
      return to_json(result);
    } else {
      return to_json(result.launch, result.plan);
    }
  };
  return std::visit(write, answer.result);
}

std::string text_of(const Answer& answer) {
  const auto write = [&job = *answer.job](const auto& result) {
    if constexpr (requires { to_text(job, result); }) {
      return to_text(job, result);
    } else if constexpr (requires { to_text(result); }) {
      return to_text(result);
    } else {
      return result.launch.text;
    }
  };
  return std::visit(write, answer.result);
}

// Empty for a result that has no page.
std::string html_of(const Answer& answer) {
  const auto write = [&job = *answer.job](const auto& result) {
    if constexpr (requires { to_html(job, result); }) {
      return to_html(job, result);
    } else if constexpr (requires { to_html(result); }) {
      return to_html(result);
    } else {
      return std::string();
    }
  };
  return std::visit(write, answer.result);
}

bool serves(const Answer& answer) {
  const auto* both = std::get_if<Comparison>(&answer.result);
  return (both != nullptr ? both->job : *answer.job).kind() == JobKind::serving;
}

std::string csv_of(const Answer& answer) {
  const auto* swept = std::get_if<SweepResult>(&answer.result);
  return swept == nullptr ? "" : to_csv(*swept);
}

nb::object python_of(const nlohmann::ordered_json& json) {
  if (json.is_object()) {
    nb::dict fields;
    for (const auto& [name, value] : json.items()) fields[name.c_str()] = python_of(value);
    return fields;
  }
  if (json.is_array()) {
    nb::list items;
    for (const auto& item : json) items.append(python_of(item));
    return items;
  }
  if (json.is_string()) {  // as the JSON's text has what is not UTF-8
    const auto& text = json.get_ref<const std::string&>();
    return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
  }
  if (json.is_boolean()) return nb::bool_(json.get<bool>());
  if (json.is_number_integer()) return nb::int_(json.get<std::int64_t>());
  const bool finite = json.is_number() && std::isfinite(json.get<double>());
  return finite ? nb::object(nb::float_(json.get<double>())) : nb::none();
}

// The JSON as dicts and lists. Ranks have only its text, since their groups are too many for a
// tree.
nb::object fields_of(const Answer& answer) {
  const auto convert = [&job = *answer.job](const auto& result) {
    if constexpr (requires { json_tree(job, result); }) {
      return python_of(json_tree(job, result));
    } else if constexpr (requires { json_tree(result); }) {
      return python_of(json_tree(result));
    } else if constexpr (requires { result.launch; }) {
      return python_of(json_tree(result.launch, result.plan));
    } else {
      return nb::object(nb::module_::import_("json").attr("loads")(to_json(result)));
    }
  };
  return std::visit(convert, answer.result);
}

// A result's estimates, in the order of its JSON.
std::vector<Answer> parts(const Answer& answer) {
  std::vector<Answer> estimates;
  if (const auto* both = std::get_if<Comparison>(&answer.result)) {
    estimates.push_back({std::make_shared<Job>(both->job), both->plan});
    estimates.push_back({std::make_shared<Job>(both->other_job), both->other});
  }
  if (const auto* swept = std::get_if<SweepResult>(&answer.result)) {
    for (const SweepPoint& point : swept->points) {
      if (point.best) estimates.push_back({std::make_shared<Job>(point.job), *point.best});
    }
  }
  const auto* found = std::get_if<SearchResult>(&answer.result);
  if (found == nullptr) return estimates;
  for (const Estimate& plan : found->plans) estimates.push_back({answer.job, plan});
  if (found->faster) estimates.push_back({answer.job, *found->faster});
  if (found->closest) estimates.push_back({answer.job, *found->closest});
  for (const Suggestion& suggestion : found->suggestions) {
    const std::string change = suggestion.key + '=' + std::to_string(suggestion.value);
    estimates.push_back(
        {std::make_shared<Job>(parse_job(to_json(*answer.job), {change})), suggestion.best});
  }
  for (const Remedy& remedy : found->remedies)
    estimates.push_back(
        {std::make_shared<Job>(parse_job(to_json(*answer.job), remedy.settings)), remedy.best});
  if (found->current) estimates.push_back({answer.job, *found->current});
  return estimates;
}

}  // namespace

void define_answer(nb::module_& module) {
  const nb::call_guard<nb::gil_scoped_release> unlocked;
  nb::class_<Answer>(module, "Answer")
      .def("to_json", json_of, unlocked)
      .def("to_text", text_of, unlocked)
      .def("to_html", html_of, unlocked)
      .def("to_csv", csv_of, unlocked)
      .def("job_json",
           [](const Answer& a) { return a.job->cluster.gpus == 0 ? "" : to_json(*a.job); })
      .def("serves", serves)
      .def("fields", fields_of)
      .def("parts", parts);
}

}  // namespace autotune
