// What `opsmith.InferenceSession` stands on.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <chrono>
#include <mutex>

#include "arrays.h"
#include "calls.h"
#include "opsmith/compiler/explain.h"
#include "opsmith/compiler/report/kernel_views.h"
#include "opsmith/compiler/session/settings.h"
#include "opsmith/compiler/verify.h"
#include "opsmith/dsl/ir/operator.h"
#include "opsmith/runtime/decoder.h"
#include "opsmith/runtime/state/model_state.h"

namespace opsmith::python {
namespace {

using detail::Settings;

Feeds feeds_of(const nb::dict& values, Borrowings& borrowings, const InferenceSession* session = nullptr) {
  const auto declared = [&](const std::string& name) -> std::optional<DType> {
    if (session == nullptr) return std::nullopt;
    for (const auto* infos : {&session->inputs(), &session->overridable_initializers()}) {
      const auto found = std::ranges::find_if(*infos, [&](const ValueInfo& info) {
        return name == info.name || name.starts_with(info.name + "[");
      });
      if (found != infos->end()) return found->dtype;
    }
    return std::nullopt;
  };
  Feeds feeds;
  for (const nb::handle item :
       values.items()) {  // A copy, since converting a value may let other threads run.
    std::string name;
    if (!nb::try_cast(item[0], name)) throw nb::type_error("got an input's name that is no string");
    feeds.emplace(name, borrowings.to_read(item[1], name, declared(name)));
  }
  return feeds;
}

/// It gets copies, which it may keep. What it raises stops the run, and waits in `raised`.
StepCallback callback_for(nb::handle function, std::exception_ptr& raised) {
  if (function.is_none()) return {};
  return [function, &raised](const StepInfo& step) {
    const nb::gil_scoped_acquire held;
    try {
      const auto copies = [](const std::vector<NamedArray>& arrays) {
        nb::dict named;
        for (const auto& [name, array] : arrays) named[name.c_str()] = as_numpy(array.clone());
        return named;
      };
      return nb::cast<bool>(function(step.name, step.nodes, copies(step.inputs), copies(step.outputs)));
    } catch (...) {
      raised = std::current_exception();
      return false;
    }
  };
}

nb::list described(const std::vector<ValueInfo>& infos) {
  nb::list all;
  for (const ValueInfo& info : infos) {
    nb::list shape;
    for (const auto& [value, name, denotation] : info.shape.value_or(std::vector<DeclaredSize>())) {
      shape.append(value >= 0 ? nb::cast(value) : name.empty() ? nb::none() : nb::cast(name));
    }
    all.append(nb::make_tuple(info.name, info.type, shape));
  }
  return all;
}

/// It takes a `SessionOptions`.
InferenceOptions options_of(nb::handle given) {
  const auto settings = nb::cast<Settings>(given.attr("_settings")());
  InferenceOptions options = without_the_gil([&] { return detail::options_from(settings); });
  Borrowings borrowings;
  for (const auto& [name, view] : feeds_of(nb::cast<nb::dict>(given.attr("_values")()), borrowings)) {
    options.import.values.emplace(name, view.clone());
  }
  for (const auto& [name, view] : feeds_of(nb::cast<nb::dict>(given.attr("_initializers")), borrowings)) {
    options.initializers.emplace(name, view.clone());
  }
  options.sizes_by_name = from_python<Sizes>(given.attr("_sizes_by_name"), "dim_value");
  options.sizes_by_denotation = from_python<Sizes>(given.attr("_sizes_by_denotation"), "dim_value");
  options.is_quiet = nb::cast<bool>(given.attr("_is_quiet")());
  for (const nb::handle item : given.attr("_replacements")()) {
    options.replacements.push_back({nb::cast<std::string>(item[0]), nb::cast<std::string>(item[1]),
                                    from_python<Attributes>(item[2], "replace")});
  }
  for (const auto& [kernel, knobs] : entries_of(given.attr("_knobs")())) {
    const auto values = from_python<Sizes>(knobs, "schedules");
    options.compile.schedules[kernel] = {values.begin(), values.end()};
  }
  return options;
}

/// What `save` would write.
nb::bytes contents_of(const Model& model) {
  detail::File file = without_the_gil([&] { return detail::model_file("", *model.operator->()); });
  file.pieces.insert(file.pieces.begin(), file.contents);
  size_t size = 0;
  for (const std::string_view piece : file.pieces) size += piece.size();
  nb::bytes all(nullptr, size);
  char* next = PyBytes_AsString(all.ptr());
  for (const std::string_view piece : file.pieces) next = std::ranges::copy(piece, next).out;
  return all;
}

struct StopFlag {
  std::atomic<bool> is_set = false;
};

/// Each kernel's name and nodes, and when it began and ended on Python's monotonic clock.
struct KernelTimes {
  std::vector<std::tuple<std::string, std::vector<std::string>, double, double>> all;

