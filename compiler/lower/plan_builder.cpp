// Ending a segment runs the pipeline on its formulas. Each kernel that comes out is then one of three things:
//
//   precomputed   it reads only constants, as the packing of weights does, so its outputs are constants too
//   reused        an earlier launch has done the same work on the same buffers
//   launched      it gets a step in the plan, and its temporaries get buffers

#include "opsmith/compiler/lower/plan_builder.h"

#include <algorithm>
#include <utility>

#include "opsmith/codegen/cache/kernel_key.h"
#include "opsmith/codegen/halide/plan_loops.h"
#include "opsmith/compiler/lower/families.h"
#include "opsmith/schedules/fusion/assertions.h"
#include "opsmith/schedules/fusion/in_place.h"
#include "opsmith/schedules/pipeline.h"

namespace opsmith::detail {
namespace {

constexpr size_t most_candidates = 8;  // For reuse, among the launches that read the same buffers.

/// The float operations of the formulas as they are written. A math function counts as one.
Dim operations_of(const Group& group) {
  if (group.step_loop) {
    Dim step;
    for (const Group& part : group.step_loop->step) step = step + operations_of(part);
    return has_index(step) ? 0 : step * count_of(group.parallel_axes) * count_of(group.reduction_axes);
  }
  const auto count = [](const std::vector<Expr>& values) {
    return std::ranges::count_if(
        post_order(values), [](const Expr& node) { return node->op >= Op::add && is_float(node.dtype()); });
  };
  std::vector<Expr> reduced = values_of(group.inner_writes);
  for (const Reduction& reduction : group.reductions) reduced.push_back(reduction.value);
  const Dim points = product_of(extents_of(group.reduction_axes));
  const Dim in_reduction = has_index(points) ? 0 : points * (count(reduced) + std::ssize(group.reductions));
  return product_of(extents_of(group.parallel_axes)) * (in_reduction + count(values_of(group.outer_writes)));
}

/// Whether the group's inputs alone decide all of its outputs' elements.
bool is_self_contained(const Group& group) {
  std::vector<Dim> dims = extents_of(group.parallel_axes);
  std::ranges::copy(extents_of(group.reduction_axes), std::back_inserter(dims));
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
    if (const auto* bind = std::get_if<BindSizes>(&step)) read.insert(bind->buffer);
    if (const auto* jump = std::get_if<Jump>(&step)) read.insert(jump->unless.value_or(-1));
  }
  std::vector<Array> kept;
  std::map<std::pair<const void*, size_t>, int> renumbered;  // Several may share their elements.
  auto position = static_cast<int>(lowered.plan.parameters.size());
  for (Buffer& buffer : lowered.plan.buffers) {
    const std::optional<int> constant = std::exchange(buffer.constant, std::nullopt);
    if (!read.contains(position++) || !constant) continue;
    const Array& elements = lowered.constants[*constant];
    const auto [entry, is_new] =
        renumbered.try_emplace({elements.bytes(), elements.byte_size()}, kept.size());
    if (is_new) kept.push_back(elements);
    buffer.constant = entry->second;
  }
  lowered.constants = std::move(kept);
}

}  // namespace

int PlanBuilder::add_buffer(Buffer buffer) {
  plan().buffers.push_back(std::move(buffer));
  return static_cast<int>(plan().parameters.size() + plan().buffers.size()) - 1;
}

int PlanBuilder::add_constant(Buffer buffer, const Array& elements) {
  const auto [found, is_new] = constants_.try_emplace(elements.bytes(), lowered_.constants.size());
  const bool is_shared = !is_new && to_string(lowered_.constants[found->second]) == to_string(elements);
  buffer.constant = is_shared ? found->second : lowered_.constants.size();
  if (!is_shared) lowered_.constants.push_back(elements);
  return add_buffer(std::move(buffer));
}

Tensor PlanBuilder::load(int buffer, const TensorType& type) {
  const auto [loaded, is_new] = loaded_.try_emplace(buffer, inputs_.size());
  if (is_new) {
    inputs_.push_back(placeholder_for(type, plan().array_at(buffer).name, Location::unknown()));
    positions_.push_back(buffer);
  }
  return inputs_[loaded->second];
}

void PlanBuilder::add_checks(const std::vector<SizeCheck>& checks) {
  const auto awaits_data = [&](const Dim& size) {
    return std::ranges::any_of(size.symbols(),
                               [&](const auto& name) { return bound_symbols_.contains(name); });
  };
  for (const SizeCheck& check : checks) {
    if (depth_ > 0 || awaits_data(check.got) || awaits_data(check.expected)) {
      plan().steps.emplace_back(check);
    } else {
      plan().checks.push_back(check);
    }
  }
}

