#include "opsmith/schedules/gpu/rules.h"

#include <algorithm>
#include <ranges>

#include "opsmith/base/text.h"
#include "opsmith/schedules/cpu/scan_scatter.h"
#include "opsmith/schedules/analysis/locality.h"

namespace opsmith::detail {
namespace {

constexpr int64_t warp = 32;
constexpr int64_t most_shared_bytes = int64_t{48} << 10;
constexpr size_t most_buffers = 48;  // Each takes two of the 128 arguments that every device allows.
constexpr size_t longest_table = 64;

std::vector<Write> writes_at(const std::vector<Write>& writes, const Substitution& point) {
  Rewriter rewrite(point);
  return rewritten(writes, rewrite);
}

/// Neighbouring threads take neighbouring elements. Each has a few, so that several loads are in flight.
LoopNest map_rule(const Group& group) {
  const Dim count = count_of(group.rows);
  const int64_t each = proves_at_most(count, 1 << 16) || cost_of(group.values()) > 64 ? 1 : 4;
  const int64_t block_size = each * threads_per_block;
  GpuNest nest("map");
  const Dim first = block_size * nest.grid.emplace_back(new_index("block", ceil_div(count, block_size)));
  const auto position = [&](const Dim& i) { return first + (i * threads_per_block) + nest.own_thread(); };
  const auto writes = [&](const Dim& at) { return writes_at(group.row_writes, at_position(group.rows, at)); };

  const Dim is_whole = each == 1                            ? 0
                       : proves_multiple(count, block_size) ? 1
                                                            : min((count - first) / block_size, 1);
  nest.body = loop("whole", is_whole,
                   [&](const Dim&) {
                     std::vector<Write> all;
                     for (int64_t i = 0; i < each; ++i) {
                       std::ranges::copy(writes(position(i)), std::back_inserter(all));
                     }
                     return one_step(all);
                   }) +
              loop("i", (1 - is_whole) * each, [&](const Dim& i) {
                return if_below(position(i), count, [&](const Dim& at) { return one_step(writes(at)); });
              });
  return nest;
}

/// A square of each crossing load passes through shared memory, so that loads and stores both run along rows.
std::optional<LoopNest> transpose_rule(const Group& group) {
  constexpr int64_t rows_at_once = threads_per_block / warp;
  constexpr int64_t pitch = warp + 1;  // A column then lies in all of the banks.
  const std::optional<Crossing> crossing = crossing_of(group.rows, group.values());
  if (!crossing) return std::nullopt;
  const Dim across = group.rows[crossing->axis];
  const Dim along = group.rows.back();
  std::vector<Expr> turned = loads_in(group.values());
  std::erase_if(turned, [&](const Expr& node) {
    const Dim& offset = node->operands[0]->size;
    return node->operands.size() > 1 || stride_of(offset, across) != Dim(1) || !depends_on(offset, along);
  });
  if (turned.empty() || turned.size() > 4 || proves_at_most(min(extent_of(across), extent_of(along)), 7)) {
    return std::nullopt;
  }

  GpuNest nest("transpose");
  std::ranges::copy_if(group.rows, std::back_inserter(nest.grid),
                       [&](const Dim& row) { return row != across && row != along; });
  const Dim first_across =
      warp * nest.grid.emplace_back(new_index("tile", ceil_div(extent_of(across), warp)));
  const Dim first_along = warp * nest.grid.emplace_back(new_index("tile", ceil_div(extent_of(along), warp)));
  const Dim x = nest.own_thread() % warp;
  const auto y = [&](const Dim& i) { return (i * rows_at_once) + (nest.own_thread() / warp); };

  std::vector<Write> fills;
  for (const Expr& node : turned) {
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
                    for (size_t j = 0; j < turned.size(); ++j) {
                      rewrite.replace(turned[j], load(nest.scratch[j], (x * pitch) + y(i)));
                    }
                    return one_step(rewritten(group.row_writes, rewrite));
                  });
                });
              });
  return nest;
}

