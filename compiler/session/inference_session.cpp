// Most models compile once, for all sizes. One whose structure depends on an input, such as the axes of a
// reduction, makes the importer throw `InputsNeeded`. The session notes which inputs those are, and keeps a
// `Specialisation` for each value that it meets:
//
//   feeds -> the import options that they call for -> a specialisation -> an idle Session of it

#include "opsmith/compiler/inference_session.h"

#include <algorithm>
#include <atomic>
#include <list>
#include <mutex>

#include "opsmith/base/files.h"
#include "opsmith/base/text.h"
#include "opsmith/compiler/session/device_feeds.h"
#include "opsmith/compiler/session/edits.h"
#include "opsmith/compiler/session/model_cache.h"
#include "opsmith/dsl/ir/operator.h"
#include "opsmith/ops/onnx/element_types.h"
#include "opsmith/runtime/state/model_state.h"

namespace opsmith {
namespace detail {
namespace {

constexpr size_t most_specialisations = 64;

std::vector<ValueInfo> infos_of(const std::vector<Parameter>& parameters) {
  std::vector<ValueInfo> infos;
  for (const Parameter& parameter : parameters) {
    std::vector<DeclaredSize> shape;
    for (const Dim& size : parameter.shape) {
      shape.push_back({size.constant().value_or(-1), size.is_constant() ? "" : to_string(size)});
    }
    const std::string type = ops::onnx::element_type_name(ops::onnx::element_type_of(parameter.dtype));
    infos.push_back({parameter.name, "tensor(" + type + ")", parameter.dtype, shape});
  }
  return infos;
}

std::string described(const ValueInfo& info) {
  if (!info.dtype || !info.shape) return info.dtype ? to_string(*info.dtype) : info.type;
  std::vector<std::string> sizes;
  for (const auto& [value, name] : *info.shape) {
    sizes.push_back(value >= 0 ? std::to_string(value) : name.empty() ? "?" : name);
  }
  return formatted("{}[{}]", *info.dtype, joined(sizes));
}

void check_type(const ValueInfo& input, const Array& array) {
  const auto fits = [](const DeclaredSize& size, int64_t value) {
    return size.value < 0 || size.value == value;
  };
  if (input.dtype != array.dtype() ||
      (input.shape && !std::ranges::equal(*input.shape, array.shape(), fits))) {
    fail("input `{}`: got {}, expected {}", input.name, array, described(input));
  }
}

/// Exporters often give one name to sizes that need not be equal, and other runtimes ignore names.
bool contradicts_names(const std::vector<ValueInfo>& inputs, const Feeds& feeds) {
  std::map<std::string, int64_t> sizes;
  for (const ValueInfo& input : inputs) {
    const auto feed = feeds.find(input.name);
    if (feed == feeds.end()) continue;
    const std::vector<DeclaredSize> shape = input.shape.value_or(std::vector<DeclaredSize>());
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const std::string& name = shape[axis].name;
      const int64_t size = feed->second.shape()[axis];
      if (!name.empty() && sizes.emplace(name, size).first->second != size) return true;
    }
  }
  return false;
}

/// The other inputs follow the named sizes that this fixes.
void replace_shapes(std::vector<ValueInfo>& inputs, const std::map<std::string, Shape>& shapes) {
  std::map<std::string, int64_t> fixed;
  for (ValueInfo& input : inputs) {
    const auto given = shapes.find(input.name);
    if (given == shapes.end()) continue;
    const std::vector<DeclaredSize> declared = input.shape.value_or(std::vector<DeclaredSize>());
    for (size_t axis = 0; axis < std::min(declared.size(), given->second.size()); ++axis) {
      const int64_t size = given->second[axis].constant().value_or(-1);
      if (size >= 0 && !declared[axis].name.empty()) fixed.emplace(declared[axis].name, size);
    }
    input.shape = infos_of({{.shape = given->second}})[0].shape;
  }
  for (ValueInfo& input : inputs) {
    if (!input.shape || shapes.contains(input.name)) continue;
    for (DeclaredSize& size : *input.shape) {
      size = fixed.contains(size.name) ? DeclaredSize{fixed[size.name], ""} : size;
    }
  }
}

/// With a new symbol for each size that is not fixed.
Shape open_shape(const ValueInfo& input, const Array& array) {
  Shape shape = std::vector<Dim>(array.shape().size(), -1);
  for (size_t axis = 0; input.shape && axis < shape.size(); ++axis) shape[axis] = (*input.shape)[axis].value;
  return shape;
}

/// One compiled model, and the sessions of it that no run is using.
struct Specialisation {
  Specialisation(std::string key, ImportOptions options, Model compiled)
      : key(std::move(key)),
        options(std::move(options)),
        model(std::move(compiled)),
        inputs(model.inputs()),
        outputs(model.outputs()) {}