  static double now() {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
  }

  /// Times start after the user's callback, and end before it.
  StepCallback starting_after(const StepCallback& callback) {
    return [this, callback](const StepInfo& step) {
      const bool goes_on = !callback || callback(step);
      all.emplace_back(step.name, step.nodes, now(), now());
      return goes_on;
    };
  }

  StepCallback ending_before(const StepCallback& callback) {
    return [this, callback](const StepInfo& step) {
      std::get<3>(all.back()) = now();
      return !callback || callback(step);
    };
  }
};

struct Handle {
  InferenceSession session;
  /// What a session on a `GraphBuilder` was compiled from.
  std::optional<std::pair<Graph, CompileOptions>> source = std::nullopt;

  /// Every output by name, or none if a callback stopped the run.
  nb::dict run(const nb::dict& values, nb::handle before, nb::handle after, const StopFlag* stop,
               KernelTimes* times) const {
    Borrowings borrowings;
    const Feeds feeds = feeds_of(values, borrowings, &session);
    std::exception_ptr raised;
    const Feeds outputs = without_the_gil([&] {
      const detail::StopScope stopping(stop != nullptr ? &stop->is_set : nullptr);
      const StepCallback first = callback_for(before, raised);
      const StepCallback second = callback_for(after, raised);
      return times != nullptr ? session.run(feeds, times->starting_after(first), times->ending_before(second),
                                            Location::unknown())
                              : session.run(feeds, first, second, Location::unknown());
    });
    if (raised) std::rethrow_exception(raised);
    nb::dict results;
    for (const auto& [name, array] : outputs) results[nb::cast(name)] = as_numpy(array);
    return results;
  }

  auto spelled_out() const {
    nb::list strings;
    nb::list values;
    for (const std::string& text : session.metadata().strings) {
      strings.append(nb::bytes(text.data(), text.size()));
    }
    for (const auto& [name, type, is_output, position, keys] : session.metadata().spelled_out) {
      values.append(nb::make_tuple(name, type, is_output, position, keys));
    }
    return std::pair(strings, values);
  }

  DeviceFeeds run_on_device(const nb::dict& values, const DeviceFeeds& on_device,
                            const DeviceFeeds& outputs) const {
    Borrowings borrowings;
    const Feeds feeds = feeds_of(values, borrowings, &session);
    return without_the_gil(
        [&] { return session.run_on_device(feeds, on_device, outputs, Location::unknown()); });
  }

  Model model(const nb::dict& values = {}) const {
    Borrowings borrowings;
    const Feeds feeds = feeds_of(values, borrowings, &session);
    return without_the_gil([&] { return session.model(feeds, Location::unknown()); });
  }

