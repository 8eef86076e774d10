#include "opsmith/compiler/settings.h"

#include "opsmith/base/algebra.h"
#include "opsmith/base/text.h"
#include "opsmith/compiler/plugins.h"
#include "opsmith/compiler/samples.h"
#include "opsmith/runtime/model_state.h"

namespace opsmith::detail {
namespace {

/// The sizes that the model's own checks tie to a constant, such as an image's channels.
Sizes pinned_sizes(const Model& model) {
  Sizes sizes;
  for (const SizeCheck& check : model->plans[0].plan.checks) {
    if (check.relation != SizeCheck::Relation::equal) continue;
    for (const auto& [size, value] : {std::pair(check.got, check.expected), {check.expected, check.got}}) {
      if (as_atom(size) != nullptr && value.is_constant()) sizes.emplace(to_string(size), value.evaluate());
    }
  }
  return sizes;
}

}  // namespace

std::pair<std::string, std::string> name_and_value(std::string_view flag, const std::string& text,
                                                   std::string_view example) {
  const size_t equals = text.find('=');
  if (equals == std::string::npos || equals == 0) {
    fail("{}: got `{}`, expected something like {}", flag, text, example);
  }
  return {text.substr(0, equals), text.substr(equals + 1)};
}

InferenceOptions options_from(const Settings& settings) {
  constexpr std::string_view devices[] = {"cpu", "cuda", "opencl"};
  constexpr std::string_view sources[] = {"full", "line"};
  InferenceOptions options{
      .compile = {.impl_mode = parse_impl_mode(settings.impl_mode),
                  .fusion = !settings.no_fusion,
                  .fusion_switch_file = settings.fusion_switch_file,
                  .save_graphs = settings.save_graphs,
                  .save_graphs_path = settings.save_graphs_path,
                  .ir_source = parse_enum<IrSource>("IR source", settings.ir_source, sources)},
      .context = {parse_enum<Device>("device", settings.device, devices), settings.threads}};
  if (!settings.targets.empty()) options.compile.targets.clear();
  for (const std::string& target : settings.targets) options.compile.targets.push_back(parse_target(target));
  for (const std::string& text : settings.op_precision) {
    const auto [op, mode] = name_and_value("--op-precision", text, "Softmax=high_precision");
    options.compile.op_precision[op] = parse_impl_mode(mode);
  }
  for (const std::string& text : settings.shapes) {
    const auto [name, sizes] = name_and_value("--shape", text, "x=1,3,224,224");
    Shape& shape = options.import.shapes[name] = {};
    for (const std::string& size : Attribute(sizes).as<std::vector<std::string>>()) {
      shape.push_back(blaming(Location::unknown(), "--shape " + text, [&] { return parse_dim(size); }));
      if (shape.back().constant().value_or(0) < -1) {
        fail("--shape: got `{}`, expected sizes from 0 up, names or -1", text);
      }
    }
  }
  for (const std::string& file : settings.ops) load_operators(file);
  return options;
}

Feeds completed(const InferenceSession& session, Feeds feeds) {
  Sizes sizes;
  try {
    sizes = pinned_sizes(session.model(feeds, Location::unknown()));
  } catch (const InputsNeeded& needed) {
    if (!needed.values.empty() || !needed.ranks.empty()) throw;
  }
  for (const ValueInfo& input : session.inputs()) {
    if (!feeds.contains(input.name)) continue;
    const std::vector<DeclaredSize> shape = input.shape.value_or(std::vector<DeclaredSize>());
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      sizes[as_identifier(shape[axis].name)] = feeds.at(input.name).shape()[axis];
    }
  }
  std::mt19937_64 random(session.inputs().size());
  for (const ValueInfo& input : session.inputs()) {
    const std::optional<DType> dtype = input.dtype;
    if (feeds.contains(input.name) || !dtype || !input.shape) continue;
    std::vector<int64_t> shape;
    for (const auto& [value, name] : *input.shape) {
      const std::string symbol =
          as_identifier(name.empty() ? formatted("{}_{}", input.name, shape.size()) : name);
      shape.push_back(value >= 0 ? value : sizes.emplace(symbol, shape.empty() ? 1 : 64).first->second);
    }
    feeds.emplace(input.name, random_array(*dtype, shape, is_float(*dtype) ? -1 : 0, 1, random));
  }
  return feeds;
}

Verification verify_session(const InferenceSession& session, const InferenceOptions& options,
                            const Feeds& feeds) {
  const Feeds all = completed(session, feeds);
  const Graph graph = session.graph(all, Location::unknown());
  std::vector<Array> inputs;
  for (const int id : graph.subgraphs[0].parameters) inputs.push_back(all.at(graph.nodes[id].name));
  return verify(graph, inputs, options.compile, options.context, Location::unknown());
}

}  // namespace opsmith::detail
