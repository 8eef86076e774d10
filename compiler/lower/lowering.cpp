// A *segment* is a run of a subgraph's nodes with no control flow among them, and no size that waits for
// data. Within one, values are stages. Between two, they are buffers of the plan.

#include "opsmith/compiler/lower/lowering.h"

#include <algorithm>
#include <utility>

#include "opsmith/compiler/lower/plan_builder.h"
#include "opsmith/dsl/ir/steps.h"
#include "opsmith/dsl/registry.h"
#include "opsmith/dsl/shapes/known.h"
#include "opsmith/schedules/rewrites/arguments.h"

namespace opsmith::detail {
namespace {

using Kind = Node::Kind;

bool is_control(const Node& node) { return !node.subgraphs.empty(); }

/// Shape arithmetic is written into its readers, and needs nothing of its parents.
bool is_arithmetic_on_sizes(const Node& node) {
  const auto is_known = [](const TensorType& type) { return type.contents && type.contents->is_complete(); };
  return node.kind == Kind::op && std::ranges::all_of(node.types, is_known) &&
         std::ranges::any_of(node.types,
                             [](const TensorType& type) { return !type.contents->symbols().empty(); });
}

std::vector<NodeFormula> formulas_of(const Graph& graph) {
  std::vector<NodeFormula> formulas(graph.nodes.size());
  for (size_t id = 0; id < formulas.size(); ++id) {
    if (graph.nodes[id].kind == Kind::op) formulas[id] = formula_of(graph, graph.nodes[id]);
  }
  return formulas;
}

/// A subgraph's outputs. But where a loop's body only puts a piece on the end of what it carries, that piece.
Values values_left_by(const Graph& graph, int subgraph) {
  const Subgraph& body = graph.subgraphs[subgraph];
  Values values = body.outputs;
  std::vector<std::string> resized;
  for (const Node& node : graph.nodes) {
    if (node.kind != Kind::loop || node.subgraphs[0] != subgraph) continue;
    for (const auto& [i, axis, symbol] : resized_axes(node)) resized.push_back(symbol);
  }
  for (size_t i = 1; !resized.empty() && i < body.parameters.size(); ++i) {
    const Node& node = graph.nodes[values[i].node];
    if (node.op != formatted("{}::Appended", onnx_steps_domain) ||
        node.parents[0] != Value{body.parameters[i]} || node.attributes.at("axis").as<int>() != 0) {
      continue;
    }
    const std::vector<std::string> symbols = type_of(graph, node.parents[1]).shape.element_count().symbols();
    if (std::ranges::find_first_of(symbols, resized) == symbols.end()) values[i] = node.parents[1];
  }
  return values;
}

/// The values that are read outside their own segment.
std::set<Value> values_that_cross(const Graph& graph, const std::vector<NodeFormula>& formulas) {
  std::vector<std::pair<int, int>> segments;
  std::vector<int> borders(graph.subgraphs.size());
  std::set<Value> crossing;
  for (const Node& node : graph.nodes) {
    const bool binds_sizes = !formulas[segments.size()].sources.empty() || !resized_axes(node).empty();
    if (binds_sizes) ++borders[node.owner];
    segments.emplace_back(node.owner, borders[node.owner]);
    if (!binds_sizes && is_arithmetic_on_sizes(node)) continue;
    for (const Value& parent : node.parents) {
      if (!parent.is_absent() && segments[parent.node] != segments.back()) crossing.insert(parent);
    }
    if (!is_control(node)) continue;
    // A jump reads a condition, and a loop's last segment the maximum trip count.
    crossing.insert(node.parents[0]);
    ++borders[node.owner];
  }
  for (int id = 0; id < std::ssize(graph.subgraphs); ++id) {
    for (const Value& output : values_left_by(graph, id)) {
      if (segments[output.node] != std::pair(id, borders[id])) crossing.insert(output);
    }
  }
  return crossing;
}

Parameter parameter_for(const std::string& name, const TensorType& type, bool is_output) {
  return {name,
          is_output,
          type.dtype,
          stored_shape(type),
          type.layout.format,
          false,
          type.shape,
          type.layout.ori_format};
}

Expr only_element(const Tensor& tensor) { return element(tensor, std::vector<Dim>(tensor.rank())); }

/// As the zero points of symmetric weights are.
bool is_one_number(const Array& array) {
  const auto* const bytes = static_cast<const char*>(array.bytes());
  return array.size() == 1 || (array.size() > 1 && size_of(array.dtype()) == 1 &&
                               std::equal(bytes + 1, bytes + array.size(), bytes));
}

template <class List>
List with_first(List items, int axis) {
  if (axis > 0) std::rotate(items.begin(), items.begin() + axis, items.begin() + axis + 1);
  return items;
}

/// The type of a cache as it lies in memory.
TensorType with_first(const TensorType& type, int axis) {
  return axis > 0 ? TensorType{type.dtype, with_first(type.shape, axis)} : type;
}

class Lowering {
 public:
  Lowering(const Graph& graph, FusionPolicy& policy, const Precompute& precompute, bool is_for_gpu)
      : graph_(graph),
        policy_(policy),
        builder_(graph, policy, precompute, is_for_gpu),
        members_(members_of(graph)),
        formulas_(formulas_of(graph)),
        crossing_(values_that_cross(graph, formulas_)) {}