  std::string show(const std::string& kernel, const std::string& view, const nb::dict& values) const {
    Borrowings borrowings;
    const Feeds feeds = feeds_of(values, borrowings, &session);
    return without_the_gil([&] {
      const detail::OperatorScope as_it_was_opened(session.options().operators);
      const auto [graph, options] =
          source ? *source : std::pair(session.graph(feeds, Location::unknown()), session.options().compile);
      return explain_kernel(graph, kernel, detail::parse_kernel_view(view), options, Location::unknown());
    });
  }

  Verification verified(const Feeds& feeds, const Expectation& expectation) const {
    if (!source) return opsmith::verify(session, feeds, expectation, Location::unknown());
    if (!expectation.values.empty()) {
      detail::fail("verify: got `expect` for a graph, expected it only for an ONNX model");
    }
    std::vector<Array> inputs;
    for (const ValueInfo& input : session.inputs()) {
      if (!feeds.contains(input.name)) {
        detail::fail("verify: got no input `{}`, expected all of a graph's", input.name);
      }
      inputs.push_back(feeds.at(input.name));
    }
    return opsmith::verify(source->first, inputs, source->second, session.options().context,
                           Location::unknown());
  }

  /// The first node that differs, the report, and the first node that makes a NaN.
  auto verify(const nb::dict& values, const nb::dict& expected, std::optional<double> rtol,
              std::optional<double> atol) const {
    Borrowings borrowings;
    const Feeds feeds = feeds_of(values, borrowings, &session);
    const Expectation expectation{feeds_of(expected, borrowings, &session), rtol, atol};
    const Verification found = without_the_gil([&] { return verified(feeds, expectation); });
    const auto node_of = [](const std::optional<Verification::Difference>& difference) {
      return difference ? std::optional(difference->node) : std::nullopt;
    };
    return std::tuple(node_of(found.difference      ? found.difference
                              : found.from_original ? found.from_original
                                                    : found.from_expected),
                      to_string(found), node_of(found.first_nan));
  }
};

/// Its steps release the GIL, so it guards itself against other threads.
struct DecoderHandle {
  explicit DecoderHandle(const Handle& handle)
      : session(handle.session), decoder(handle.model(), session.options().context, Location::unknown()) {}

  nb::dict step(const nb::dict& values) {
    Borrowings borrowings;
    const Feeds feeds = feeds_of(values, borrowings, &session);
    nb::dict results;
    for (const auto& [name, array] :
         in_turn<Feeds>([&] { return decoder.step(feeds, Location::unknown()); })) {
      results[name.c_str()] = as_numpy(array);
    }
    return results;
  }

  int64_t length() {
    return in_turn<int64_t>([&] { return decoder.length(); });
  }

  void reset() {
    in_turn<void>([&] { decoder.reset(); });
  }

  template <class Result>
  Result in_turn(const std::function<Result()>& work) {
    return without_the_gil([&] {
      const std::scoped_lock lock(mutex);
      return work();
    });
  }