int PlanBuilder::add_step(PlanStep step) {
  if (const auto* bind = std::get_if<BindSizes>(&step)) {
    bound_symbols_.insert(bind->symbols.begin(), bind->symbols.end());
  }
  plan().steps.push_back(std::move(step));
  return static_cast<int>(plan().steps.size()) - 1;
}

void PlanBuilder::add_row_store(int row, int iteration, int stack, int node) {
  add_copy({.name = "opsmith.store_row", .sizes = {bytes_in(row)}, .tasks = 1}, {row, iteration, stack},
           node);
}

void PlanBuilder::add_end_store(int piece, int whole, int node) {
  add_copy({.name = "opsmith.store_end", .sizes = {bytes_in(piece), bytes_in(whole)}, .tasks = 1},
           {piece, whole}, node);
}

Dim PlanBuilder::bytes_in(int buffer) {
  const Buffer array = plan().array_at(buffer);
  return array.shape.element_count() * size_of(array.dtype);
}

void PlanBuilder::add_copy(RoutineCall routine, const std::vector<int>& buffers, int node) {
  Positions positions;
  for (const int position : buffers) {
    const Buffer array = plan().array_at(position);
    routine.buffers.push_back(new_buffer(array.name, array.dtype, array.shape.element_count()));
    positions[stage_of(routine.buffers.back())] = position;
  }
  add_launch({{{.routine = routine, .pattern = Pattern::routine, .nodes = {node}}}}, positions);
}

LoweredGraph PlanBuilder::finish() {
  end_segment();
  release_unused_constants(lowered_);
  find_families(lowered_.launches);
  return std::move(lowered_);
}

void PlanBuilder::end_segment() {
  std::vector<Tensor> results;
  for (const auto& [tensor, buffer] : results_) {
    results.push_back(tensor);
    positions_.push_back(buffer);
  }
  PipelineOptions options{.is_for_gpu = is_for_gpu_, .separation = policy_.separation()};
  for (size_t i = 0; precompute_ && i < inputs_.size(); ++i) {
    options.constant_inputs.push_back(plan().array_at(positions_[i]).constant.has_value());
  }
  const std::vector<std::optional<int>> updates = updated_inputs(inputs_, results);
  for (size_t i = 0; i < results.size(); ++i) {
    if (const std::optional<int>& input = updates[i];
        input && inputs_[*input].shape() != results[i].shape()) {
      options.kv_caches.push_back({static_cast<size_t>(*input), inputs_.size() + i});
    }
  }
  Program program = run_pipeline(inputs_, results, options);
  Positions positions;
  for (size_t i = 0; i < positions_.size(); ++i) positions[stage_of(program.arguments[i])] = positions_[i];
  add_checks(program.checks);
  PlanLoops loops;
  for (FusedKernel& kernel : program.kernels) {
    const Group& first = kernel.groups[0];
    const bool has_to_run = kernel.tile_fusion || kernel.shares_outputs || first.step_loop;
    if (!has_to_run && (try_to_precompute(first, positions) || try_to_reuse(first, positions))) continue;
    add_launch(std::move(kernel), positions);
    loops.after(lowered_.launches.back().kernel, plan(), positions);
  }

  inputs_.clear();
  loaded_.clear();
  results_.clear();
  positions_.clear();
  launches_by_inputs_.clear();
}

bool PlanBuilder::try_to_precompute(const Group& group, Positions& positions) {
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
  if (!group.packs_weights && !proves_at_most(bytes_gained, most_bytes_gained(group.values()))) return false;
  const std::vector<Array> arrays = precompute_(group, inputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    positions[stage_of(outputs[i])] =
        add_buffer({outputs[i].name(), outputs[i].dtype(), outputs[i].shape(), lowered_.constants.size()});
    lowered_.constants.push_back(arrays[i]);
  }
  return true;
}

