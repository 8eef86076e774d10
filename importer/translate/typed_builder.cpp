// Each node's types are inferred as it is added, so the importer can try a construct and take it back. Where
// an operator needs a constant that it lacks, the builder works back to the model's inputs that decide it:
//
//   ReduceSum(x, axes)  <-  axes = Neg(a)  <-  the input a        throws Undecided{values = {"a"}}
//
// `InferenceSession` then imports the model again with that input fixed.

#include "opsmith/importer/translate/typed_builder.h"

#include <algorithm>
#include <utility>

#include "opsmith/dsl/ir/stage.h"
#include "opsmith/dsl/registry.h"
#include "opsmith/dsl/shapes/known.h"
#include "opsmith/importer/translate/assumptions.h"
#include "opsmith/importer/translate/half_floats.h"
#include "opsmith/ops/onnx/element_types.h"

namespace opsmith::detail {
namespace {

Values parents_read_by(const Tensor& tensor, const Node& node) {
  Values parents;
  for (const Tensor& stage : stages_of({tensor})) {
    if (stage->is_placeholder()) parents.push_back(node.parents[parent_position(stage)]);
  }
  return parents;
}

std::vector<std::string> symbols_of(const Shape& shape) {
  std::vector<std::string> symbols;
  for (const Dim& size : shape) std::ranges::copy(size.symbols(), std::back_inserter(symbols));
  return symbols;
}

}  // namespace

Values TypedBuilder::add(Node node) {
  const auto id = static_cast<int>(graph_.nodes.size());
  const std::string wanted = node.name.empty() ? site.name : node.name;
  node.name = wanted;
  while (!names_.insert(node.name).second) node.name = formatted("{}.{}", wanted, ++repeats_[wanted]);
  node.owner = owner_;
  node.scope = site.scope;
  node.origin = site.origin;
  if (node.kind == Node::Kind::parameter) graph_.subgraphs[owner_].parameters.push_back(id);
  Values outputs;
  for (int output = 0; output < std::ssize(node.types); ++output) outputs.push_back({id, output});
  graph_.nodes.push_back(std::move(node));
  return outputs;
}

Value TypedBuilder::input(const std::string& name, const TensorType& type) {
  std::ranges::copy(symbols_of(type.shape), std::inserter(symbols_, symbols_.end()));
  return add({.kind = Node::Kind::parameter, .name = name, .types = {without_contents(type)}})[0];
}

Value TypedBuilder::weight(const std::string& name, const Array& elements) {
  const TensorType type{elements.dtype(), elements.shape(), {}, contents_of(elements)};
  return add({.kind = Node::Kind::weight, .name = name, .types = {type}, .value = elements})[0];
}

Value TypedBuilder::integers(const std::vector<int64_t>& values) {
  return weight(site.name + "/constant",
                Array::of(i64, {std::ssize(values)}, {values.begin(), values.end()}));
}

Value TypedBuilder::scalar(Number value, DType dtype) {
  return weight(site.name + "/constant", Array::of(dtype, {}, {value}));
}

Values TypedBuilder::call(const std::string& op, const Values& inputs, const Attributes& attributes,
                          int opset) {
  Inferred inferred =
      infer({.name = site.name, .op = op, .parents = inputs, .attributes = attributes, .opset = opset});
  const bool reads_unrounded =
      std::ranges::any_of(inputs, [&](Value input) { return unrounded_.contains(input); });
  return is_worked_in_f32(graph_, inferred.node, inferred.formula, reads_unrounded, site.gives_an_output)
             ? add_in_f32(inferred.node)
             : add_inferred(std::move(inferred));
}

Values TypedBuilder::add_in_f32(const Node& narrow) {
  Node wide = narrow;
  wide.types.clear();
  for (Value& parent : wide.parents) {
    if (parent.is_absent() || !is_half_float(type(parent).dtype)) continue;
    parent = unrounded_.contains(parent) ? unrounded_.at(parent) : converted(parent, f32);
  }
  Values outputs = add_inferred(infer(std::move(wide)));
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Value exact = outputs[i];
    if (type(exact).dtype == narrow.types[i].dtype) continue;
    outputs[i] = converted(exact, narrow.types[i].dtype);
    unrounded_.emplace(outputs[i], exact);
  }
  return outputs;
}