/// Each thread takes a row of a scan, or an element of a scatter's slices, through the whole sweep.
LoopNest in_order_rule(const Group& group) {
  GpuNest nest(group.choices ? "scatter" : "scan");
  const Dim count = count_of(group.rows);
  const Dim block = nest.grid.emplace_back(new_index("block", ceil_div(count, threads_per_block)));
  nest.body = if_below((block * threads_per_block) + nest.own_thread(), count, [&](const Dim& row) {
    const Group own = substituted(group, at_position(group.rows, row));
    if (own.choices) {
      Body body = one_step(own.point_writes);
      for (const Choice& choice : *own.choices | std::views::reverse) {
        body = {Branch{choice, std::move(body)}};
      }
      return detail::nest(own.sweep, body);
    }
    // Terms arrive one at a time, so only a wide total keeps a long sum growing.
    const Fold& fold = own.folds[0];
    const DType dtype = is_float(fold.value.dtype()) ? f64 : fold.value.dtype();
    const Tensor kept = nest.registers.emplace_back(new_buffer("total", dtype, 1));
    const Expr total = make(fold.combine, {load(kept, 0), cast(fold.value, dtype)});
    Rewriter rewrite;
    rewrite.replace(fold.total, cast(total, fold.total.dtype()));
    std::vector<Write> writes = rewritten(own.point_writes, rewrite);
    writes.push_back({kept, 0, total});
    return one_step({{kept, 0, constant(identity_of(fold.combine, dtype), dtype)}}) +
           detail::nest(own.sweep, one_step(writes));
  });
  return nest;
}

LoopNest by_first_rule(Group group) {
  if (is_in_order(group)) return in_order_rule(group);
  if (group.sweep.empty() && group.folds.empty()) {
    const std::optional<LoopNest> transpose = transpose_rule(group);
    return transpose ? *transpose : map_rule(group);
  }
  if (const std::optional<LoopNest> contraction = gpu_contraction_rule(group)) return *contraction;
  put_contiguous_axes_last(group, Group(group));
  return gpu_reduction_rule(group);
}

}  // namespace

GpuNest::GpuNest(std::string name)
    : LoopNest{.rule = std::move(name), .thread = new_index("thread", threads_per_block)} {}

Body one_step(std::vector<Write> writes) {
  return writes.empty() ? Body() : step(1, [&](const Dim&) { return writes; });
}

Body if_below(const Dim& position, const Dim& count, const std::function<Body(const Dim&)>& body) {
  if (proves_at_most(position + 1, count)) return body(position);
  const Dim index = new_index("at", count);
  return {Branch{{index, position}, body(index)}};
}

Substitution at_position(const std::vector<Dim>& axes, const Dim& position) {
  return {axes, unflatten(position, extents_of(axes))};
}

std::variant<LoopNest, std::string> schedule_for_gpu(const Group& group) {
  if (group.routine) return formatted("{} is a routine of the runtime's", group.routine->name);
  if (is_in_order(group) && proves_at_most(count_of(group.rows), warp - 1) &&
      !proves_at_most(count_of(group.sweep), 4096)) {
    return "its many points have to take turns, and it has too few rows to share among threads";
  }
  if (std::ranges::any_of(post_order(group.values()), [](const Expr& node) {
        return node->table && node->table->size() > longest_table;
      })) {
    return "it has a long table in its code";
  }
  if (group.inputs().size() + group.outputs().size() > most_buffers) {
    return formatted("it has more than {} tensors", most_buffers);
  }
  LoopNest nest = by_first_rule(group);
  Dim shared_bytes;
  for (const Tensor& buffer : nest.scratch) {
    shared_bytes = shared_bytes + (buffer.shape()[0] * size_of(buffer.dtype()));
  }
  if (!proves_at_most(shared_bytes, most_shared_bytes)) return "its totals do not fit in shared memory";
  return nest;
}

}  // namespace opsmith::detail
