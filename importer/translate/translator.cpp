// ONNX's nodes become the graph's, in order. A node is a call of a registered operator; or one of the model's
// functions, whose body is translated in a `Frame` of its own; or an `Expansion` into several nodes, as
// control flow and sequences are.

#include "opsmith/importer/translate/translator.h"

#include <algorithm>
#include <bit>

#include "opsmith/base/interrupts.h"
#include "opsmith/dsl/ir/operator.h"
#include "opsmith/importer/file/torch_metadata.h"
#include "opsmith/importer/translate/strings.h"
#include "opsmith/ops/onnxruntime/idle_attributes.h"

namespace opsmith::detail {
namespace {

using proto::Text;

constexpr int first_opset = 6;
constexpr int last_opset = 29;
constexpr int deepest_nesting = 100;
// Functions that call each other twice double the graph at each depth.
constexpr size_t most_nodes = 1 << 20;

Items constant_node(const NodeInHand& node) {
  if (node.attributes.size() != 1) {
    fail("got {} attributes, expected one with the value", node.attributes.size());
  }
  const std::string name(node.attributes.begin()->first);
  Item item = node.builder.weight("", node.array(name).value_or(Array(i64, {0})));
  item.is_text = node.has_strings(name);
  return {item};
}

/// Its graphs are only maps of the scores and of the weights, so they go in line, and fuse as any others do.
Items flex_attention(const NodeInHand& node) {
  TypedBuilder& builder = node.builder;
  const auto modified = [&](const char* graph, Value x) {
    if (!node.attributes.contains(graph)) return x;
    const Items results = node.run(graph, {x});
    if (results.size() != 1) fail("`{}`: got {} outputs, expected 1", graph, results.size());
    return builder.step("ShapedLike", {results[0].tensor(), x})[0];
  };
  const Attributes attributes = node.plain_attributes({"scale", "softmax_precision"});
  const Value scores = builder.step("AttentionScores", {node.input(0), node.input(1)}, attributes)[0];
  const Value weights = builder.standard("Softmax", {modified("score_mod", scores)});
  return items_of(builder.step("AttentionMix", {modified("prob_mod", weights), node.input(2)}));
}

Expansion expansion_for(const proto::Node& node) {
  if (node.domain == "ai.onnx.preview" && node.op == "FlexAttention") return flex_attention;
  if (node.domain.empty() && node.op == "Squeeze" && node.attributes.empty() &&
      (node.inputs.size() == 1 || (node.inputs.size() == 2 && node.inputs[1].empty()))) {
    return squeeze_of_ones;
  }
  static const Expansions standard = [] {
    Expansions merged = {{"Constant", constant_node}};
    for (Expansions some : {branch_expansions(), loop_expansions(), sequence_expansions()}) {
      merged.merge(some);
    }
    return merged;
  }();
  static const Expansions machine_learning = machine_learning_expansions();
  const Expansions& own = node.domain.empty() ? standard : machine_learning;
  return (node.domain.empty() || node.domain == "ai.onnx.ml") && own.contains(node.op) ? own.at(node.op)
                                                                                       : nullptr;
}

/// Whether an attribute only says that a feature which the operator lacks is off. Throws if it says
/// otherwise.
bool is_idle(const Operator& op, Text name, const Attribute& value) {
  const auto own = ops::onnx::idle_attributes().find(op.name);
  if (op.options.domain != onnxruntime_domain || !own->second.contains(std::string(name))) return false;
  const Attribute& off = own->second.at(std::string(name));
  if (value != off) fail("got the unsupported attribute `{}` = {}, expected {}", name, value, off);
  return true;
}

/// Every operator, and while the list is short, a node of each.
std::string list_of_unsupported(const std::map<std::string, std::vector<std::string>>& nodes_by_operator) {
  constexpr size_t most_lines = 8;
  constexpr size_t longest_name = 48;
  std::vector<std::string> entries;
  const bool is_short = nodes_by_operator.size() <= most_lines;
  for (const auto& [op, nodes] : nodes_by_operator) {
    const std::string& name = nodes[0];
    const std::string shown =
        name.size() > longest_name ? "..." + name.substr(name.size() - longest_name) : name;
    entries.push_back(!is_short
                          ? op
                          : formatted("{}, in `{}`{}", op, shown,
                                      nodes.size() > 1 ? formatted(" and {} more", nodes.size() - 1) : ""));
  }
  return joined(entries, is_short ? "\n  " : ", ");
}

Item look_up(const Frame& frame, Text name) {
  for (const Frame* at = &frame; at != nullptr && !name.empty(); at = at->outer) {
    if (const auto found = at->items.find(name); found != at->items.end()) return found->second;
  }
  if (!name.empty()) {
    fail("got the name `{}`, expected an input, an initializer or an earlier node's output", name);
  }
  return {};
}

/// A graph that a function was given as an attribute reads the names round the place where it was written.
const Frame* scope_of(const proto::Graph& graph, const Frame* frame) {
  const auto holds_it = [&](const auto& named) { return named.second.graph.get() == &graph; };
  const bool was_given = frame->call != nullptr && std::ranges::any_of(frame->call->attributes, holds_it);
  return was_given ? scope_of(graph, &frame->call->frame) : frame;
}

/// The nodes in their own order, except that each comes after those that it reads.
std::vector<const proto::Node*> sorted_nodes(const proto::Graph& graph) {
  std::map<Text, const proto::Node*> writers;
  for (const proto::Node& node : graph.nodes) {
    for (const Text output : node.outputs) {
      if (output.empty() || writers.emplace(output, &node).second) continue;
      fail("got the tensor `{}` from the nodes `{}` and `{}`, expected each from one", output,
           name_for(*writers.at(output)), name_for(node));
    }
  }
  std::vector<const proto::Node*> order;
  std::set<const proto::Node*> seen;
  for (const proto::Node& root : graph.nodes) {
    std::vector<std::pair<const proto::Node*, size_t>> path;
    if (seen.insert(&root).second) path.emplace_back(&root, 0);
    while (!path.empty()) {
      const auto [node, next] = path.back();
      if (path.back().second++ == node->inputs.size()) {
        order.push_back(node);
        path.pop_back();
      } else if (const auto writer = writers.find(node->inputs[next]);
                 writer != writers.end() && seen.insert(writer->second).second) {
        path.emplace_back(writer->second, 0);
      }
    }
  }
  return order;
}

}  // namespace

int opset_of(const proto::Node& node, const proto::Opsets& opsets) {
  const auto found = opsets.find(node.domain);
  const int64_t opset = found != opsets.end() ? found->second : node.domain.empty() ? 0 : INT32_MAX;
  if (node.domain.empty() && (opset < first_opset || opset > last_opset)) {
    fail("got the unsupported opset {}, expected {} to {}; onnx.version_converter may convert the model",
         opset, first_opset, last_opset);
  }
  return static_cast<int>(std::clamp<int64_t>(opset, 0, INT32_MAX));
}

std::optional<std::string> operator_for(const proto::Node& node, int opset) {
  std::vector<Text> domains = {node.domain.empty() ? Text(onnx_domain) : node.domain, Text()};
  // A user's own comes first. onnxruntime puts a few of its operators in the standard domain.
  if (node.domain.empty() || node.domain == "com.microsoft") domains.emplace_back(onnxruntime_domain);
  if (node.domain == "ai.onnx.ml") domains.emplace_back(onnx_ml_domain);
  for (const Text domain : domains) {
    if (std::string name = formatted("{}::{}", domain, node.op); is_registered(name, opset)) {
      return name;
    }
  }
  return std::nullopt;
}

std::string name_for(const proto::Node& node) {
  return std::string(!node.name.empty()                                  ? node.name
                     : !node.outputs.empty() && !node.outputs[0].empty() ? node.outputs[0]
                                                                         : node.op);
}

bool is_supported(const proto::Node& node, const proto::Opsets& opsets) {
  return node.substitute || operator_for(node, opset_of(node, opsets)) || expansion_for(node) != nullptr;
}

const proto::Function* function_for(const proto::Node& node, const proto::Model& model) {
  const auto found = std::ranges::find_if(model.functions, [&](const proto::Function& function) {
    return function.domain == node.domain && function.body.name == node.op &&
           function.overload == node.overload;
  });
  return found != model.functions.end() ? &*found : nullptr;
}

Value Item::tensor() const {
  if (is_sequence()) fail("got a sequence, expected a tensor");
  return value;
}

Values Item::list(TypedBuilder& builder) const {
  if (joined) return joined->as_list(builder);
  if (!sequence) fail("got no sequence, expected one");
  return *sequence;
}

Values tensors_of(std::span<const Item> items) {
  Values values;
  for (const Item& item : items) {
    if (item.is_absent()) fail("got no value, expected a tensor");
    if (item.is_text) fail("got the unsupported element type string, expected numbers");
    values.push_back(item.tensor());
  }
  return values;
}

Value NodeInHand::input(size_t position) const {
  if (optional_input(position).is_absent()) fail("input {} is missing, expected a tensor", position);
  return optional_input(position);
}

Values NodeInHand::sequence_input(size_t position) const {
  if (position >= inputs.size() || !inputs[position].is_sequence()) {
    fail("input {}: got no sequence, expected one", position);
  }
  return inputs[position].list(builder);
}

std::optional<Array> NodeInHand::array(const std::string& name) const {
  const auto found = attributes.find(name);
  return found != attributes.end() ? std::optional(translator.file().array_of(name, found->second))
                                   : std::nullopt;
}

bool NodeInHand::has_strings(const std::string& name) const {
  const auto found = attributes.find(name);
  if (found == attributes.end()) return false;
  const std::optional<proto::Tensor>& tensor = found->second.tensor;
  return tensor ? tensor->element_type == proto::string_type : !found->second.strings.empty();
}

Attributes NodeInHand::plain_attributes(const std::vector<std::string>& names) const {
  Attributes own;
  for (const auto& [name, attribute] : attributes) {
    if (attribute.plain && std::ranges::count(names, name) > 0) own.emplace(name, *attribute.plain);
  }
  return own;
}

Items NodeInHand::run(const char* graph, const Items& arguments) const {
  const auto found = attributes.find(graph);
  if (found == attributes.end() || !found->second.graph) {
    fail("the attribute `{}` is missing, expected a graph", graph);
  }
  const proto::Graph& body = *found->second.graph;
  if (body.inputs.size() != arguments.size()) {
    fail("`{}`: got {} inputs, expected {}", graph, body.inputs.size(), arguments.size());
  }
  const Frame& scope = *scope_of(body, &frame);
  Frame inner{&scope, scope.opsets, scope.arguments, frame.prefix, scope.call};
  for (size_t i = 0; i < arguments.size(); ++i) inner.items[body.inputs[i].name] = arguments[i];
  for (const auto& [name, shape] : translator.shapes_on_entry[&body]) {
    Item input = look_up(scope, name);
    input.value = builder.with_shape_checked(input.value, shape);
    inner.items.emplace(name, input);
  }
  return translator.translate(body, std::move(inner));
}

void Translator::refuse_unsupported_operators() const {
  std::map<std::string, std::vector<std::string>> unsupported;
  std::set<const proto::Graph*> seen;
  std::vector<std::pair<const proto::Graph*, const proto::Opsets*>> waiting = {
      {&file_.graph, &file_.model.opsets}};
  while (!waiting.empty()) {
    const auto [graph, opsets] = waiting.back();
    waiting.pop_back();
    if (!seen.insert(graph).second) continue;
    for (const proto::Node& node : graph->nodes) {
      for (const auto& [name, attribute] : node.attributes) {
        if (attribute.graph) waiting.emplace_back(attribute.graph.get(), opsets);
      }
      if (is_supported(node, *opsets)) continue;
      if (const proto::Function* function = function_for(node, file_.model)) {
        waiting.emplace_back(&function->body, &function->opsets);
      } else {
        unsupported[formatted("{}{}{}", node.domain, node.domain.empty() ? "" : "::", node.op)].push_back(
            name_for(node));
      }
    }
  }
  if (unsupported.empty()) return;
  fail(
      "got unsupported operators:\n  {}\nTo supply one, register a compute function under its name with "
      "register_op_compute, "
      "and pass that file with --ops, or to register_custom_ops_library in Python",
      list_of_unsupported(unsupported));
}

Items Translator::translate(const proto::Graph& graph, Frame frame) {
  if (depth_ >= deepest_nesting) {
    fail("got functions and graphs nested more than {0} deep, expected at most {0}", deepest_nesting);
  }
  const std::unique_ptr<int, void (*)(int*)> nested(&++depth_, [](int* depth) { --*depth; });
  const TypedBuilder::Site outer = builder_.site;
  const std::string place = formatted("{}, graph `{}`", file_.name, graph.name);
  builder_.site.origin = place;
  std::set<Text> weights;
  for (const proto::Tensor& tensor : graph.initializers) {
    if (!weights.insert(tensor.name).second) {
      fail("got the initializer `{}` twice, expected it once", tensor.name);
    }
    if (!frame.items.contains(tensor.name)) {
      frame.items[tensor.name] =
          builder_.weight(frame.prefix + std::string(tensor.name), file_.array_of(tensor));
      frame.items[tensor.name].is_text = tensor.element_type == proto::string_type;
    }
  }
  std::set<Text> results;
  for (const ValueInfo& output : graph.outputs) results.insert(output.name);
  for (const proto::Node* node : sorted_nodes(graph)) {
    if (builder_.graph().nodes.size() > most_nodes) {
      fail("got more than {0} nodes, expected at most {0}", most_nodes);
    }
    check_for_interrupt();
    const std::string scope = python_scope(*node);
    const size_t own_inputs = node->inputs.size() - (node->substitute ? node->substitute->original_count : 0);
    const std::string origin =
        formatted("{}, node `{}` = {}({}){}", place, name_for(*node), node->op,
                  joined(std::span(node->inputs).first(own_inputs)),
                  node->substitute ? ", in the place of " + node->substitute->what : "");
    const std::string trace = formatted("\n  in {}{}{}", origin, scope.empty() ? "" : ", from ", scope);
    builder_.site = {frame.prefix + name_for(*node), scope.empty() ? outer.scope : scope, origin,
                     std::ranges::any_of(node->outputs, [&](Text name) { return results.contains(name); })};
    try {
      const Items outputs = depth_ == 1 ? translate_or_mark(*node, frame) : translate_node(*node, frame);
      for (size_t i = 0; i < node->outputs.size(); ++i) {
        if (node->outputs[i].empty()) continue;
        if (i >= outputs.size()) {
          fail("got {} outputs, expected at most {}", node->outputs.size(), outputs.size());
        }
        if (!frame.items.emplace(node->outputs[i], outputs[i]).second) {
          fail("got the output `{}`, expected a name that no input or initializer has", node->outputs[i]);
        }
      }
    } catch (const Error& error) {
      throw Error(error.what() + trace);
    } catch (Undecided& undecided) {
      undecided.reason += trace;
      throw;
    }
  }
  builder_.site = outer;
  Items outputs;
  for (const ValueInfo& output : graph.outputs) {
    const bool is_renamed = &graph == &file_.graph && file_.output_tensors.contains(output.name);
    outputs.push_back(look_up(frame, is_renamed ? file_.output_tensors.at(output.name) : output.name));
  }
  return outputs;
}

Items Translator::translate_or_mark(const proto::Node& node, const Frame& frame) {
  Items outputs;
  const std::optional<Error> error = builder_.try_to([&] { outputs = translate_node(node, frame); });
  if (!error) return outputs;
  Values inputs;
  for (const Text name : node.inputs) {
    inputs.push_back(frame.items.contains(name) ? frame.items.at(name).value : Value());
  }
  builder_.add_failed_node(std::string(node.op), inputs);
  throw Error(*error);
}

Items Translator::translate_node(const proto::Node& node, const Frame& frame) {
  NodeInHand hand{*this, builder_, frame, node.op, opset_of(node, *frame.opsets), {}, node.outputs.size(),
                  {}};
  for (const Text name : node.inputs) hand.inputs.push_back(look_up(frame, name));
  const auto first_original =
      hand.inputs.end() - (node.substitute ? static_cast<int>(node.substitute->original_count) : 0);
  const Items originals(first_original, hand.inputs.end());
  hand.inputs.erase(first_original, hand.inputs.end());
  while (!hand.inputs.empty() && hand.inputs.back().is_absent()) hand.inputs.pop_back();
  while (hand.output_count > 1 && node.outputs[hand.output_count - 1].empty() && node.op != "Split") {
    --hand.output_count;
  }
  for (const auto& [name, attribute] : node.attributes) {
    if (attribute.reference.empty()) {
      hand.attributes[name] = attribute;
    } else if (frame.arguments != nullptr && frame.arguments->contains(attribute.reference)) {
      hand.attributes[name] = frame.arguments->at(attribute.reference);
    }
  }
  if (node.substitute) {
    hand.opset = INT32_MAX;
    return fitted(builder_, node, call_operator(std::string(node.op), hand), originals);
  }
  // A user's own operator comes before ours, but for the standard ones.
  const std::optional<std::string> name = operator_for(node, hand.opset);
  const Expansion expand = name && !node.domain.empty() ? nullptr : expansion_for(node);
  if (expand != nullptr || name) {
    return with_strings_as_numbers(
        hand, [&] { return expand != nullptr ? expand(hand) : call_operator(name.value_or(""), hand); });
  }
  if (const proto::Function* function = function_for(node, file_.model)) {
    return call_function(*function, hand);
  }
  fail("got the unsupported operator {}, expected a registered one", node.op);
}

Items Translator::call_function(const proto::Function& function, const NodeInHand& call) {
  const std::vector<ValueInfo>& parameters = function.body.inputs;
  if (call.inputs.size() > parameters.size()) {
    fail("got {} inputs, expected at most {}", call.inputs.size(), parameters.size());
  }
  proto::Attributes arguments = call.attributes;
  arguments.insert(function.defaults.begin(), function.defaults.end());
  Frame frame{nullptr, &function.opsets, &arguments, builder_.site.name + "/", &call};
  for (size_t i = 0; i < parameters.size(); ++i) {
    frame.items[parameters[i].name] = i < call.inputs.size() ? call.inputs[i] : Item();
  }
  return translate(function.body, std::move(frame));
}

/// Differs for each node that has no seed, and for each iteration of a loop. A node that is translated twice,
/// to learn a size first, gets the same both times.
Value Translator::stream_for(const NodeInHand& node) {
  const std::optional<double> seed = node.attribute<double>("seed");
  const std::string place = content_hash(builder_.site.name + builder_.site.origin).substr(0, 15);
  Value stream = builder_.scalar(seed ? std::bit_cast<int64_t>(*seed) : std::stoll(place, nullptr, 16));
  for (const Value& iteration : Values(builder_.iterations())) {
    stream = builder_.standard(
        "Add", {builder_.standard("Mul", {stream, builder_.scalar(0x5851f42d4c957f2d)}), iteration});
  }
  return stream;
}

Items Translator::call_operator(const std::string& name, const NodeInHand& node) {
  const Operator op = find_operator(name, Location::unknown(), node.opset);
  Values inputs(node.inputs.size());
  std::ranges::transform(node.inputs, inputs.begin(), &Item::tensor);
  Attributes attributes;
  proto::Attributes left = node.attributes;
  size_t position = 0;
  const auto set_input = [&](Value value) {
    inputs.resize(std::max(inputs.size(), position + 1));
    inputs[position] = value;
  };
  for (const OpParameter& parameter : op.parameters) {
    if (op.is_builtin() && parameter.name == "num_outputs" && !left.contains(parameter.name)) {
      attributes.emplace(parameter.name, node.output_count);
    }
    if (!parameter.is_input()) continue;
    if (op.is_builtin() && parameter.name == "stream") set_input(stream_for(node));
    if (const auto given = left.extract(parameter.name)) {
      set_input(builder_.weight(formatted("{}/{}", builder_.site.name, parameter.name),
                                file_.array_of(parameter.name, given.mapped())));
    }
    ++position;
  }
  for (const auto& [key, attribute] : left) {
    if (!attribute.plain) {
      fail("attribute `{}`: got a tensor, a graph or a type, expected numbers or text for {}", key,
           op.signature());
    }
    if (!is_idle(op, key, *attribute.plain)) attributes.emplace(key, *attribute.plain);
  }
  return items_of(builder_.call(name, inputs, attributes, node.opset));
}

}  // namespace opsmith::detail