Value TypedBuilder::converted(Value value, DType dtype) {
  return add_inferred(infer({.name = formatted("{}/{}", site.name, dtype),
                             .op = formatted("{}::Cast", onnx_domain),
                             .parents = {value},
                             .attributes = {{"to", ops::onnx::element_type_of(dtype)}}}))[0];
}

std::string TypedBuilder::unused_size_prefix(const Node& node) const {
  const auto is_taken = [&](const std::string& prefix) {
    const auto next = symbols_.lower_bound(prefix + "_");
    return next != symbols_.end() && next->starts_with(prefix + "_");
  };
  std::string prefix = size_prefix_for(node, std::nullopt);
  for (size_t id = graph_.nodes.size(); is_taken(prefix); ++id) prefix = size_prefix_for(node, id);
  return prefix;
}

TypedBuilder::Inferred TypedBuilder::infer(Node node) const {
  node.size_prefix = unused_size_prefix(node);
  std::vector<std::optional<TensorType>> parents;
  for (const Value& input : node.parents) {
    parents.push_back(input.is_absent() ? std::nullopt : std::optional(type(input)));
  }
  Inquiry inquiry;
  try {
    NodeFormula formula = formula_of(node, parents, inquiry);
    for (const Tensor& result : formula.results) node.types.push_back(type_of(result));
    return {std::move(node), std::move(formula)};
  } catch (const Error& error) {
    if (!inquiry.wanted_tensor && inquiry.wanted_size.is_constant()) throw;
    Values wanted = inquiry.wanted_tensor ? parents_read_by(*inquiry.wanted_tensor, node) : Values();
    std::vector<std::string> symbols = inquiry.wanted_size.symbols();
    for (const SizeSource& source : inquiry.sources) {
      const auto is_bound_here = [&](const std::string& symbol) {
        return std::ranges::count(source.symbols, symbol) > 0;
      };
      if (std::erase_if(symbols, is_bound_here) > 0) {
        std::ranges::copy(parents_read_by(source.tensor, node), std::back_inserter(wanted));
      }
    }
    ask_for(wanted, symbols, error.what());
  }
}

Values TypedBuilder::add_inferred(Inferred inferred) {
  for (const SizeSource& source : inferred.formula.sources) {
    for (const std::string& symbol : source.symbols) {
      binders_[symbol] = {graph_.nodes.size(), parents_read_by(source.tensor, inferred.node)};
    }
  }
  symbols_.insert(inferred.node.size_prefix + "_");
  return add(std::move(inferred.node));
}

Value TypedBuilder::standard(const std::string& op, const Values& inputs, const Attributes& attributes) {
  return call(formatted("{}::{}", onnx_domain, op), inputs, attributes, INT32_MAX)[0];
}

Values TypedBuilder::step(const std::string& op, const Values& inputs, const Attributes& attributes) {
  return call(formatted("{}::{}", onnx_steps_domain, op), inputs, attributes, INT32_MAX);
}

Value TypedBuilder::size_along(Value x, int64_t axis) {
  return standard("Gather", {standard("Shape", {x}), scalar(axis)});
}

Value TypedBuilder::with_shape_checked(Value x, const Shape& shape) {
  if (type(x).shape == shape) return x;
  const auto value_of = [&](const Dim& size) {
    if (size.is_constant()) return integers({size.evaluate()});
    for (const int id : graph_.subgraphs[0].parameters) {
      const Shape own = type({id}).shape;
      const int64_t axis = std::ranges::find(own, size) - own.begin();
      if (axis < own.rank()) return standard("Shape", {{id}}, {{"start", axis}, {"end", axis + 1}});
    }
    fail("got the size {}, expected one of an input", size);
  };
  Values sizes;
  for (const Dim& size : shape) sizes.push_back(value_of(size));
  return step("ShapedLike",
              {x, standard("Expand", {scalar(0), standard("Concat", sizes, {{"axis", 0}})})})[0];
}

