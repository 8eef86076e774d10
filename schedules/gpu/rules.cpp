#include "opsmith/schedules/gpu/rules.h"

#include <algorithm>

#include "opsmith/base/text.h"
#include "opsmith/schedules/analysis/locality.h"
#include "opsmith/schedules/analysis/reduction_passes.h"
#include "opsmith/schedules/analysis/tiling.h"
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
constexpr size_t most_transposed_loads = 4;  // Each takes a square of shared memory.

// A thread of a map takes several elements, unless that would leave too few threads or too much code.
constexpr int64_t elements_per_thread = 4;
constexpr int64_t fewest_threads = 1 << 16;
constexpr int most_unrolled_cost = 64;

std::vector<Write> writes_at(const std::vector<Write>& writes, const Substitution& point) {
  Rewriter rewrite(point);
  return rewritten(writes, rewrite);
}

/// Neighbouring threads take neighbouring elements. Each has a few, so that several loads are in flight.
LoopNest gpu_map_rule(const Group& group) {
  const Dim count = count_of(group.parallel_axes);
  const int64_t each = proves_at_most(count, fewest_threads) || cost_of(group.values()) > most_unrolled_cost
                           ? 1
                           : elements_per_thread;
  const int64_t block_size = each * threads_per_block;
  GpuNest nest("map");
  const Dim first = block_size * nest.grid.emplace_back(new_index("block", ceil_div(count, block_size)));
  const auto position = [&](const Dim& i) { return first + (i * threads_per_block) + nest.own_thread(); };
  const auto writes = [&](const Dim& at) {
    return writes_at(group.outer_writes, at_position(group.parallel_axes, at));
  };

  const auto unrolled = [&] {
    std::vector<Write> all;
    for (int64_t i = 0; i < each; ++i) std::ranges::copy(writes(position(i)), std::back_inserter(all));
    return one_step(all);
  };
  const auto checked = [&] {
    return loop("i", each, [&](const Dim& i) {
      return if_below(position(i), count, [&](const Dim& at) { return one_step(writes(at)); });
    });
  };
  if (each == 1) {
    nest.body = checked();
  } else {
    nest.body = proves_multiple(count, block_size) ? unrolled()
                                                   : if_at_most(first + block_size, count, unrolled, checked);
  }
  return nest;
}

/// A square of each crossing load passes through shared memory, so that loads and stores both run along rows.
std::optional<LoopNest> gpu_transpose_rule(const Group& group) {
  constexpr int64_t rows_at_once = threads_per_block / warp;
  constexpr int64_t pitch = warp + 1;  // A column then lies in all of the banks.
  const std::optional<Crossing> crossing = crossing_of(group.parallel_axes, group.values());
  if (!crossing) return std::nullopt;
  const Dim across = group.parallel_axes[crossing->axis];
  const Dim along = group.parallel_axes.back();
  std::vector<Expr> transposed = loads_in(group.values());
  std::erase_if(transposed, [&](const Expr& node) {
    const Dim& offset = node->operands[0]->size;
    return node->operands.size() > 1 || stride_of(offset, across) != Dim(1) || !depends_on(offset, along);
  });
  if (transposed.empty() || transposed.size() > most_transposed_loads ||
      is_too_short_for_lanes(min(extent_of(across), extent_of(along)))) {
    return std::nullopt;
  }

  GpuNest nest("transpose");
  std::ranges::copy_if(group.parallel_axes, std::back_inserter(nest.grid),
                       [&](const Dim& row) { return row != across && row != along; });
  const Dim first_across =
      warp * nest.grid.emplace_back(new_index("tile", ceil_div(extent_of(across), warp)));
  const Dim first_along = warp * nest.grid.emplace_back(new_index("tile", ceil_div(extent_of(along), warp)));
  const Dim x = nest.own_thread() % warp;
  const auto y = [&](const Dim& i) { return (i * rows_at_once) + (nest.own_thread() / warp); };

  std::vector<Write> fills;
  for (const Expr& node : transposed) {
    const Tensor square = nest.scratch.emplace_back(new_buffer("square", node.dtype(), warp * pitch));
    for (int64_t i = 0; i < warp / rows_at_once; ++i) {
      Rewriter inside(
          {{across, along},
           {min(first_across + x, extent_of(across) - 1), min(first_along + y(i), extent_of(along) - 1)}});
      fills.push_back({square, (y(i) * pitch) + x, inside(node)});
    }
  }
  nest.body = one_step(fills) + Body{Barrier()} + loop("i", warp / rows_at_once, [&](const Dim& i) {
                return if_below(first_across + y(i), extent_of(across), [&](const Dim& row) {
                  return if_below(first_along + x, extent_of(along), [&](const Dim& column) {
                    Rewriter rewrite({{across, along}, {row, column}});
                    for (size_t j = 0; j < transposed.size(); ++j) {
                      rewrite.replace(transposed[j], load(nest.scratch[j], (x * pitch) + y(i)));
                    }
                    return one_step(rewritten(group.outer_writes, rewrite));
                  });
                });
              });
  return nest;
}