bool PlanBuilder::try_to_reuse(const Group& group, Positions& positions) {
  const auto is_written_once = [](const Tensor& buffer) {
    return buffer->as<Scatter>() == nullptr && buffer->as<Join>() == nullptr && !buffer->updates;
  };
  const std::vector<Tensor> outputs = group.outputs();
  if (policy_.separation() || group.routine) return false;
  for (const Tensor& output : outputs) {
    if (!is_written_once(output) || positions.contains(stage_of(output))) return false;
  }
  std::vector<int> inputs;
  for (const Tensor& input : group.inputs()) {
    if (!is_written_once(input) || !positions.contains(stage_of(input))) return false;
    inputs.push_back(positions[stage_of(input)]);
  }

  std::vector<size_t>& candidates = launches_by_inputs_[inputs];
  const KernelKey key = candidates.empty() ? KernelKey() : key_of({{group}}, {}, Target::host);
  for (const size_t candidate : candidates) {
    const PendingLaunch& earlier = lowered_.launches[candidate];
    const KernelKey other = key_of(earlier.kernel, {}, Target::host);
    if (other.identity != key.identity) continue;
    Positions theirs;
    bool is_alike = true;
    for (size_t i = 0; i < key.buffers.size(); ++i) {
      const Tensor& own = key.buffers[i];
      const auto position = earlier.positions.find(stage_of(other.buffers[i]));
      if (position == earlier.positions.end()) continue;  // A reduction's total.
      theirs[stage_of(own)] = position->second;
      is_alike &= positions.contains(stage_of(own))
                      ? positions[stage_of(own)] == position->second
                      : own.shape() == other.buffers[i].shape() &&
                            own->failure.has_value() == other.buffers[i]->failure.has_value();
    }
    if (!is_alike) continue;
    positions.merge(theirs);
    return true;
  }
  if (candidates.size() < most_candidates) candidates.push_back(lowered_.launches.size());
  return false;
}

void PlanBuilder::add_launch(FusedKernel kernel, Positions& positions) {
  const std::vector<Group>& groups = kernel.groups;
  PendingLaunch pending{plan().steps.size()};
  const auto position_of = [&](const Tensor& buffer) {
    const auto [found, is_new] = positions.try_emplace(stage_of(buffer));
    if (is_new) found->second = add_buffer({buffer.name(), buffer.dtype(), buffer.shape()});
    return pending.positions[stage_of(buffer)] = found->second;
  };
  Launch launch{.name = formatted("k{}", lowered_.launches.size())};
  std::set<int> nodes;
  // What a tile-fused kernel keeps to itself is no argument, though its groups may need it when they run one
  // by one.
  const std::optional<TileFusion>& tile_fusion = kernel.tile_fusion;
  const auto add_argument = [&](std::vector<int>& arguments, const Tensor& buffer) {
    const bool is_own =
        tile_fusion && std::ranges::count(tile_fusion->scratch, stage_of(buffer), stage_of) > 0;
    if (!is_own && std::ranges::count(arguments, position_of(buffer)) == 0) {
      arguments.push_back(position_of(buffer));
    }
  };
  for (const Group& part : tile_fusion ? tile_fusion->all_parts() : groups) {
    for (const Tensor& buffer : part.inputs()) {
      if (!pending.positions.contains(stage_of(buffer))) add_argument(launch.inputs, buffer);
    }
    for (const Tensor& buffer : part.outputs()) add_argument(launch.outputs, buffer);
  }
  if (tile_fusion && tile_fusion->is_for_slow_bytes) {
    for (const Tensor& buffer : groups[0].inputs()) add_argument(launch.inputs, buffer);
  }
  if (tile_fusion && tile_fusion->otherwise) {
    for (const Group& group : tile_fusion->otherwise->sequel) {
      std::ranges::for_each(group.inputs(), position_of);
      std::ranges::for_each(group.outputs(), position_of);
    }
  }
  for (const Group& group : groups) {
    std::ranges::for_each(group.inputs(), position_of);
    std::ranges::for_each(group.outputs(), position_of);
    nodes.insert(group.nodes.begin(), group.nodes.end());
    launch.operations = launch.operations + operations_of(group);
  }
  if (const std::optional<Tensor> assertion = assertion_of(groups[0])) {
    launch.assertion = {position_of(*assertion), (*assertion)->failure.value_or("")};
  }
  pending.nodes.assign(nodes.begin(), nodes.end());
  for (const int id : nodes) {
    const Node& node = graph_.nodes[id];
    if (launch.nodes.empty()) launch.source = source_of(node);
    if (launch.nodes.size() < 4) {
      launch.name += "_" + (launch.nodes.size() < 3 ? as_identifier(operator_name(node)) : "etc");
    }
    launch.nodes.push_back(node.name);
  }
  plan().steps.emplace_back(std::move(launch));
  pending.kernel = std::move(kernel);
  lowered_.launches.push_back(std::move(pending));
}

}  // namespace opsmith::detail