  std::string key;
  ImportOptions options;
  Model model;
  std::vector<Parameter> inputs;
  std::vector<Parameter> outputs;
  std::vector<Session> idle;
};

}  // namespace

class InferenceState {
 public:
  InferenceState(const Model& model, InferenceOptions options)
      : inputs(infos_of(model.inputs())),
        outputs(infos_of(model.outputs())),
        metadata(model.metadata()),
        options_(std::move(options)) {
    refuse_edits(options_);
    recent_.push_back(std::make_shared<Specialisation>("", ImportOptions(), model));
    recent_.back()->idle.emplace_back(model, options_.context, Location::unknown());
  }

  InferenceState(const OnnxModel& model, InferenceOptions options)
      : inputs(model.inputs()),
        initializers(model.overridable_initializers()),
        metadata(model.metadata()),
        given_(model),
        options_(std::move(options)) {
    if (!options_.operators) options_.operators = current_operators();
    const OperatorScope scope(options_.operators);
    source_ = edited(model, options_);
    if (options_.compile.devices.empty()) options_.compile.devices = {options_.context.device};
    outputs = source().outputs();
    std::erase_if(inputs,
                  [&](const ValueInfo& input) { return options_.import.values.contains(input.name); });
    replace_shapes(inputs, options_.import.shapes);
    try {
      specialised({});
    } catch (const InputsNeeded&) {  // NOLINT(bugprone-empty-catch): the first run will give them.
    }
  }

  std::shared_ptr<Specialisation> specialised(const Feeds& feeds) {
    check_feeds(feeds);
    return found_or_compiled(feeds);
  }

  std::shared_ptr<Specialisation> found_or_compiled(const Feeds& feeds, const DeviceFeeds& on_device = {},
                                                    bool fixes_empty_inputs = false) {
    const auto wanted = [&] { return options_for(feeds, on_device, fixes_empty_inputs); };
    if (const auto known = find(wanted())) return known;
    const std::scoped_lock compiling(compile_mutex_);
    const OperatorScope scope(options_.operators);
    while (true) {
      const ImportOptions options = wanted();
      if (const auto known = find(options)) return known;
      try {
        const auto made = std::make_shared<Specialisation>(
            key_of(options), options, compile_or_recall(source(), options, options_.compile));
        if (options_.context.requires_device) {
          made->idle.emplace_back(made->model, options_.context, Location::unknown());
        }
        ++compile_count;
        const std::scoped_lock lock(mutex_);
        if (recent_.size() == most_specialisations) recent_.pop_back();
        return recent_.emplace_front(made);
      } catch (const InputsNeeded& needed) {
        learn(needed);
        if (key_of(wanted()) == key_of(options)) throw;
      }
    }
  }

  const OnnxModel& source() const { return present(source_); }
  const OnnxModel& given() const { return present(given_); }
  const InferenceOptions& options() const { return options_; }
  std::vector<ReplacedNode> replaced_nodes() const {
    return source_ ? source_->replaced_nodes() : std::vector<ReplacedNode>();
  }

  std::shared_ptr<Specialisation> ready_for(const Feeds& feeds, const DeviceFeeds& on_device = {}) {
    if (!options_.compile.feed_back.empty()) {
      fail("got a run of a session with `feed_back`, expected steps of a decoder");
    }
    check_feeds(feeds);
    for (const ValueInfo& input : inputs) {
      if (!feeds.contains(input.name)) {
        fail("input `{}` is missing, expected {}", input.name, described(input));
      }
    }
    std::shared_ptr<Specialisation> chosen = found_or_compiled(feeds, on_device);
    for (const Parameter& input : chosen->inputs) {
      if (!feeds.contains(input.name)) {
        fail("input `{}` is missing, expected {}", input.name, to_string(input.dtype, input.shape));
      }
    }
    return chosen;
  }