  LoweredGraph run(const std::vector<Feedback>& feedback) {
    const Subgraph& entry = graph_.subgraphs[0];
    for (const Feedback& pair : feedback) {
      first_axes_[entry.parameters[pair.input]] = pair.first_axis;
    }
    plan().name = entry.name;
    for (const int id : entry.parameters) {
      const Node& input = graph_.nodes[id];
      buffers_[{id}] = static_cast<int>(plan().parameters.size());
      plan().parameters.push_back(
          parameter_for(input.name, with_first(input.types[0], first_axis_of(id)), /*is_output=*/false));
      builder_.add_checks(
          placeholder_for(input.types[0], input.name, location_of(input), input.range)->checks);
    }
    Values values;
    std::vector<Destination> outputs;
    for (size_t i = 0; i < entry.outputs.size(); ++i) {
      const auto pair = std::ranges::find(feedback, i, &Feedback::output);
      const TensorType& type = type_of(graph_, entry.outputs[i]);
      const int buffer = static_cast<int>(plan().parameters.size());
      Parameter& parameter = plan().parameters.emplace_back(
          parameter_for(graph_.output_names[i],
                        with_first(type, pair != feedback.end() ? pair->first_axis : 0), /*is_output=*/true));
      if (pair != feedback.end()) {
        parameter.updates = pair->input;
      } else {
        values.push_back(entry.outputs[i]);
        outputs.push_back({buffer, type, entry.outputs[i].node});
      }
    }
    lower_nodes(0, values, outputs);
    for (const Feedback& pair : feedback) store_over_input(pair);
    return builder_.finish();
  }

 private:
  struct Destination {
    int buffer;
    TensorType type;
    int node;  // The one that a copy into it is put down to.
  };

  Plan& plan() { return builder_.plan(); }

  Destination add_temporary(const std::string& name, const TensorType& type, int node) {
    return {builder_.add_buffer({name, type.dtype, stored_shape(type)}), type, node};
  }

  int buffer_of(Value value) {
    if (const auto known = buffers_.find(value); known != buffers_.end()) return known->second;
    const TensorType& type = type_of(graph_, value);
    const Buffer buffer{name_of(graph_, value), type.dtype, stored_shape(type)};
    const std::optional<Array>& elements = graph_.nodes[value.node].value;
    return buffers_[value] =
               elements ? builder_.add_constant(buffer, *elements) : builder_.add_buffer(buffer);
  }