int TypedBuilder::subgraph(const std::string& name, const std::vector<TensorType>& parameters,
                           const Body& body) {
  const auto id = static_cast<int>(graph_.subgraphs.size());
  graph_.subgraphs.push_back({.name = name, .parent = std::exchange(owner_, id)});
  const Site outer = site;
  Values arguments;
  for (const TensorType& type : parameters) {
    arguments.push_back(input(formatted("{}/{}{}", site.name, name, arguments.size()), type));
  }
  Values outputs = body(arguments);
  if (!outputs.empty()) outputs.back() = with_assumptions_checked(outputs.back());
  graph_.subgraphs[id].outputs = outputs;
  owner_ = graph_.subgraphs[id].parent;
  site = outer;
  return id;
}

std::vector<TensorType> TypedBuilder::output_types(int subgraph) const {
  std::vector<TensorType> types;
  for (const Value& output : graph_.subgraphs[subgraph].outputs) {
    types.push_back(without_contents(type(output)));
  }
  return types;
}

bool TypedBuilder::is_sized_within(const Shape& shape, int subgraph) const {
  return std::ranges::any_of(symbols_of(shape), [&](const std::string& symbol) {
    return binders_.contains(symbol) && graph_.nodes[binders_.at(symbol).first].owner >= subgraph;
  });
}

Values TypedBuilder::if_else(Value condition, int if_true, int if_false) {
  if (output_types(if_true) != output_types(if_false)) {
    fail("got ({}) and ({}) from its branches, expected the same dtypes and ranks",
         joined(output_types(if_true)), joined(output_types(if_false)));
  }
  return add({.kind = Node::Kind::if_else,
              .parents = {condition},
              .types = output_types(if_true),
              .subgraphs = {if_true, if_false}});
}

void TypedBuilder::in_iteration(Value iteration, const std::function<void()>& build) {
  iterations_.push_back(iteration);
  build();
  iterations_.pop_back();
}

int TypedBuilder::loop_body(const Values& carried, const Body& body, Resizing resizing) {
  std::vector<TensorType> parameters = {{i64}};
  std::vector<std::vector<std::string>> resized;
  for (const Value& value : carried) resized.emplace_back(parameters.emplace_back(type(value)).shape.size());
  const std::string prefix = unused_size_prefix({.name = site.name});
  symbols_.insert(prefix + "_");
  bool has_learnt = false;
  const auto checked_body = [&](const Values& arguments) {
    for (size_t i = 0; i < resized.size(); ++i) {
      for (const std::string& symbol : resized[i]) {
        binders_[symbol] = {arguments[i + 1].node, {arguments[i + 1]}};
      }
    }
    Values outputs;
    in_iteration(arguments[0], [&] { outputs = body(arguments); });
    for (size_t i = 1; i < parameters.size(); ++i) {
      if (resizing == Resizing::checked && type(outputs[i]).shape != parameters[i].shape) {
        outputs[i] = step("ShapedLike", {outputs[i], arguments[i]})[0];
      }
      TensorType next = type(outputs[i]);
      for (size_t axis = 0;
           resizing == Resizing::allowed && axis < std::min(next.shape.size(), resized[i - 1].size());
           ++axis) {
        std::string& symbol = resized[i - 1][axis];
        if (symbol.empty() && next.shape[axis] != parameters[i].shape[axis]) {
          symbol = formatted("{}_{}_{}", prefix, i, axis);
          has_learnt = true;
        }
        if (!symbol.empty()) next.shape[axis] = parameters[i].shape[axis] = Dim(symbol);
      }
      if (next != parameters[i]) {
        fail("got {} from its body for a value that starts as {}, expected it to keep its type",
             type(outputs[i]), parameters[i]);
      }
    }
    return outputs;
  };
  for (const size_t node_count = graph_.nodes.size();;) {
    const int id = subgraph("body", std::vector(parameters), checked_body);
    if (!std::exchange(has_learnt, false)) {
      resized_[id] = resized;
      return id;
    }
    take_back(node_count, id);
  }
}