  DeviceFeeds run_on_device(Feeds feeds, const DeviceFeeds& on_device, const DeviceFeeds& given) {
    for (const auto& [name, array] : on_device) {
      if (!feeds.emplace(name, Array::view(array.dtype(), array.shape(), static_cast<const void*>(this)))
               .second) {
        fail("got the input `{}` on both sides, expected it once", name);
      }
    }
    const std::shared_ptr<Specialisation> chosen = ready_for(feeds, on_device);
    Session session = borrow(*chosen);
    DeviceFeeds results = run_with_device_arrays(session, options_.context.device, feeds, on_device, given);
    const std::scoped_lock lock(mutex_);
    chosen->idle.push_back(std::move(session));
    return results;
  }

  Feeds run(const Feeds& feeds, const StepCallback& before, const StepCallback& after) {
    const std::shared_ptr<Specialisation> general = ready_for(feeds);
    try {
      return run(general, feeds, before, after);
    } catch (const Error&) {
      // An empty input, such as a dummy cache, need not have the other sizes of what it is joined to. That is
      // only seen where its own are constants.
      const bool has_empty =
          std::ranges::any_of(feeds, [](const auto& feed) { return feed.second.size() == 0; });
      const std::shared_ptr<Specialisation> special =
          has_empty && !before && !after ? with_empty_inputs_fixed(feeds) : nullptr;
      if (!special || special == general) throw;
      return run(special, feeds, before, after);
    }
  }

  std::shared_ptr<Specialisation> with_empty_inputs_fixed(const Feeds& feeds) {
    try {
      return found_or_compiled(feeds, {}, /*fixes_empty_inputs=*/true);
    } catch (const Error&) {
      return nullptr;
    }
  }

  Feeds run(const std::shared_ptr<Specialisation>& chosen, const Feeds& feeds, const StepCallback& before,
            const StepCallback& after) {
    std::vector<Array> arrays;
    arrays.reserve(chosen->inputs.size());
    for (const Parameter& input : chosen->inputs) arrays.push_back(feeds.at(input.name));
    Session session = borrow(*chosen);
    arrays = session.predict(arrays, before, after, Location::unknown());
    Feeds results;
    for (size_t i = 0; i < arrays.size(); ++i) results.emplace(chosen->outputs[i].name, arrays[i]);
    const std::scoped_lock lock(mutex_);
    chosen->idle.push_back(std::move(session));
    return results;
  }

  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> initializers;
  std::vector<ValueInfo> outputs;
  ModelMetadata metadata;
  std::atomic<int> compile_count = 0;

 private:
  static const OnnxModel& present(const std::optional<OnnxModel>& model) {
    if (!model) fail("got a model that is compiled already and has no graph, expected its ONNX file");
    return *model;
  }

  const ValueInfo& info_for(const std::string& name) const {
    for (const std::vector<ValueInfo>* list : {&inputs, &initializers}) {
      if (const auto found = std::ranges::find(*list, name, &ValueInfo::name); found != list->end()) {
        return *found;
      }
    }
    std::vector<std::string> names(inputs.size());
    std::ranges::transform(inputs, names.begin(), &ValueInfo::name);
    fail("got the input `{}`, expected one of [{}]{}", name, joined(names), spelling_advice(name, names));
  }

  void check_feeds(const Feeds& feeds) const {
    for (const auto& [name, array] : feeds) check_type(info_for(name), array);
  }

  void learn(const InputsNeeded& needed) {
    const std::scoped_lock lock(mutex_);
    needed_values_.insert(needed.values.begin(), needed.values.end());
    needed_shapes_.insert(needed.shapes.begin(), needed.shapes.end());
  }

  /// Of an input that is `on_device`, `feeds` has only the type.
  ImportOptions options_for(const Feeds& feeds, const DeviceFeeds& on_device, bool fixes_empty_inputs) {
    ImportOptions options = options_.import;
    if (!source_) return options;
    const bool opens_all = contradicts_names(inputs, feeds);
    const std::scoped_lock lock(mutex_);
    for (const auto& [name, array] : feeds) {
      const ValueInfo& input = info_for(name);
      if (needed_values_.contains(name)) {
        options.values.emplace(
            name, on_device.contains(name) ? on_device.at(name).to_host(Location::unknown()) : array.clone());
      } else if (needed_shapes_.contains(name) || (fixes_empty_inputs && array.size() == 0)) {
        options.shapes[name] = array.shape();
      } else if (opens_all || !input.shape || std::ranges::count(initializers, name, &ValueInfo::name) > 0) {
        options.shapes[name] = open_shape(input, array);
      }
    }
    return options;
  }