  int first_axis_of(int input) const { return first_axes_.contains(input) ? first_axes_.at(input) : 0; }

  Tensor load_stored(Value value) {
    return builder_.load(buffer_of(value), with_first(type_of(graph_, value), first_axis_of(value.node)));
  }

  Tensor load(Value value) {
    Tensor stored = load_stored(value);
    const int axis = first_axis_of(value.node);
    if (axis == 0) return stored;
    return Call("cache", Location::unknown())
        .map(type_of(graph_, value).shape,
             [&](const std::vector<Dim>& indices) { return element(stored, with_first(indices, axis)); });
  }

  void store_over_input(const Feedback& pair) {
    const Subgraph& entry = graph_.subgraphs[0];
    const Tensor tensor = tensor_of(entry.outputs[pair.output]);
    Stage stage = Call("copy", Location::unknown()).copy(tensor);
    stage.indices = with_first(stage.indices, pair.first_axis);
    stage.shape = extents_of(stage.indices);
    stage.node = entry.outputs[pair.output].node;
    stage.updates = load_stored({entry.parameters[pair.input]});
    builder_.store(static_cast<int>(entry.parameters.size() + pair.output), make_tensor(std::move(stage)));
  }

  /// A weight that is one number becomes part of the code.
  Tensor tensor_of(Value value) {
    if (const auto known = tensors_.find(value); known != tensors_.end()) return known->second;
    const std::optional<Array>& elements = graph_.nodes[value.node].value;
    const TensorType& type = type_of(graph_, value);
    if (is_arithmetic_on_sizes(graph_.nodes[value.node])) {
      return type.contents->as_tensor(type.dtype, type.shape);
    }
    if (!elements || !type.layout.is_plain() || !is_one_number(*elements)) return load(value);
    const Number literal = elements->get(0);
    return Call("constant", Location::unknown()).map(type.shape, [&](const auto&) {
      return constant(literal, type.dtype);
    });
  }

  void store(const Destination& destination, const Call::Formula& formula) {
    Stage stage = *stage_of(Call("copy", Location::unknown()).map(destination.type.shape, formula));
    stage.layout = destination.type.layout;
    stage.node = destination.node;
    builder_.store(destination.buffer, make_tensor(std::move(stage)));
  }

  void store(const Destination& destination, const Tensor& tensor) {
    store(destination, [&](const std::vector<Dim>& indices) { return element(tensor, indices); });
  }

  /// Leaves the last segment open. Where it can, a node writes a destination itself.
  void lower_nodes(int subgraph, std::span<const Value> outputs,
                   const std::vector<Destination>& destinations) {
    std::vector<bool> is_direct;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Node& node = graph_.nodes[outputs[i].node];
      is_direct.push_back(node.owner == subgraph && (node.kind == Kind::op || is_control(node)) &&
                          !is_arithmetic_on_sizes(node) &&
                          type_of(graph_, outputs[i]) == destinations[i].type &&
                          buffers_.emplace(outputs[i], destinations[i].buffer).second);
    }
    for (const int id : members_[subgraph]) {
      if (graph_.nodes[id].kind == Kind::op) lower_operator(id);
      if (graph_.nodes[id].kind == Kind::if_else) lower_if(id);
      if (graph_.nodes[id].kind == Kind::loop) is_recurrence(id) ? lower_recurrence(id) : lower_loop(id);
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!is_direct[i]) store(destinations[i], tensor_of(outputs[i]));
    }
  }

