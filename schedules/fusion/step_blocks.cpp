#include "opsmith/schedules/fusion/step_blocks.h"

#include <algorithm>
#include <bit>
#include <ranges>
#include <unordered_set>

#include "opsmith/schedules/analysis/contractions.h"
#include "opsmith/schedules/analysis/cost.h"

namespace opsmith::detail {
namespace {

constexpr double state_bytes_per_block = l1_bytes / 2.0;  // The rest is for what a step makes of it.
constexpr double wanted_blocks = 8;
constexpr double wanted_gpu_blocks = 128;   // About one for each multiprocessor.
constexpr int64_t fewest_block_lanes = 32;  // So that a step has several chains, and takes whole cache lines.
constexpr int64_t fewest_matmul_rows = 4;  // With fewer, each weight's load takes longer than its multiplies.
constexpr int64_t longest_moved_row = 32;  // A longer last axis keeps the lanes, though it is reduced.
constexpr double launches_per_step = 5;    // A matmul, a few maps, and the counter.

struct StepWork {
  double cost = 0;
  double weight_bytes = 0;  // What its reductions read from outside.
  bool has_matmul = false;
  bool has_routine = false;
};

StepWork work_of_step(const Tensor& recurrence, const Steps& steps) {
  StepWork work;
  std::vector<Tensor> pending = {recurrence};
  std::unordered_set<const Stage*> seen;
  while (!pending.empty()) {
    const Tensor stage = pending.back();
    pending.pop_back();
    for (const Expr& read : reads_of(stage)) {
      const Tensor& source = tensor_of(read);
      if (!seen.insert(stage_of(source)).second) continue;
      if (steps.is_in_a_step(source)) {
        pending.push_back(source);
      } else if (stage->reduction() != nullptr) {
        work.weight_bytes += estimate(source.shape().element_count()) * size_of(source.dtype());
      }
    }
    if (stage.is(recurrence)) continue;
    work.cost += vector_cost(estimate_count(stage->indices) * estimate_count(stage->inner_axes()) *
                             cost_of(stage->formulas()));
    work.has_matmul |= is_contraction(*stage_of(stage));
    work.has_routine |= stage->is_routine();
  }
  work.cost += work.weight_bytes * byte_cost(work.weight_bytes);
  return work;
}

/// A whole number of vectors, and if it can be, a divisor.
int64_t size_along_lanes(const Dim& extent, double points) {
  auto size =
      std::max(static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(points))), fewest_block_lanes);
  if (proves_at_most(extent, size)) return extent.constant().value_or(size);
  while (size > 2 * fewest_block_lanes && !proves_multiple(extent, size)) size /= 2;
  return proves_multiple(extent, size) || !proves_multiple(extent, size / 2) ? size : size / 2;
}

/// The last block is computed whole, so a divisor wastes nothing.
int64_t size_across_lanes(const Dim& extent, double points, int64_t least) {
  if (!extent.is_constant()) return 1;
  least = std::min(least, extent.evaluate());
  const int64_t most = std::clamp(static_cast<int64_t>(points), least, extent.evaluate());
  for (int64_t size = most; size >= least; --size) {
    if (proves_multiple(extent, size)) return size;
  }
  return most;
}

StepBlocks in_blocks(const Recurrence& loop, const std::vector<IndependentAxis>& axes, const StepWork& work,
                     bool is_for_gpu) {
  StepBlocks result{.is_for_gpu = is_for_gpu};
  if (axes.empty()) return result;
  const size_t largest = largest_state(loop);
  const Shape& shape = tensor_of(loop.current[largest]).shape();
  std::optional<size_t> lanes;
  if (axes.back().in_results[largest] == shape.rank() - 1) {
    lanes = axes.size() - 1;
  } else if (axes.back().can_be_last && proves_at_most(shape.back(), longest_moved_row) &&
             estimate(axes.back().extent) >= panel_width) {
    lanes = result.moved = axes.size() - 1;
  }

  double all_points = 1;
  double state_bytes = 1;
  for (const IndependentAxis& axis : axes) all_points *= estimate(axis.extent);
  for (const Expr& state : loop.current) {
    state_bytes += estimate(tensor_of(state).shape().element_count()) * size_of(state.dtype());
  }
  double points = all_points / std::max((state_bytes - 1) / state_bytes_per_block,
                                        is_for_gpu ? wanted_gpu_blocks : wanted_blocks);
  for (size_t i = axes.size(); i-- > 0;) {
    const Dim& extent = axes[i].extent;
    const int64_t size = lanes == i
                             ? size_along_lanes(extent, points)
                             : size_across_lanes(extent, points, work.has_matmul ? fewest_matmul_rows : 1);
    points /= static_cast<double>(size);
    const Dim block = extent == size ? 0 : new_index("block", ceil_div(extent, size));
    if (block != 0) result.grid.insert(result.grid.begin(), block);
    result.blocks.insert(result.blocks.begin(), {axes[i], size, block * size});
  }
  return result;
}

/// A GPU gives a block 48 kB, which also has to hold what a step makes of the state.
bool fits_shared_memory(const Recurrence& loop, const StepBlocks& blocks) {
  Dim bytes;
  for (size_t i = 0; i < loop.current.size(); ++i) {
    Shape shape = tensor_of(loop.current[i]).shape();
    for (const StateBlock& block : blocks.blocks) {
      if (const int axis = block.axis.in_results[i]; axis >= 0) shape[axis] = block.size;
    }
    bytes = bytes + (shape.element_count() * size_of(loop.current[i].dtype()));
  }
  return proves_at_most(bytes, static_cast<int64_t>(state_bytes_per_block));
}

}  // namespace

StepBlocks choose_step_blocks(const Tensor& recurrence, const std::vector<bool>& is_wanted,
                              const Steps& steps, bool is_nested, bool is_for_gpu) {
  const StepWork work = work_of_step(recurrence, steps);
  const StepBlocks blocks = in_blocks(*recurrence->as<Recurrence>(),
                                      independent_axes(recurrence, is_wanted, steps), work, is_for_gpu);
  // Beside large weights, an unknown batch is taken to be 1.
  const bool has_large_weights = work.weight_bytes > l2_bytes / 2.0;
  const Dim count = count_of(blocks.grid);
  const double tasks = has_large_weights && !count.is_constant() ? 1 : estimate(count);
  const bool shares_badly =
      is_for_gpu ? tasks < wanted_blocks || !fits_shared_memory(*recurrence->as<Recurrence>(), blocks)
                 : tasks < (work.weight_bytes > 2 * l2_bytes ? wanted_blocks : 2);
  const bool is_launched = work.has_routine || (shares_badly && work.cost > launches_per_step * launch_cost);
  return is_launched && !is_nested ? StepBlocks{.is_launched = true, .is_for_gpu = is_for_gpu} : blocks;
}

}  // namespace opsmith::detail
