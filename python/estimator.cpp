// Loops over layouts. A layout's keys cross as Python's own values, and so do its figures.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "model/core/layout_keys.h"
#include "model/core/names.h"
#include "python/answer.h"

namespace nb = nanobind;

namespace autotune {
namespace {

constexpr std::size_t kRowsBetweenSignals = 1024;

void for_each_figure(const Figures& figures, auto visit) {
  visit("fits", figures.fits);
  visit("tight", figures.tight);
  visit("oom_risk", figures.oom_risk);
  visit("step_s", figures.step_s);
  visit("tokens_per_s", figures.tokens_per_s);
  visit("mfu", figures.mfu);
  visit("peak_allocated_bytes", figures.peak_allocated_bytes);
  visit("peak_reserved_bytes", figures.peak_reserved_bytes);
  visit("required_bytes", figures.required_bytes);
  visit("capacity_bytes", figures.capacity_bytes);
}

template <class Item>
constexpr bool kIsPlain =
    std::is_same_v<Item, int> || std::is_same_v<Item, bool> || std::is_enum_v<Item>;

// False unless the value is None, or just what the key holds. The job's reader takes any other.
template <class Item>
bool pin_value(std::vector<Item>& list, nb::handle value) {
  list.clear();
  if (value.is_none()) return true;
  if constexpr (std::is_enum_v<Item>) {
    std::string_view word;
    if (!nb::try_cast(value, word)) return false;
    const auto all = names(Item{});
    const auto found = std::ranges::find(all, word);
    if (found != all.end()) list.push_back(static_cast<Item>(found - all.begin()));
  } else if constexpr (kIsPlain<Item>) {
    if (Item item{}; nb::try_cast(value, item, false)) list.push_back(item);
  }
  return !list.empty();
}

// Each key that holds a plain value, with its place in the table. `training` has the speed-ups too,
// and a keyword means that one.
nb::dict plain_keys() {
  nb::dict keys;
  const LayoutChoices all;
  int place = 0;
  const auto add = [&]<class Item>(const LayoutKey& key, const std::vector<Item>& /*list*/) {
    const bool speedup =
        key.name == "ep_overlap" || key.name == "cuda_graphs" || key.name == "dispatcher";
    if (kIsPlain<Item> && !speedup) keys[nb::cast(key.name)] = place;
    ++place;
  };
  for_each_layout_key(add, all);
  return keys;
}

class LayoutLoop {
 public:
  explicit LayoutLoop(const SharedJob& shared) : job_(shared.job), estimator_(*job_) {
    for_each_figure({}, [this](const char* name, auto /*value*/) { names_.emplace_back(name); });
    const auto add = [this](const LayoutKey& /*key*/, auto& list) {
      pins_.emplace_back([&list](nb::handle value) { return pin_value(list, value); });
    };
    for_each_layout_key(add, layout_);
  }

  LayoutLoop(const LayoutLoop&) = delete;
  LayoutLoop& operator=(const LayoutLoop&) = delete;

  // None if a value is not plain, or the layout is illegal.
  nb::object figures(const nb::dict& keys) try {
    if (!take(keys)) return nb::none();
    nb::dict all;
    auto name = names_.begin();
    for_each_figure(estimator_.figures(layout_),
                    [&](const char* /*name*/, auto value) { all[*name++] = value; });
    return all;
  } catch (const Error&) {
    return nb::none();
  }

  // Of keys that have figures.
  Answer answer(const nb::dict& keys) {
    take(keys);
    auto job = std::make_shared<Job>(*job_);
    job->layout = layout_;
    return {job, estimate(*job)};
  }

  // Writes these rows of the table's figures, or of its `error`. Returns the rows that are not
  // plain.
  std::vector<std::size_t> fill(const nb::dict& columns, const std::vector<std::size_t>& rows,
                                const nb::dict& table) {
    std::vector<std::pair<int, nb::list>> inputs;
    for (const auto [key, values] : columns)
      inputs.emplace_back(nb::cast<int>(places_[key]), nb::cast<nb::list>(values));
    std::vector<nb::list> outputs;
    for (const nb::str& name : names_) outputs.push_back(nb::cast<nb::list>(table[name]));
    const auto errors = nb::cast<nb::list>(table["error"]);
    std::vector<std::size_t> others;
    layout_ = job_->layout;
    for (const std::size_t row : rows) {
      if (row % kRowsBetweenSignals == 0 && PyErr_CheckSignals() != 0) throw nb::python_error();
      const auto pins = [&](const auto& input) { return pins_[input.first](input.second[row]); };
      if (!std::ranges::all_of(inputs, pins)) {
        others.push_back(row);
        continue;
      }
      try {
        auto column = outputs.begin();
        for_each_figure(estimator_.figures(layout_),
                        [&](const char* /*name*/, auto value) { (*column++)[row] = value; });
      } catch (const Error& error) {
        errors[row] = error.what();
      }
    }
    return others;
  }

 private:
  bool take(const nb::dict& keys) {
    layout_ = job_->layout;
    bool plain = true;
    for (const auto [key, value] : keys) {
      const nb::handle place = PyDict_GetItem(places_.ptr(), key.ptr());
      plain = plain && (!place.is_valid() || pins_[nb::cast<int>(place)](value));
    }
    return plain;
  }

  std::shared_ptr<const Job> job_;
  Estimator estimator_;
  LayoutChoices layout_;
  nb::dict places_ = nb::cast<nb::dict>(nb::module_::import_("autotune._core").attr("layout_keys"));
  std::vector<nb::str> names_;
  std::vector<std::function<bool(nb::handle)>> pins_;  // by place, each for its key of layout_
};

}  // namespace

void define_estimator(nb::module_& module) {
  module.attr("layout_keys") = plain_keys();
  nb::list figures;
  for_each_figure({}, [&figures](const char* name, auto /*value*/) { figures.append(name); });
  module.attr("figure_names") = figures;
  nb::class_<LayoutLoop>(module, "Estimator")
      .def(nb::init<const SharedJob&>())
      .def("figures", &LayoutLoop::figures)
      .def("answer", &LayoutLoop::answer)
      .def("fill", &LayoutLoop::fill);
}

}  // namespace autotune