Values TypedBuilder::loop(Value max_trip_count, Value condition, const Values& carried, int body) {
  Node node{.kind = Node::Kind::loop,
            .parents = {max_trip_count, condition},
            .types = output_types(body),
            .subgraphs = {body},
            .resized = resized_.at(body)};
  node.parents.insert(node.parents.end(), carried.begin(), carried.end());
  node.types.erase(node.types.begin());
  for (size_t i = 0; i < carried.size(); ++i) {
    node.types[i] = type({graph_.subgraphs[body].parameters[i + 1]});
  }
  node.stacked = static_cast<int>(node.types.size() - carried.size());
  for (TensorType& stack : std::span(node.types).last(node.stacked)) {
    if (is_sized_within(stack.shape, body)) {
      fail("got the rows {}, whose size may differ from turn to turn, expected one shape", stack);
    }
    stack.shape.insert(stack.shape.begin(), max(type(max_trip_count).contents->dim_at(0).value_or(0), 0));
  }
  const Values outputs = add(std::move(node));
  for (size_t i = 0; i < carried.size(); ++i) {
    for (const std::string& symbol : resized_.at(body)[i]) binders_[symbol] = {outputs[i].node, {outputs[i]}};
  }
  return outputs;
}

Values TypedBuilder::repeat(Value trip_count, const Values& carried, const Body& body) {
  if (const std::optional<Array> count = known(trip_count); count && count->get(0) == 1) {
    Values arguments = carried;
    arguments.insert(arguments.begin(), scalar(0));
    Values outputs = body(arguments);
    for (Value& row : std::span(outputs).subspan(carried.size())) {
      row = standard("Unsqueeze", {row, integers({0})});
    }
    return outputs;
  }
  return loop(trip_count, {}, carried, loop_body(carried, [&](const Values& arguments) {
                Values outputs = body(arguments);
                outputs.insert(outputs.begin(), scalar(1, boolean));
                return outputs;
              }));
}

std::optional<Error> TypedBuilder::try_to(const std::function<void()>& attempt) {
  const size_t node_count = graph_.nodes.size();
  const size_t subgraph_count = graph_.subgraphs.size();
  const auto before = std::tuple(owner_, iterations_, site);
  try {
    attempt();
    return std::nullopt;
  } catch (const Error& error) {
    take_back(node_count, subgraph_count);
    std::tie(owner_, iterations_, site) = before;
    return error;
  } catch (const Undecided&) {
    take_back(node_count, subgraph_count);
    std::tie(owner_, iterations_, site) = before;
    throw;
  }
}

void TypedBuilder::rehearse(const std::function<void()>& build) {
  const size_t node_count = graph_.nodes.size();
  const size_t subgraph_count = graph_.subgraphs.size();
  build();
  take_back(node_count, subgraph_count);
}

void TypedBuilder::take_back(size_t node_count, size_t subgraph_count) {
  const auto is_gone = [&](int node) { return std::cmp_greater_equal(node, node_count); };
  for (; graph_.nodes.size() > node_count; graph_.nodes.pop_back()) names_.erase(graph_.nodes.back().name);
  graph_.subgraphs.resize(subgraph_count);
  std::erase_if(binders_, [&](const auto& binder) { return is_gone(binder.second.first); });
  std::erase_if(unchecked_, [&](const Assumption& each) { return is_gone(each.holds.node); });
  unrounded_.erase(unrounded_.lower_bound({static_cast<int>(node_count)}), unrounded_.end());
}

std::optional<Array> TypedBuilder::known(Value value) const {
  const TensorType& own = type_of(graph_, value);
  return own.contents ? own.contents->as_array(own.dtype, own.shape) : std::nullopt;
}

Array TypedBuilder::decided(Value value, const std::string& reason) const {
  if (const std::optional<Array> array = known(value)) return *array;
  ask_for({value}, {}, reason);
}