/// Each thread takes a row of a scan, or an element of a scatter's slices, through all of the reduction axes.
LoopNest gpu_sequential_rule(const Group& group) {
  GpuNest nest(group.scatter_indices ? "scatter" : "scan");
  const Dim count = count_of(group.parallel_axes);
  const Dim block = nest.grid.emplace_back(new_index("block", ceil_div(count, threads_per_block)));
  nest.body = if_below((block * threads_per_block) + nest.own_thread(), count, [&](const Dim& row) {
    const Group own = substituted(group, at_position(group.parallel_axes, row));
    if (own.scatter_indices) {
      return detail::nest(own.reduction_axes,
                          where_in_range(*own.scatter_indices, one_step(own.inner_writes)));
    }
    // Terms arrive one at a time, so only a wide total keeps a long sum growing.
    const Reduction& reduction = own.reductions[0];
    const DType dtype = is_float(reduction.value.dtype()) ? f64 : reduction.value.dtype();
    const Tensor kept = nest.registers.emplace_back(new_buffer("total", dtype, 1));
    const Expr total = make(reduction.combine, {load(kept, 0), cast(reduction.value, dtype)});
    Rewriter rewrite;
    rewrite.replace(reduction.total, cast(total, reduction.total.dtype()));
    std::vector<Write> writes = rewritten(own.inner_writes, rewrite);
    writes.push_back({kept, 0, total});
    return one_step({{kept, 0, constant(identity_of(reduction.combine, dtype), dtype)}}) +
           detail::nest(own.reduction_axes, one_step(writes));
  });
  return nest;
}

/// A range of its own, or terms that have to stay in order, leave a row nothing to share among threads.
bool takes_terms_in_order(const Group& group) {
  return group.has_combiner() ||
         (!group.reductions.empty() && has_index(most_of(count_of(group.reduction_axes))));
}

/// Each thread takes a row of such a group, which has one pass and only outer writes.
LoopNest gpu_in_order_rule(const Group& group) {
  GpuNest nest("in order");
  const Dim count = count_of(group.parallel_axes);
  const Dim block = nest.grid.emplace_back(new_index("block", ceil_div(count, threads_per_block)));
  nest.body = if_below((block * threads_per_block) + nest.own_thread(), count, [&](const Dim& row) {
    const Group own = substituted(group, at_position(group.parallel_axes, row));
    std::vector<Write> writes;
    std::vector<Expr> totals;
    std::vector<Expr> terms;
    Rewriter finished;
    for (const Reduction& reduction : own.reductions) {
      const DType dtype = reduction.long_total_dtype();
      const Tensor kept = nest.registers.emplace_back(new_buffer("total", dtype, 1));
      writes.push_back({kept, 0, reduction.identity(dtype)});
      terms.push_back(cast(reduction.value, dtype));
      finished.replace(reduction.total, cast(totals.emplace_back(load(kept, 0)), reduction.total.dtype()));
    }
    const Body clear = one_step(writes);
    const std::vector<Expr> next = combined_values(own.reductions, totals, terms);
    for (size_t i = 0; i < writes.size(); ++i) writes[i].value = next[i];
    return where_in_range(own.loaded_indices, clear + detail::nest(own.reduction_axes, one_step(writes)) +
                                                  one_step(rewritten(own.outer_writes, finished)));
  });
  return nest;
}

LoopNest by_first_rule(Group group) {
  if (group.is_sequential()) return gpu_sequential_rule(group);
  if (group.is_map()) {
    const std::optional<LoopNest> transpose = gpu_transpose_rule(group);
    return transpose ? *transpose : gpu_map_rule(group);
  }
  if (const std::optional<LoopNest> matmul = group.matmul ? gpu_matmul_rule(*group.matmul) : std::nullopt) {
    return *matmul;
  }
  put_contiguous_axes_last(group, Group(group));
  return gpu_reduction_rule(group);
}

/// The loops, or else why it is left to the CPU.
std::variant<LoopNest, std::string> loops_or_reason(const Group& group) {
  if (group.routine) return formatted("{} is a routine of the runtime's", group.routine->name);
  if (group.step_loop) return "it is a recurrence whose steps are too small to launch";
  const bool is_in_order = takes_terms_in_order(group);
  if (is_in_order &&
      (!group.inner_writes.empty() || std::ranges::max(reduction_levels(group.reductions)) > 1)) {
    return "its terms have to take turns, in several passes";
  }
  if ((is_in_order || group.is_sequential()) && proves_at_most(count_of(group.parallel_axes), warp - 1) &&
      !proves_at_most(count_of(group.reduction_axes), longest_serial_loop)) {
    return "its many points have to take turns, and it has too few rows to share among threads";
  }
  if (std::ranges::any_of(post_order(group.values()), [](const Expr& node) {
        return node->op == Op::read ? tensor_of(node)->as<Table>() != nullptr
                                    : node->table && node->table->size() > longest_table;
      })) {
    return "it has a long table in its code";
  }
  if (group.inputs().size() + group.outputs().size() > most_buffers) {
    return formatted("it has more than {} tensors", most_buffers);
  }
  if (is_in_order) return gpu_in_order_rule(group);
  LoopNest nest = by_first_rule(group);
  nest.body = where_in_range(group.loaded_indices, std::move(nest.body));  // Only the number of a step.
  Dim shared_bytes;
  for (const Tensor& buffer : nest.scratch) {
    shared_bytes = shared_bytes + (buffer.shape()[0] * size_of(buffer.dtype()));
  }
  if (!proves_at_most(shared_bytes, most_shared_bytes)) return "its totals do not fit in shared memory";
  return nest;
}

}  // namespace

Placement schedule_for_gpu(const FusedKernel& kernel) {
  Placement placement;
  for (const Group& group : kernel.groups) {
    const std::variant<LoopNest, std::string> scheduled = loops_or_reason(group);
    if (const auto* reason = std::get_if<std::string>(&scheduled)) return {.reason = *reason};
    placement.nests.push_back(std::get<LoopNest>(scheduled));
    if (is_verifying()) verify_nest(placement.nests.back());
  }
  return placement;
}

}  // namespace opsmith::detail