  /// Puts part of a node's formula in the open segment.
  std::vector<Tensor> attached(int id, const std::vector<Tensor>& tensors) {
    const Node& node = graph_.nodes[id];
    const NodeFormula& formula = formulas_[id];
    std::unordered_map<const Stage*, Tensor> parents;
    for (size_t i = 0; i < node.parents.size(); ++i) {
      if (const std::optional<Tensor>& input = formula.inputs[i]) {
        parents.emplace(stage_of(*input), tensor_of(node.parents[i]));
      }
    }
    std::unordered_map<const Stage*, std::string> names;
    for (int output = 0; output < std::ssize(formula.results); ++output) {
      for (std::optional<Tensor> stage = formula.results[output]; stage;
           stage = copied_stage(*stage_of(*stage))) {
        names.emplace(stage_of(*stage), name_of(graph_, {id, output}));
      }
    }
    return rewrite_stages(tensors, parents, [&](Stage stage, const Tensor& original) {
      stage.name = names.try_emplace(stage_of(original), node.name + "/" + stage.name).first->second;
      stage.node = id;
      stage.updates.reset();  // A graph's values never change.
      return make_tensor(std::move(stage));
    });
  }

  void lower_operator(int id) {
    const Node& node = graph_.nodes[id];
    const NodeFormula& formula = formulas_[id];
    policy_.learn(id, formula);
    for (const auto& [tensor, symbols] : formula.sources) {
      const Destination sizes = add_temporary(node.name + "/sizes", {i64, tensor.shape()}, id);
      store(sizes, attached(id, {tensor})[0]);
      end_segment();
      builder_.add_step(BindSizes{sizes.buffer, symbols, located(location_of(node), label_of(node))});
    }
    if (!is_arithmetic_on_sizes(node)) define_outputs(id, attached(id, formula.results));
  }

  void define_outputs(int id, const std::vector<Tensor>& results) {
    const Node& node = graph_.nodes[id];
    for (int output = 0; output < std::ssize(results); ++output) {
      const Value value{id, output};
      tensors_.emplace(value, results[output]);
      if (!crossing_.contains(value) && !buffers_.contains(value)) continue;
      if (results[output]->node == id) {
        builder_.store(buffer_of(value), results[output]);
      } else {
        store({buffer_of(value), node.types[output], id}, results[output]);
      }
    }
  }

  std::vector<Destination> outputs_of(int id) {
    std::vector<Destination> outputs;
    const std::vector<TensorType>& types = graph_.nodes[id].types;
    outputs.reserve(types.size());
    for (int output = 0; output < std::ssize(types); ++output) {
      outputs.push_back({buffer_of({id, output}), types[output], id});
    }
    return outputs;
  }

  /// Ends the segment, and returns the jump's step, whose target `land` sets.
  int jump(std::optional<int> unless = std::nullopt) {
    end_segment();
    return builder_.add_step(Jump{0, unless});
  }

  void land(int jump) {
    end_segment();
    std::get<Jump>(plan().steps[jump]).target = static_cast<int>(plan().steps.size());
  }

  void lower_if(int id) {
    const Node& node = graph_.nodes[id];
    const std::vector<Destination> outputs = outputs_of(id);
    const Value condition = node.parents[0];
    if (is_arithmetic_on_sizes(graph_.nodes[condition.node])) {
      store({buffer_of(condition), type_of(graph_, condition), id}, tensor_of(condition));
    }
    const int to_second = jump(buffer_of(condition));
    builder_.enter_branch();
    lower_nodes(node.subgraphs[0], graph_.subgraphs[node.subgraphs[0]].outputs, outputs);
    const int to_end = jump();
    land(to_second);
    lower_nodes(node.subgraphs[1], graph_.subgraphs[node.subgraphs[1]].outputs, outputs);
    land(to_end);
    builder_.leave_branch();
  }

  /// Whether a loop takes a known number of iterations, each of which is only formulas.
  bool is_recurrence(int id) const {
    const Node& node = graph_.nodes[id];
    const auto always_holds = [&](Value condition) {
      if (condition.is_absent()) return true;
      const std::optional<Array>& known = graph_.nodes[condition.node].value;
      return known && known->get(0) != 0;
    };
    const auto is_formula = [&](int member) {
      const auto is_plain = [](const TensorType& type) { return type.layout.is_plain(); };
      return !is_control(graph_.nodes[member]) && formulas_[member].sources.empty() &&
             std::ranges::all_of(graph_.nodes[member].types, is_plain);
    };
    return node.stacked > 0 && resized_axes(node).empty() && !policy_.separation() &&
           always_holds(node.parents[1]) && always_holds(graph_.subgraphs[node.subgraphs[0]].outputs[0]) &&
           std::ranges::all_of(members_[node.subgraphs[0]], is_formula) &&
           !proves_at_most(node.types.back().shape[0], 0);
  }