  InferenceSession session;
  Decoder decoder;
  std::mutex mutex;
};

Handle open_file(const std::filesystem::path& path, nb::handle given) {
  const InferenceOptions options = options_of(given);
  return {without_the_gil([&] { return InferenceSession(path, options, Location::unknown()); })};
}

Handle open_bytes(const nb::bytes& contents, const std::string& folder, nb::handle given) {
  const InferenceOptions options = options_of(given);
  const std::span bytes(static_cast<const std::byte*>(contents.data()), contents.size());
  return {without_the_gil([&] { return InferenceSession(bytes, options, folder, Location::unknown()); })};
}

Handle open_graph(nb::handle builder, nb::handle given) {
  const InferenceOptions options = options_of(given);
  const Graph graph = graph_in(builder);
  const nb::bytes contents =
      contents_of(without_the_gil([&] { return compile(graph, options.compile, Location::unknown()); }));
  const std::span bytes(static_cast<const std::byte*>(contents.data()), contents.size());
  return {InferenceSession(bytes, {.context = options.context}, {}, Location::unknown()),
          std::pair(graph, options.compile)};
}

}  // namespace

void bind_sessions(nb::module_& module) {
  module.def("open_file", open_file);
  module.def("open_bytes", open_bytes);
  module.def("open_graph", open_graph);

  nb::class_<Settings>(module, "Settings")
      .def(nb::init())
      .def_rw("ops", &Settings::ops)
      .def_rw("shapes", &Settings::shapes)
      .def_rw("impl_mode", &Settings::impl_mode)
      .def_rw("op_precision", &Settings::op_precision)
      .def_rw("feed_back", &Settings::feed_back)
      .def_rw("targets", &Settings::targets)
      .def_rw("device", &Settings::device)
      .def_rw("device_id", &Settings::device_id)
      .def_rw("cuda_stream", &Settings::cuda_stream)
      .def_rw("require_device", &Settings::require_device)
      .def_rw("threads", &Settings::threads)
      .def_rw("no_fusion", &Settings::no_fusion)
      .def_rw("fusion_switch_file", &Settings::fusion_switch_file)
      .def_rw("save_graphs", &Settings::save_graphs)
      .def_rw("save_graphs_path", &Settings::save_graphs_path)
      .def_rw("ir_source", &Settings::ir_source)
      .def_rw("outputs", &Settings::outputs)
      .def_rw("schedules", &Settings::schedules)
      .def_rw("cache_dir", &Settings::cache_dir, nb::arg().none());

  nb::class_<StopFlag>(module, "StopFlag")
      .def(nb::init())
      .def_prop_rw(
          "is_set", [](const StopFlag& self) { return self.is_set.load(); },
          [](StopFlag& self, bool value) { self.is_set = value; });
  nb::class_<KernelTimes>(module, "KernelTimes").def(nb::init()).def_ro("all", &KernelTimes::all);

  nb::class_<DecoderHandle>(module, "Decoder")
      .def(nb::init<const Handle&>())
      .def("step", &DecoderHandle::step)
      .def("length", &DecoderHandle::length)
      .def("reset", &DecoderHandle::reset);

  nb::class_<Handle>(module, "Handle")
      .def("inputs", [](const Handle& self) { return described(self.session.inputs()); })
      .def("initializers",
           [](const Handle& self) { return described(self.session.overridable_initializers()); })
      .def("outputs", [](const Handle& self) { return described(self.session.outputs()); })
      .def("metadata",
           [](const Handle& self) {
             const ModelMetadata& data = self.session.metadata();
             return nb::make_tuple(data.producer_name, data.graph_name, data.graph_description, data.domain,
                                   data.description, data.version, data.custom);
           })
      .def("compile_count", [](const Handle& self) { return self.session.compile_count(); })
      .def("run", &Handle::run, nb::arg("feeds"), nb::arg("before").none(), nb::arg("after").none(),
           nb::arg("stop").none(), nb::arg("times").none())
      .def("spelled_out", &Handle::spelled_out)
      .def("has_refused", [](const Handle& self) { return self.session.has_refused(); })
      .def("run_on_device", &Handle::run_on_device)
      .def("contents", [](const Handle& self) { return contents_of(self.model()); })
      .def("save", [](const Handle& self,
                      const std::filesystem::path& path) { self.model().save(path, Location::unknown()); })
      .def("explain",
           [](const Handle& self, const nb::dict& feeds) {
             const Explanation explanation = explain(self.model(feeds));
             return std::pair(to_json(explanation), to_string(explanation));
           })
      .def("replaced_nodes",
           [](const Handle& self) {
             nb::list all;
             for (const ReplacedNode& node : self.session.replaced_nodes()) {
               all.append(nb::make_tuple(node.what, node.op, node.name, node.outputs));
             }
             return all;
           })
      .def("show", &Handle::show)
      .def("verify", &Handle::verify, nb::arg("feeds"), nb::arg("expected"), nb::arg("rtol").none(),
           nb::arg("atol").none());
}

}  // namespace opsmith::python