int64_t TypedBuilder::decided(const Dim& size, const std::string& reason) const {
  if (size.is_constant()) return size.evaluate();
  ask_for({}, size.symbols(), reason);
}

bool TypedBuilder::holds(Value condition, const std::string& reason) {
  const SharedContents contents = type(condition).contents;
  if (!contents || !contents->is_complete() || known(condition)) {
    return decided(condition, reason).get(0) != 0;
  }
  const std::vector<std::string> symbols = contents->symbols();
  std::map<std::string, SizePlace> places;
  for (const int id : graph_.subgraphs[0].parameters) {
    const Shape shape = type({id}).shape;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const std::string symbol = to_string(shape[axis]);
      if (std::ranges::count(symbols, symbol) > 0) {
        places.emplace(symbol, SizePlace{graph_.nodes[id].name, axis});
      }
    }
  }
  std::string question = formatted("`{}`", graph_.nodes[condition.node].name);
  bool answer = options_.assumed.contains(question);
  if (places.size() == symbols.size()) {
    const auto asked = question_about(contents->elements[0].value_or(0), places);
    question = asked.first;
    if (!options_.answers.contains(question)) {
      Undecided undecided{.reason = reason, .questions = {asked}};
      for (const auto& [symbol, place] : places) undecided.shapes.insert(place.input);
      throw Undecided(std::move(undecided));  // NOLINT(bugprone-std-exception-baseclass): see its comment.
    }
    answer = options_.answers.at(question);
  }
  unchecked_.push_back({standard("Equal", {condition, scalar(answer ? 1 : 0, boolean)}),
                        failure_of_assumption(question, answer)});
  return answer;
}

Value TypedBuilder::with_assumptions_checked(Value output) {
  for (; !unchecked_.empty() && graph_.nodes[unchecked_.back().holds.node].owner == owner_;
       unchecked_.pop_back()) {
    output = step("Checked", {output, unchecked_.back().holds}, {{"failure", unchecked_.back().failure}})[0];
  }
  return output;
}

/// Works back to the model's inputs. Meeting real data on the way means that no choice of constants would do.
void TypedBuilder::ask_for(Values values, std::vector<std::string> symbols, const std::string& reason) const {
  Undecided undecided{reason};
  std::set<Value> seen;
  while (!values.empty() || !symbols.empty()) {
    for (const std::string& symbol : std::exchange(symbols, {})) {
      if (binders_.contains(symbol)) {
        std::ranges::copy(binders_.at(symbol).second, std::back_inserter(values));
      }
      for (const int id : graph_.subgraphs[0].parameters) {
        if (std::ranges::count(symbols_of(type({id}).shape), symbol) > 0) {
          undecided.shapes.insert(graph_.nodes[id].name);
        }
      }
    }
    for (const Value& value : std::exchange(values, {})) {
      if (!seen.insert(value).second) continue;
      const Node& node = graph_.nodes[value.node];
      const TensorType& own = node.types[value.output];
      const bool may_be_small =
          is_small(own.dtype, own.shape) || (own.shape.rank() == 1 && !own.shape.is_constant());
      if (own.contents && own.contents->is_complete()) {
        std::ranges::copy(own.contents->symbols(), std::back_inserter(symbols));
      } else if (may_be_small && node.kind == Node::Kind::op) {
        std::ranges::copy(parents_read_by(formula_of(graph_, node).results[value.output], node),
                          std::back_inserter(values));
        std::ranges::copy(symbols_of(own.shape), std::back_inserter(symbols));
      } else if (may_be_small && node.kind == Node::Kind::parameter && node.owner == 0) {
        undecided.values.insert(node.name);
      } else {
        throw Error(reason);
      }
    }
  }
  for (const std::string& name : undecided.values) undecided.shapes.erase(name);
  if (undecided.values.empty() && undecided.shapes.empty()) throw Error(reason);
  throw Undecided(std::move(undecided));  // NOLINT(bugprone-std-exception-baseclass): see its comment.
}

}  // namespace opsmith::detail
