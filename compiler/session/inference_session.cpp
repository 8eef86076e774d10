// Most models compile once, for all sizes. One whose structure depends on an input, such as the axes of a
// reduction, makes the importer throw `InputsNeeded`. The session notes which inputs those are, and keeps a
// `Specialisation` for each value that it meets, or for each answer to a test of their sizes:
//
//   feeds -> the import options that they call for -> a specialisation -> an idle Session of it

#include "opsmith/compiler/inference_session.h"

#include <algorithm>
#include <atomic>
#include <list>
#include <mutex>

#include "opsmith/base/files.h"
#include "opsmith/base/interrupts.h"
#include "opsmith/base/text.h"
#include "opsmith/compiler/session/declared_inputs.h"
#include "opsmith/compiler/session/device_feeds.h"
#include "opsmith/compiler/session/edits.h"
#include "opsmith/compiler/session/model_cache.h"
#include "opsmith/compiler/session/shared_weights.h"
#include "opsmith/dsl/ir/operator.h"
#include "opsmith/importer/file/boundary.h"
#include "opsmith/importer/translate/assumptions.h"
#include "opsmith/runtime/state/model_state.h"
#include "opsmith/runtime/threads/hashing.h"

namespace opsmith {
namespace detail {
namespace {

constexpr size_t most_specialisations = 64;

/// What a run has to be compiled for, beside its feeds.
struct Circumstances {
  const DeviceFeeds* on_device = nullptr;
  bool opens_names = false;
  bool fixes_empty_inputs = false;
  std::set<std::string> assumed = {};
};

/// All but the answers, of which a specialisation may have had fewer.
std::string key_without_answers(ImportOptions options) {
  options.answers.clear();
  return key_of(options);
}

/// Why a further compile is needed.
std::string difference_between(const ImportOptions& latest, const ImportOptions& wanted) {
  for (const auto& [name, value] : wanted.values) {
    if (!latest.values.contains(name) || bytes_of(latest.values.at(name)) != bytes_of(value)) {
      return formatted("its structure depends on the value of the input `{}`", name);
    }
  }
  for (const auto& [question, answer] : wanted.answers) {
    if (latest.answers.contains(question) && latest.answers.at(question) != answer) {
      return formatted("a rank in it depends on {}", question);
    }
  }
  for (const auto& [name, shape] : wanted.shapes) {
    if (!latest.shapes.contains(name) || latest.shapes.at(name) != shape) {
      return formatted("its structure depends on the shape of the input `{}`", name);
    }
  }
  return "a rank in it depends on the data";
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
      : initializers(model.overridable_initializers()),
        metadata(model.metadata()),
        given_(model),
        options_(std::move(options)) {
    if (!options_.operators) options_.operators = current_operators();
    const OperatorScope scope(options_.operators);
    source_ = edited(model, options_);
    if (options_.compile.devices.empty()) options_.compile.devices = {options_.context.device};
    inputs = source().inputs();
    outputs = source().outputs();
    std::erase_if(inputs,
                  [&](const ValueInfo& input) { return options_.import.values.contains(input.name); });
    replace_shapes(inputs, options_.import.shapes);
    inputs_by_branch_ = with_names_by_branch(inputs, source());
    try {
      specialised({});
    } catch (const InputsNeeded&) {  // NOLINT(bugprone-empty-catch): the first run will give them.
    }
  }

  std::shared_ptr<Specialisation> specialised(const Feeds& feeds) {
    check_feeds(feeds);
    return found_or_compiled(feeds);
  }

  std::shared_ptr<Specialisation> found_or_compiled(const Feeds& feeds,
                                                    const Circumstances& circumstances = {}) {
    if (const auto known = find(options_for(feeds, circumstances))) return known;
    const std::scoped_lock compiling(compile_mutex_);
    const OperatorScope scope(options_.operators);
    while (true) {
      const ImportOptions options = options_for(feeds, circumstances);
      if (const auto known = find(options)) return known;
      try {
        return compiled_for(options);
      } catch (const InputsNeeded& needed) {
        learn(needed);
        if (key_of(options_for(feeds, circumstances)) == key_of(options)) throw;
      } catch (const std::exception&) {
        check_for_stop();
        has_refused = true;
        throw;
      }
    }
  }

  const OnnxModel& source() const { return present(source_); }
  const OnnxModel& given() const { return present(given_); }
  const InferenceOptions& options() const { return options_; }
  std::vector<ReplacedNode> replaced_nodes() const {
    return source_ ? source_->replaced_nodes() : std::vector<ReplacedNode>();
  }

  std::shared_ptr<Specialisation> ready_for(const Feeds& feeds, const Circumstances& circumstances) {
    if (!options_.compile.feed_back.empty()) {
      fail("got a run of a session with `feed_back`, expected steps of a decoder");
    }
    check_feeds(feeds);
    for (const ValueInfo& input : inputs) {
      if (!feeds.contains(is_counted(input) ? count_name(input) : input.name)) {
        fail("input `{}` is missing, expected {}", input.name, described(input));
      }
    }
    std::shared_ptr<Specialisation> chosen = found_or_compiled(feeds, circumstances);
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
    return until_it_fits<DeviceFeeds>(feeds, {&on_device}, [&](Session& session, const Specialisation&) {
      return run_with_device_arrays(session, options_.context, device_pool_, feeds, on_device, given);
    });
  }

  Feeds run(const Feeds& feeds, const StepCallback& before, const StepCallback& after) {
    return until_it_fits<Feeds>(feeds, {}, [&](Session& session, const Specialisation& chosen) {
      std::vector<Array> arrays;
      arrays.reserve(chosen.inputs.size());
      for (const Parameter& input : chosen.inputs) arrays.push_back(feeds.at(input.name));
      arrays = session.predict(arrays, before, after, Location::unknown());
      Feeds results;
      for (size_t i = 0; i < arrays.size(); ++i) results.emplace(chosen.outputs[i].name, arrays[i]);
      return results;
    });
  }

  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> initializers;
  std::vector<ValueInfo> outputs;
  ModelMetadata metadata;
  std::atomic<int> compile_count = 0;
  std::atomic<bool> has_refused = false;

 private:
  /// A run that fails may show that it needs another specialisation.
  template <class Results, class Run>
  Results until_it_fits(const Feeds& feeds, Circumstances circumstances, const Run& run) {
    for (std::shared_ptr<Specialisation> chosen = ready_for(feeds, circumstances);;) {
      Session session = borrow(*chosen);
      try {
        Results results = run(session, *chosen);
        give_back(*chosen, std::move(session));
        return results;
      } catch (const Error& error) {
        give_back(*chosen, std::move(session));
        check_for_stop();
        const std::shared_ptr<Specialisation> other = next_to_try(feeds, circumstances, error);
        if (!other || other == chosen) throw;
        chosen = other;
      }
    }
  }

  std::shared_ptr<Specialisation> next_to_try(const Feeds& feeds, Circumstances& circumstances,
                                              const Error& error) {
    if (const std::optional<std::string> question = wrongly_denied(error)) {
      return circumstances.assumed.insert(*question).second ? found_or_compiled(feeds, circumstances)
                                                            : nullptr;
    }
    if (contradicts_names(inputs, feeds) && !contradicts_names(inputs_by_branch_, feeds) && source_ &&
        !std::exchange(circumstances.opens_names, true)) {
      return found_or_compiled(feeds, circumstances);
    }
    // An empty input, such as a dummy cache, need not have the other sizes of what it is joined to. That is
    // only seen where its own are constants.
    const bool has_empty =
        std::ranges::any_of(feeds, [](const auto& feed) { return feed.second.size() == 0; });
    if (!has_empty || std::exchange(circumstances.fixes_empty_inputs, true)) return nullptr;
    try {
      return found_or_compiled(feeds, circumstances);
    } catch (const Error&) {
      return nullptr;
    }
  }

  std::shared_ptr<Specialisation> compiled_for(const ImportOptions& options) {
    std::vector<Model> others;
    std::string cause = "the cache did not have it";
    {
      const std::scoped_lock lock(mutex_);
      for (const auto& other : recent_) others.push_back(other->model);
      if (!recent_.empty()) cause = difference_between(recent_.front()->options, options);
    }
    const Model model =
        compile_or_recall(source(), options, options_.compile, options_.is_quiet ? "" : cause);
    const auto made = std::make_shared<Specialisation>(key_without_answers(options), options,
                                                       with_weights_shared(model, others));
    if (options_.context.requires_device) {
      made->idle.emplace_back(made->model, options_.context, Location::unknown());
    }
    ++compile_count;
    const std::scoped_lock lock(mutex_);
    if (recent_.size() == most_specialisations) recent_.pop_back();
    return recent_.emplace_front(made);
  }

  void give_back(Specialisation& to, Session session) {
    const std::scoped_lock lock(mutex_);
    to.idle.push_back(std::move(session));
  }

  static const OnnxModel& present(const std::optional<OnnxModel>& model) {
    if (!model) fail("got a model that is compiled already and has no graph, expected its ONNX file");
    return *model;
  }

  /// `made` holds it, if it is a part of a sequence.
  const ValueInfo& info_for(const std::string& name, std::optional<ValueInfo>& made) const {
    for (const std::vector<ValueInfo>* list : {&inputs, &initializers}) {
      if (const auto found = std::ranges::find(*list, name, &ValueInfo::name); found != list->end()) {
        return *found;
      }
    }
    for (const ValueInfo& input : inputs) {
      made = part_named(input, name);
      if (made) return *made;
    }
    std::vector<std::string> names(inputs.size());
    std::ranges::transform(inputs, names.begin(), &ValueInfo::name);
    fail("got the input `{}`, expected one of [{}]{}", name, joined(names), spelling_advice(name, names));
  }

  void check_feeds(const Feeds& feeds) const {
    std::optional<ValueInfo> part;
    for (const auto& [name, array] : feeds) check_type(info_for(name, part), array);
  }

  void learn(const InputsNeeded& needed) {
    const std::scoped_lock lock(mutex_);
    needed_values_.insert(needed.values.begin(), needed.values.end());
    if (needed.questions.empty()) needed_shapes_.insert(needed.shapes.begin(), needed.shapes.end());
    questions_.insert(needed.questions.begin(), needed.questions.end());
  }

  /// Of an input that is `on_device`, `feeds` has only the type.
  ImportOptions options_for(const Feeds& feeds, const Circumstances& circumstances) {
    ImportOptions options = options_.import;
    if (!source_) return options;
    const auto& [on_device, opens_names, fixes_empty_inputs, assumed] = circumstances;
    options.assumed.insert(assumed.begin(), assumed.end());
    const bool opens_all = opens_names || contradicts_names(inputs_by_branch_, feeds);
    const std::scoped_lock lock(mutex_);
    for (const auto& [text, question] : questions_) {
      if (const std::optional<bool> answer = question(feeds)) options.answers[text] = *answer;
    }
    std::optional<ValueInfo> part;
    for (const auto& [name, array] : feeds) {
      const ValueInfo& input = info_for(name, part);
      if (needed_values_.contains(name)) {
        options.values.emplace(name, on_device != nullptr && on_device->contains(name)
                                         ? on_device->at(name).to_host(Location::unknown())
                                         : array.clone());
      } else if (needed_shapes_.contains(name) || (fixes_empty_inputs && array.size() == 0)) {
        options.shapes[name] = array.shape();
      } else if (opens_all || !input.shape || std::ranges::count(initializers, name, &ValueInfo::name) > 0) {
        options.shapes[name] = open_shape(input, array);
      }
    }
    return options;
  }

  std::shared_ptr<Specialisation> find(const ImportOptions& options) {
    const std::string key = key_without_answers(options);
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find_if(recent_, [&](const auto& each) {
      return each->key == key && std::ranges::includes(options.answers, each->options.answers);
    });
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
  std::vector<ValueInfo> inputs_by_branch_;
  DevicePool device_pool_{{options_.context.device, options_.context.device_id}};
  std::mutex compile_mutex_;  // Runs that need no compiling do not wait for it.
  std::mutex mutex_;          // For the rest.
  std::set<std::string> needed_values_;
  std::set<std::string> needed_shapes_;
  std::map<std::string, ShapeQuestion> questions_;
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
bool InferenceSession::has_refused() const { return state_->has_refused; }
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
