#include "opsmith/schedules/gpu/rules.h"

#include <algorithm>

#include "opsmith/base/text.h"
#include "opsmith/schedules/analysis/locality.h"
#include "opsmith/schedules/analysis/tiling.h"
#include "opsmith/schedules/gpu/attention.h"
#include "opsmith/schedules/gpu/in_order.h"
#include "opsmith/schedules/gpu/maps.h"
#include "opsmith/schedules/gpu/matmul.h"
#include "opsmith/schedules/gpu/nest.h"
#include "opsmith/schedules/gpu/reductions.h"
#include "opsmith/schedules/ir/verifier.h"

namespace opsmith::detail {
namespace {

constexpr int64_t most_shared_bytes = int64_t{48} << 10;  // What CUDA gives a block unless it asks for more.
constexpr size_t most_buffers = 48;   // Each takes two of the 128 arguments that every device allows.
constexpr size_t longest_table = 64;  // A table becomes a chain of selects.
// For less than a warp of threads. A CPU core is faster on a longer one.
constexpr int64_t longest_serial_loop = 4096;

using Reason = std::optional<std::string>;

/// Terms that may not change places, or a range within a range, leave a row nothing to share among threads.
bool takes_points_in_order(const Group& group) {
  const Dim points = count_of(group.reduction_axes);
  return group.is_sequential() || group.has_combiner() ||
         std::ranges::any_of(group.reduction_axes, [&](const Dim& axis) { return depends_on(points, axis); });
}

LoopNest by_first_rule(Group group, bool is_part);

/// A block keeps its part of the state in shared memory, and runs each part of a step by that part's own
/// rule.
LoopNest gpu_recurrence_rule(const Group& group) {
  GpuNest whole("recurrence");
  whole.grid = group.parallel_axes;
  whole.scratch = group.step_loop->scratch;
  const auto in_turn = [&](const std::vector<Group>& parts) {
    Body body;
    for (const Group& part : parts) {
      LoopNest own = by_first_rule(part, /*is_part=*/true);
      const bool reuses_memory = !own.scratch.empty();
      if (reuses_memory) own.body = own.body + barrier();
      body = body + as_part_of(whole, own) + (reuses_memory ? Body() : barrier());
    }
    return body;
  };
  const Body before = in_turn(group.step_loop->before);
  const Body steps = nest(group.reduction_axes, in_turn(group.step_loop->step));
  whole.body = where_in_range(group.loaded_indices, before + steps + in_turn(group.step_loop->after));
  return whole;
}

/// A part of a recurrence has one block to itself, and little shared memory to spare.
LoopNest by_first_rule(Group group, bool is_part) {
  if (group.step_loop) return gpu_recurrence_rule(group);
  if (const std::optional<LoopNest> scan = group.is_scan() ? gpu_block_scan_rule(group) : std::nullopt) {
    return *scan;
  }
  if (takes_points_in_order(group)) return gpu_in_order_rule(group);
  std::optional<LoopNest> nest = group.is_map()             ? gpu_map_rule(group, is_part)
                                 : group.matmul && !is_part ? gpu_matmul_rule(*group.matmul)
                                                            : std::nullopt;
  if (nest) {
    nest->body = where_in_range(group.loaded_indices, std::move(nest->body));  // Only the number of a step.
    return *nest;
  }
  put_contiguous_axes_last(group, Group(group));
  return gpu_reduction_rule(group);
}

Reason why_not_written(const Group& group) {
  if (group.routine) return formatted("{} is a routine of the runtime's", group.routine->name);
  for (const Group& part : group.step_loop ? group.step_loop->all_parts() : std::vector<Group>()) {
    if (Reason reason = why_not_written(part)) return reason;
  }
  const bool has_long_table = std::ranges::any_of(post_order(group.values()), [](const Expr& node) {
    return node->op == Op::read ? tensor_of(node)->as<Table>() != nullptr
                                : node->table && node->table->size() > longest_table;
  });
  return has_long_table ? Reason("it has a long table in its code") : std::nullopt;
}

Reason why_not_launched(const LoopNest& nest) {
  if (shared_buffers(nest).size() > most_buffers) {
    return formatted("it has more than {} tensors", most_buffers);
  }
  Dim bytes;
  for (const Tensor& buffer : nest.scratch) {
    bytes = bytes + (ceil_div(buffer.shape().element_count() * size_of(buffer.dtype()), shared_alignment) *
                     shared_alignment);
  }
  if (!bytes.is_constant() || bytes.evaluate() > most_shared_bytes) {
    return "what a block keeps does not fit in shared memory";
  }
  return std::nullopt;
}

/// The loops, or else why it is left to the CPU.
std::variant<LoopNest, std::string> loops_or_reason(const Group& group) {
  if (const Reason reason = why_not_written(group)) return *reason;
  LoopNest nest = by_first_rule(group, /*is_part=*/false);
  const bool is_by_threads = takes_points_in_order(group) && nest.scratch.empty();
  if (is_by_threads && proves_at_most(count_of(group.parallel_axes), warp - 1) &&
      !proves_at_most(count_of(group.reduction_axes), longest_serial_loop)) {
    return "its many points have to take turns, and it has too few rows to share among threads";
  }
  if (const Reason reason = why_not_launched(nest)) return *reason;
  return nest;
}

/// Adds the nest for a chain that ends at `last`, if there is one. Its groups then wait no longer.
bool add_attention(const FusedKernel& kernel, size_t last, std::vector<bool>& is_waiting,
                   Placement& placement) {
  const std::optional<ChainedProducts> chain = find_chained_products(kernel, last);
  if (!chain) return false;
  FusedKernel own;
  for (const size_t group : chain->groups) {
    if (why_not_written(own.groups.emplace_back(kernel.groups[group]))) return false;
  }
  const LoopNest nest = gpu_attention_rule(*chain);
  if (why_not_launched(nest)) return false;
  for (const size_t group : chain->groups) is_waiting[group] = false;
  placement.nests.push_back(nest);
  placement.groups.push_back(own);
  return true;
}

}  // namespace

Placement schedule_for_gpu(const FusedKernel& kernel) {
  Placement placement;
  std::vector<bool> is_waiting(kernel.groups.size(), true);
  for (size_t i = kernel.groups.size(); i-- > 0;) {
    if (!is_waiting[i] || add_attention(kernel, i, is_waiting, placement)) continue;
    const std::variant<LoopNest, std::string> scheduled = loops_or_reason(kernel.groups[i]);
    if (const auto* reason = std::get_if<std::string>(&scheduled)) return {.reason = *reason};
    placement.nests.push_back(std::get<LoopNest>(scheduled));
    placement.groups.push_back({{kernel.groups[i]}});
  }
  std::ranges::reverse(placement.nests);
  std::ranges::reverse(placement.groups);
  if (is_verifying()) std::ranges::for_each(placement.nests, verify_nest);
  return placement;
}

}  // namespace opsmith::detail