  std::shared_ptr<Specialisation> find(const ImportOptions& options) {
    const std::string key = key_of(options);
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(recent_, key, &Specialisation::key);
    if (found == recent_.end()) return nullptr;
    recent_.splice(recent_.begin(), recent_, found);
    return recent_.front();
  }

  Session borrow(Specialisation& from) {
    const std::scoped_lock lock(mutex_);
    if (from.idle.empty()) return Session(from.model, options_.context, Location::unknown());
    Session session = std::move(from.idle.back());
    from.idle.pop_back();
    return session;
  }

  std::optional<OnnxModel> given_;
  std::optional<OnnxModel> source_;  // The same, as the options have edited it.
  InferenceOptions options_;
  std::mutex compile_mutex_;  // Runs that need no compiling do not wait for it.
  std::mutex mutex_;          // For the rest.
  std::set<std::string> needed_values_;
  std::set<std::string> needed_shapes_;
  std::list<std::shared_ptr<Specialisation>> recent_;  // The latest used first.
};

}  // namespace detail

using namespace detail;

InferenceSession::InferenceSession(const std::filesystem::path& path, const InferenceOptions& options,
                                   Location caller) {
  state_ = called_from(caller, [&] {
    return is_model_file(path) ? std::make_shared<InferenceState>(Model::load(path, caller), options)
                               : std::make_shared<InferenceState>(OnnxModel::load(path, caller), options);
  });
}

InferenceSession::InferenceSession(std::span<const std::byte> contents, const InferenceOptions& options,
                                   const std::filesystem::path& folder, Location caller) {
  const bool is_compiled = std::string_view(reinterpret_cast<const char*>(contents.data()), contents.size())
                               .starts_with(model_magic);
  state_ = called_from(caller, [&] {
    return is_compiled
               ? std::make_shared<InferenceState>(Model::import(contents, caller), options)
               : std::make_shared<InferenceState>(OnnxModel::parse(contents, folder, caller), options);
  });
}

InferenceSession::InferenceSession(const OnnxModel& model, const InferenceOptions& options, Location caller) {
  state_ = called_from(caller, [&] { return std::make_shared<InferenceState>(model, options); });
}

const InferenceOptions& InferenceSession::options() const { return state_->options(); }
const OnnxModel& InferenceSession::onnx_model() const { return state_->given(); }
std::vector<ReplacedNode> InferenceSession::replaced_nodes() const { return state_->replaced_nodes(); }
const std::vector<ValueInfo>& InferenceSession::inputs() const { return state_->inputs; }
const std::vector<ValueInfo>& InferenceSession::overridable_initializers() const {
  return state_->initializers;
}
const std::vector<ValueInfo>& InferenceSession::outputs() const { return state_->outputs; }
const ModelMetadata& InferenceSession::metadata() const { return state_->metadata; }
int InferenceSession::compile_count() const { return state_->compile_count; }

Feeds InferenceSession::run(const Feeds& feeds, const StepCallback& before, const StepCallback& after,
                            Location caller) const {
  return called_from(caller, [&] { return state_->run(feeds, before, after); });
}

DeviceFeeds InferenceSession::run_on_device(const Feeds& on_host, const DeviceFeeds& on_device,
                                            const DeviceFeeds& outputs, Location caller) const {
  return called_from(caller, [&] { return state_->run_on_device(on_host, on_device, outputs); });
}

Model InferenceSession::model(const Feeds& feeds, Location caller) const {
  return called_from(caller, [&] { return state_->specialised(feeds)->model; });
}

Graph InferenceSession::graph(const Feeds& feeds, Location caller) const {
  return called_from(caller, [&] {
    const OperatorScope scope(options().operators);
    return import_onnx(state_->source(), state_->specialised(feeds)->options, Location::unknown());
  });
}

}  // namespace opsmith