  void lower_recurrence(int id) {
    const Node& node = graph_.nodes[id];
    const Subgraph& body = graph_.subgraphs[node.subgraphs[0]];
    Call call(node.name, location_of(node));
    call.set_node(id);
    std::vector<Expr> carried_reads;
    for (const int parameter : body.parameters) {
      const TensorType& type = graph_.nodes[parameter].types[0];
      const Tensor tensor = carried(call, type.dtype, type.shape);
      tensors_.emplace(Value{parameter}, tensor);
      carried_reads.push_back(whole_read(tensor));
    }
    lower_nodes(node.subgraphs[0], {}, {});
    Recurrence recurrence{
        {new_index("t", node.types.back().shape[0])}, /*is_reversed=*/false, carried_reads[0]};
    for (size_t i = 1; i < body.outputs.size(); ++i) {
      const bool is_state = i < carried_reads.size();
      (is_state ? recurrence.next : recurrence.emitted).push_back(whole_read(tensor_of(body.outputs[i])));
      if (!is_state) continue;
      recurrence.first.push_back(whole_read(tensor_of(node.parents[i + 1])));
      recurrence.current.push_back(carried_reads[i]);
    }
    define_outputs(id, results_of(call, std::move(recurrence), {}));
  }

  /// Gives the sizes that a loop changes their values in `carried`.
  void bind_resized(int id, std::span<const Value> carried) {
    const Node& node = graph_.nodes[id];
    Contents values;
    std::vector<std::string> symbols;
    for (const auto& [i, axis, symbol] : resized_axes(node)) {
      values.elements.emplace_back(type_of(graph_, carried[i]).shape[axis]);
      symbols.push_back(symbol);
    }
    if (symbols.empty()) return;
    const Destination sizes = add_temporary(node.name + "/sizes", {i64, {symbols.size()}}, id);
    store(sizes, values.as_tensor(i64, sizes.type.shape));
    end_segment();
    builder_.add_step(BindSizes{sizes.buffer, symbols, located(location_of(node), label_of(node))});
  }

  /// A next value whose sizes differ from the present ones has to outlast their change, so it has room for
  /// both.
  Destination room_for_next(int id, size_t i, const TensorType& present) {
    const Node& node = graph_.nodes[id];
    const std::string name = formatted("{}/next{}", node.name, i);
    const TensorType& next = type_of(graph_, graph_.subgraphs[node.subgraphs[0]].outputs[i + 1]);
    if (next.shape == present.shape) return add_temporary(name, present, id);
    return {builder_.add_buffer(
                {name, next.dtype, {max(next.shape.element_count(), present.shape.element_count())}}),
            next, id};
  }

