#include "opsmith/schedules/gpu/maps.h"

#include <algorithm>

#include "opsmith/schedules/analysis/locality.h"
#include "opsmith/schedules/analysis/tiling.h"
#include "opsmith/schedules/gpu/nest.h"

namespace opsmith::detail {
namespace {

constexpr size_t most_transposed_loads = 4;  // Each takes a square of shared memory.

// A thread of a map takes several elements, unless that would leave too few threads or too much code.
constexpr int64_t elements_per_thread = 4;
constexpr int64_t fewest_threads = 1 << 16;
constexpr int most_unrolled_cost = 64;

std::vector<Write> writes_at(const Group& group, const Substitution& point) {
  Rewriter rewrite(point);
  return rewritten(group.outer_writes, rewrite);
}

/// The group's point at `elements_per_thread * number + lane`. Where a row is a whole number of such runs,
/// only the last axis has the lane.
Substitution at_run(const std::vector<Dim>& axes, const Dim& number, const Dim& lane) {
  std::vector<Dim> extents = extents_of(axes);
  if (!proves_multiple(extents.back(), elements_per_thread)) {
    return at_position(axes, (number * elements_per_thread) + lane);
  }
  extents.back() = extents.back() / elements_per_thread;
  std::vector<Dim> point = unflatten(number, extents);
  point.back() = (point.back() * elements_per_thread) + lane;
  return {axes, point};
}

/// A thread takes four neighbours, which pass between memory and its registers in one instruction. Every
/// buffer starts on 16 bytes. Nothing, unless the first result is aligned so.
Body in_wide_accesses(const Group& group, const Dim& number, GpuNest& nest) {
  const Dim lane = new_index("lane", elements_per_thread);
  const auto is_wide = [&](DType dtype, const Dim& offset) {
    // LLVM 21 compares the signed bytes of such a load as if they had no sign.
    return (size_of(dtype) == 2 || size_of(dtype) == 4) && part_with(offset, lane) == lane &&
           proves_multiple(offset - lane, elements_per_thread);
  };
  const auto registers_for = [&](const Expr& value) {
    return nest.registers.emplace_back(new_buffer("run", value.dtype(), elements_per_thread));
  };
  std::vector<Write> writes = writes_at(group, at_run(group.parallel_axes, number, lane));
  if (!is_wide(writes[0].value.dtype(), writes[0].offset)) return {};

  Step loads{lane, elements_per_thread};
  Rewriter from_registers;
  for (const Expr& node : loads_in(values_of(writes))) {
    if (node->operands.size() > 1 || !is_wide(node.dtype(), node->operands[0]->size)) continue;
    from_registers.replace(node,
                           load(loads.writes.emplace_back(registers_for(node), lane, node).buffer, lane));
  }
  Step stores{lane, elements_per_thread};
  writes = rewritten(writes, from_registers);
  for (Write& write : writes) {
    if (!is_wide(write.value.dtype(), write.offset)) continue;
    const Tensor results = registers_for(write.value);
    stores.writes.push_back({write.buffer, write.offset, load(results, lane)});
    write = {results, lane, write.value};
  }
  std::vector<Write> all;
  for (int64_t i = 0; i < elements_per_thread; ++i) {
    Rewriter in_lane({{lane}, {i}});
    std::ranges::copy(rewritten(writes, in_lane), std::back_inserter(all));
  }
  return (loads.writes.empty() ? Body() : Body{loads}) + one_step(all) + Body{stores};
}

/// Neighbouring threads take neighbouring elements. Each has a few, so that several loads are in flight.
LoopNest gpu_plain_map_rule(const Group& group) {
  const Dim count = count_of(group.parallel_axes);
  const int64_t each = proves_at_most(count, fewest_threads) || cost_of(group.values()) > most_unrolled_cost
                           ? 1
                           : elements_per_thread;
  const int64_t block_size = each * threads_per_block;
  GpuNest nest("map");
  const Dim first = block_size * nest.grid.emplace_back(new_index("block", ceil_div(count, block_size)));
  const auto position = [&](const Dim& i) { return first + (i * threads_per_block) + GpuNest::own_thread(); };
  const auto writes = [&](const Dim& at) { return writes_at(group, at_position(group.parallel_axes, at)); };

  const auto unrolled = [&] {
    Body wide = in_wide_accesses(group, (nest.grid[0] * threads_per_block) + GpuNest::own_thread(), nest);
    if (!wide.empty()) return wide;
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
  const Dim x = GpuNest::own_thread() % warp;
  const auto y = [&](const Dim& i) { return (i * rows_at_once) + (GpuNest::own_thread() / warp); };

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
  nest.body = one_step(fills) + barrier() + loop("i", warp / rows_at_once, [&](const Dim& i) {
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

}  // namespace

LoopNest gpu_map_rule(const Group& group, bool is_part) {
  const std::optional<LoopNest> transpose = is_part ? std::nullopt : gpu_transpose_rule(group);
  return transpose ? *transpose : gpu_plain_map_rule(group);
}

}  // namespace opsmith::detail
