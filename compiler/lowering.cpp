// A *segment* is a run of a subgraph's nodes with no control flow among them. Within one, values are stages.
// Between two, they are buffers of the plan.

#include "opsmith/compiler/lowering.h"

#include <algorithm>
#include <utility>

#include "opsmith/dsl/call.h"
#include "opsmith/schedules/ordering.h"
#include "opsmith/schedules/program.h"
#include "opsmith/schedules/rewrites.h"
#include "opsmith/schedules/sequences.h"

namespace opsmith::detail {
namespace {

using Kind = Node::Kind;
using Positions = std::unordered_map<const Stage*, int>;

constexpr int64_t small_constant_bytes = 1 << 16;

bool is_control(const Node& node) { return !node.subgraphs.empty(); }

/// The values that are read outside their own segment.
std::set<Value> values_that_cross(const Graph& graph) {
  std::vector<std::pair<int, int>> segments;
  std::vector<int> controls(graph.subgraphs.size());
  std::set<Value> crossing;
  for (const Node& node : graph.nodes) {
    segments.emplace_back(node.owner, controls[node.owner]);
    for (const Value& parent : node.parents) {
      if (!parent.is_absent() && segments[parent.node] != segments.back()) crossing.insert(parent);
    }
    if (!is_control(node)) continue;
    crossing.insert(node.parents[0]);  // A jump reads a condition, and a loop's last segment the most turns.
    ++controls[node.owner];
  }
  for (int id = 0; id < std::ssize(graph.subgraphs); ++id) {
    for (const Value& output : graph.subgraphs[id].outputs) {
      if (segments[output.node] != std::pair(id, controls[id])) crossing.insert(output);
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

/// Whether the group's inputs alone decide all of its outputs' elements.
bool is_self_contained(const Group& group) {
  std::vector<Dim> dims = extents_of(group.rows);
  std::ranges::copy(extents_of(group.sweep), std::back_inserter(dims));
  for (const Expr& node : post_order(group.values())) dims.push_back(node->size);
  const auto is_whole = [](const Tensor& output) {
    return output->as<Scatter>() == nullptr && output->as<Join>() == nullptr && !output->failure;
  };
  return !group.routine && std::ranges::all_of(group.outputs(), is_whole) &&
         std::ranges::all_of(dims, [](const Dim& dim) { return dim.symbols().empty(); });
}

/// Lets go of the weights that only precomputing read.
void release_unused_constants(LoweredGraph& lowered) {
  std::set<int> read;
  for (const PlanStep& step : lowered.plan.steps) {
    if (const auto* launch = std::get_if<Launch>(&step)) {
      read.insert(launch->inputs.begin(), launch->inputs.end());
    }
    if (const auto* jump = std::get_if<Jump>(&step)) read.insert(jump->unless.value_or(-1));
  }
  std::vector<Array> kept;
  std::map<int, int> renumbered;
  auto position = static_cast<int>(lowered.plan.parameters.size());
  for (Buffer& buffer : lowered.plan.buffers) {
    const std::optional<int> constant = std::exchange(buffer.constant, std::nullopt);
    if (!read.contains(position++) || !constant) continue;
    if (renumbered.try_emplace(*constant, kept.size()).second) kept.push_back(lowered.constants[*constant]);
    buffer.constant = renumbered[*constant];
  }
  lowered.constants = std::move(kept);
}

class Lowering {
 public:
  Lowering(const Graph& graph, FusionPolicy& policy, const Precompute& precompute)
      : graph_(graph),
        policy_(policy),
        precompute_(precompute),
        members_(members_of(graph)),
        crossing_(values_that_cross(graph)) {}

  LoweredGraph run() {
    const Subgraph& entry = graph_.subgraphs[0];
    plan().name = entry.name;
    for (const int id : entry.parameters) {
      const Node& input = graph_.nodes[id];
      buffers_[{id}] = static_cast<int>(plan().parameters.size());
      plan().parameters.push_back(parameter_for(input.name, input.types[0], /*is_output=*/false));
      add_checks(placeholder_for(input.types[0], input.name, location_of(input), input.range)->checks);
    }
    std::vector<Destination> outputs;
    for (size_t i = 0; i < entry.outputs.size(); ++i) {
      outputs.push_back({static_cast<int>(plan().parameters.size()), type_of(graph_, entry.outputs[i]),
                         entry.outputs[i].node});
      plan().parameters.push_back(
          parameter_for(graph_.output_names[i], outputs.back().type, /*is_output=*/true));
    }
    lower_nodes(0, entry.outputs, outputs);
    end_segment();
    release_unused_constants(lowered_);
    return std::move(lowered_);
  }

 private:
  struct Destination {
    int buffer;
    TensorType type;
    int node;  // The one that a copy into it is put down to.
  };

  Plan& plan() { return lowered_.plan; }
  int next_step() { return static_cast<int>(plan().steps.size()); }

  int add_buffer(Buffer buffer) {
    plan().buffers.push_back(std::move(buffer));
    return static_cast<int>(plan().parameters.size() + plan().buffers.size()) - 1;
  }

  Destination add_temporary(const std::string& name, const TensorType& type, int node) {
    return {add_buffer({name, type.dtype, stored_shape(type)}), type, node};
  }

  int buffer_of(Value value) {
    if (const auto known = buffers_.find(value); known != buffers_.end()) return known->second;
    const int buffer = add_temporary(name_of(graph_, value), type_of(graph_, value), value.node).buffer;
    if (const std::optional<Array>& elements = graph_.nodes[value.node].value) {
      const auto [constant, is_new] = constants_.try_emplace(elements->bytes(), lowered_.constants.size());
      if (is_new) lowered_.constants.push_back(*elements);
      plan().buffers.back().constant = constant->second;
    }
    return buffers_[value] = buffer;
  }

  Tensor load(int buffer, const TensorType& type) {
    const auto [loaded, is_new] = loaded_.try_emplace(buffer, inputs_.size());
    if (is_new) {
      inputs_.push_back(placeholder_for(type, plan().array_at(buffer).name, Location::unknown()));
      positions_.push_back(buffer);
    }
    return inputs_[loaded->second];
  }

  /// A weight of one element becomes part of the code.
  Tensor tensor_of(Value value) {
    if (const auto known = tensors_.find(value); known != tensors_.end()) return known->second;
    const std::optional<Array>& elements = graph_.nodes[value.node].value;
    const TensorType& type = type_of(graph_, value);
    if (!elements || elements->size() != 1) return load(buffer_of(value), type);
    const Number literal = elements->get(0);
    return Call("constant", Location::unknown()).map(type.shape, [&](const auto&) {
      return constant(literal, type.dtype);
    });
  }

  void store(const Destination& destination, const Call::Formula& formula) {
    Stage stage = *stage_of(Call("copy", Location::unknown()).map(destination.type.shape, formula));
    stage.layout = destination.type.layout;
    stage.node = destination.node;
    results_.emplace_back(make_tensor(std::move(stage)), destination.buffer);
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
                          type_of(graph_, outputs[i]) == destinations[i].type &&
                          buffers_.emplace(outputs[i], destinations[i].buffer).second);
    }
    for (const int id : members_[subgraph]) {
      if (graph_.nodes[id].kind == Kind::op) lower_operator(id);
      if (graph_.nodes[id].kind == Kind::if_else) lower_if(id);
      if (graph_.nodes[id].kind == Kind::loop) lower_loop(id);
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!is_direct[i]) store(destinations[i], tensor_of(outputs[i]));
    }
  }

  void lower_operator(int id) {
    const Node& node = graph_.nodes[id];
    const NodeFormula formula = formula_of(graph_, node);
    policy_.learn(id, formula);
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
    const std::vector<Tensor> results =
        rewrite_stages(formula.results, parents, [&](Stage stage, const Tensor& original) {
          stage.name = names.try_emplace(stage_of(original), node.name + "/" + stage.name).first->second;
          stage.node = id;
          stage.updates.reset();  // A graph's values never change.
          return make_tensor(std::move(stage));
        });
    for (int output = 0; output < std::ssize(results); ++output) {
      const Value value{id, output};
      tensors_.emplace(value, results[output]);
      if (!crossing_.contains(value) && !buffers_.contains(value)) continue;
      if (results[output]->node == id) {
        results_.emplace_back(results[output], buffer_of(value));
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
    plan().steps.emplace_back(Jump{0, unless});
    return next_step() - 1;
  }

  void land(int jump) {
    end_segment();
    std::get<Jump>(plan().steps[jump]).target = next_step();
  }

  void lower_if(int id) {
    const Node& node = graph_.nodes[id];
    const std::vector<Destination> outputs = outputs_of(id);
    const int to_second = jump(buffer_of(node.parents[0]));
    ++depth_;
    lower_nodes(node.subgraphs[0], graph_.subgraphs[node.subgraphs[0]].outputs, outputs);
    const int to_end = jump();
    land(to_second);
    lower_nodes(node.subgraphs[1], graph_.subgraphs[node.subgraphs[1]].outputs, outputs);
    land(to_end);
    --depth_;
  }

  /// The body writes the next values beside the present ones, which it may still be reading, and then they
  /// are copied back.
  void lower_loop(int id) {
    const Node& node = graph_.nodes[id];
    const Subgraph& body = graph_.subgraphs[node.subgraphs[0]];
    std::vector<Destination> state = outputs_of(id);
    std::vector<Destination> next;
    for (size_t i = 0; i < state.size(); ++i) {
      store(state[i], tensor_of(node.parents[i + 2]));
      next.push_back(add_temporary(formatted("{}/next{}", node.name, i), state[i].type, id));
    }
    state.insert(state.begin(), add_temporary(node.name + "/turn", {i64}, id));
    for (size_t i = 0; i < state.size(); ++i) buffers_[{body.parameters[i]}] = state[i].buffer;
    const Destination goes_on = add_temporary(node.name + "/goes_on", {boolean}, id);
    const auto decide = [&](Value condition, const Destination& counter, const Expr& turn) {
      const Expr holds = condition.is_absent() ? constant(1, boolean) : only_element(tensor_of(condition));
      const Expr most =
          node.parents[0].is_absent() ? constant(INT64_MAX, i64) : only_element(tensor_of(node.parents[0]));
      store(goes_on, [&](const auto&) { return holds && turn < most; });
      store(counter, [&](const auto&) { return turn; });
    };
    decide(node.parents[1], state[0], constant(0, i64));

    const int top = jump(goes_on.buffer);
    ++depth_;
    lower_nodes(node.subgraphs[0], std::span(body.outputs).subspan(1), next);
    next.insert(next.begin(), add_temporary(node.name + "/next_turn", {i64}, id));
    decide(body.outputs[0], next[0], only_element(load(state[0].buffer, {i64})) + 1);
    end_segment();
    for (size_t i = 0; i < state.size(); ++i) store(state[i], load(next[i].buffer, next[i].type));
    const int back = jump();
    std::get<Jump>(plan().steps[back]).target = top;
    land(top);
    --depth_;
  }

  /// Those of a branch or a loop count only when it runs.
  void add_checks(const std::vector<SizeCheck>& checks) {
    for (const SizeCheck& check : checks) {
      if (depth_ == 0) {
        plan().checks.push_back(check);
      } else {
        plan().steps.emplace_back(check);
      }
    }
  }

  void end_segment() {
    std::vector<Tensor> results;
    for (const auto& [tensor, buffer] : results_) {
      results.push_back(tensor);
      positions_.push_back(buffer);
    }
    FusedProgram program =
        fuse_program(inputs_, results, {.fusion = {policy_.separation(), /*finds_sequences=*/true}});
    Positions positions;
    for (size_t i = 0; i < positions_.size(); ++i) positions[stage_of(program.arguments[i])] = positions_[i];
    for (Group& group : program.groups) {
      group = simplify_axes(std::move(group));
      check_sweep(group, program.checks);
    }
    add_checks(program.checks);
    for (std::vector<Group>& groups : gather_sequences(std::move(program.groups))) {
      if (groups.size() > 1 || !try_to_precompute(groups[0], positions)) {
        add_launch(std::move(groups), positions);
      }
    }
    tensors_.clear();
    inputs_.clear();
    loaded_.clear();
    results_.clear();
    positions_.clear();
  }

  bool try_to_precompute(const Group& group, Positions& positions) {
    if (!precompute_ || !is_self_contained(group)) return false;
    std::vector<Array> inputs;
    Dim bytes_gained;
    for (const Tensor& input : group.inputs()) {
      const auto position = positions.find(stage_of(input));
      const std::optional<int> constant =
          position != positions.end() ? plan().array_at(position->second).constant : std::nullopt;
      if (!constant) return false;
      bytes_gained = bytes_gained - inputs.emplace_back(lowered_.constants[*constant]).byte_size();
    }
    const std::vector<Tensor> outputs = group.outputs();
    for (const Tensor& output : outputs) {
      if (positions.contains(stage_of(output))) return false;
      bytes_gained = bytes_gained + (output.shape().element_count() * size_of(output.dtype()));
    }
    if (!proves_at_most(bytes_gained, small_constant_bytes)) return false;
    const std::vector<Array> arrays = precompute_(group, inputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      positions[stage_of(outputs[i])] =
          add_buffer({outputs[i].name(), outputs[i].dtype(), outputs[i].shape(), lowered_.constants.size()});
      lowered_.constants.push_back(arrays[i]);
    }
    return true;
  }

  void add_launch(std::vector<Group> groups, Positions& positions) {
    PendingLaunch pending{plan().steps.size()};
    const auto position_of = [&](const Tensor& buffer) {
      const auto [found, is_new] = positions.try_emplace(stage_of(buffer));
      if (is_new) found->second = add_buffer({buffer.name(), buffer.dtype(), buffer.shape()});
      return pending.positions[stage_of(buffer)] = found->second;
    };
    Launch launch{.name = formatted("k{}", lowered_.launches.size())};
    std::set<int> nodes;
    for (const Group& group : groups) {
      for (const Tensor& buffer : group.inputs()) {
        if (!pending.positions.contains(stage_of(buffer))) launch.inputs.push_back(position_of(buffer));
      }
      for (const Tensor& buffer : group.outputs()) {
        if (std::ranges::count(launch.outputs, position_of(buffer)) == 0) {
          launch.outputs.push_back(position_of(buffer));
        }
      }
      nodes.insert(group.nodes.begin(), group.nodes.end());
    }
    // What a sequence keeps to itself is the first thing that it writes.
    if (groups[0].sequence && !groups[0].sequence->scratch.empty()) {
      launch.outputs.erase(launch.outputs.begin());
    }
    if (const std::optional<Tensor> verdict = verdict_of(groups[0])) {
      launch.verdict = {position_of(*verdict), (*verdict)->failure.value_or("")};
    }
    pending.nodes.assign(nodes.begin(), nodes.end());
    for (const int id : nodes) {
      const Node& node = graph_.nodes[id];
      if (launch.nodes.empty()) launch.source = to_string(location_of(node));
      if (launch.nodes.size() < 4) {
        launch.name += "_" + (launch.nodes.size() < 3 ? as_identifier(operator_name(node)) : "etc");
      }
      launch.nodes.push_back(node.name);
    }
    plan().steps.emplace_back(std::move(launch));
    pending.groups = std::move(groups);
    lowered_.launches.push_back(std::move(pending));
  }

  const Graph& graph_;
  FusionPolicy& policy_;
  const Precompute& precompute_;
  std::vector<std::vector<int>> members_;
  std::set<Value> crossing_;
  LoweredGraph lowered_;
  std::map<Value, int> buffers_;
  std::map<const void*, int> constants_;  // By their elements, which the copies of a function's weight share.
  int depth_ = 0;                         // Of branches and loops.

  // The open segment.
  std::map<Value, Tensor> tensors_;
  std::vector<Tensor> inputs_;
  std::map<int, size_t> loaded_;  // Each input's place among those, by its buffer.
  std::vector<int> positions_;    // The inputs' buffers.
  std::vector<std::pair<Tensor, int>> results_;
};

}  // namespace

LoweredGraph lower_graph(const Graph& graph, FusionPolicy& policy, const Precompute& precompute) {
  return Lowering(graph, policy, precompute).run();
}

}  // namespace opsmith::detail