  /// The body writes the next values beside the present ones, which it may still be reading, and then they
  /// are copied back. Of a value that it appends to, it writes and copies only the new piece.
  void lower_loop(int id) {
    const Node& node = graph_.nodes[id];
    const Subgraph& body = graph_.subgraphs[node.subgraphs[0]];
    std::vector<Destination> state = outputs_of(id);
    const std::vector<Destination> stacks(state.end() - node.stacked, state.end());
    state.resize(state.size() - stacks.size());
    const std::vector<Destination> results = state;
    const Values left = values_left_by(graph_, node.subgraphs[0]);
    const auto is_appended_to = [&](size_t i) { return left[i + 1] != body.outputs[i + 1]; };
    std::vector<Destination> next;
    bind_resized(id, std::span(node.parents).subspan(2));
    for (size_t i = 0; i < state.size(); ++i) {
      // A model's output would lose its elements each time that it grew.
      if (is_appended_to(i) && std::cmp_less(state[i].buffer, plan().parameters.size())) {
        state[i] = add_temporary(formatted("{}/so_far{}", node.name, i), state[i].type, id);
      }
      store(state[i], tensor_of(node.parents[i + 2]));
      next.push_back(is_appended_to(i) ? add_temporary(formatted("{}/piece{}", node.name, i),
                                                       type_of(graph_, left[i + 1]), id)
                                       : room_for_next(id, i, state[i].type));
    }
    for (const Destination& stack : stacks) {
      store(stack, [&](const auto&) { return constant(0, stack.type.dtype); });
      const Shape row = std::vector(stack.type.shape.begin() + 1, stack.type.shape.end());
      next.push_back(
          add_temporary(formatted("{}/next{}", node.name, next.size()), {stack.type.dtype, row}, id));
    }
    state.insert(state.begin(), add_temporary(node.name + "/turn", {i64}, id));
    for (size_t i = 0; i < state.size(); ++i) buffers_[{body.parameters[i]}] = state[i].buffer;
    const Destination goes_on = add_temporary(node.name + "/goes_on", {boolean}, id);
    const auto decide = [&](Value condition, const Destination& counter, const Expr& iteration) {
      const Expr holds = condition.is_absent() ? constant(1, boolean) : only_element(tensor_of(condition));
      const Expr most =
          node.parents[0].is_absent() ? constant(INT64_MAX, i64) : only_element(tensor_of(node.parents[0]));
      store(goes_on, [&](const auto&) { return holds && iteration < most; });
      store(counter, [&](const auto&) { return iteration; });
    };
    decide(node.parents[1], state[0], constant(0, i64));

    const int top = jump(goes_on.buffer);
    builder_.enter_branch();
    lower_nodes(node.subgraphs[0], std::span(left).subspan(1), next);
    next.insert(next.begin(), add_temporary(node.name + "/next_turn", {i64}, id));
    decide(body.outputs[0], next[0], only_element(builder_.load(state[0].buffer, {i64})) + 1);
    end_segment();
    for (size_t i = 0; i < stacks.size(); ++i) {
      builder_.add_row_store(next[state.size() + i].buffer, state[0].buffer, stacks[i].buffer, id);
    }
    bind_resized(id, std::span(body.outputs).subspan(1));
    for (size_t i = 0; i < state.size(); ++i) {
      if (i > 0 && is_appended_to(i - 1)) {
        builder_.add_end_store(next[i].buffer, state[i].buffer, id);
      } else {
        store(state[i], builder_.load(next[i].buffer, state[i].type));
      }
    }
    const int back = jump();
    std::get<Jump>(plan().steps[back]).target = top;
    land(top);
    builder_.leave_branch();
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i].buffer != state[i + 1].buffer) {
        store(results[i], builder_.load(state[i + 1].buffer, results[i].type));
      }
    }
    end_segment();
  }

  void end_segment() {
    builder_.end_segment();
    tensors_.clear();
  }

  const Graph& graph_;
  FusionPolicy& policy_;
  PlanBuilder builder_;
  std::vector<std::vector<int>> members_;
  std::vector<NodeFormula> formulas_;
  std::set<Value> crossing_;
  std::map<Value, int> buffers_;
  std::map<int, int> first_axes_;    // By input: the axis along which it grows.
  std::map<Value, Tensor> tensors_;  // Those of the open segment.
};

}  // namespace

LoweredGraph lower_graph(const Graph& graph, FusionPolicy& policy, const Precompute& precompute,
                         const std::vector<Feedback>& feedback, bool is_for_gpu) {
  return Lowering(graph, policy, precompute, is_for_gpu).run(feedback);
}

}  // namespace opsmith::detail
