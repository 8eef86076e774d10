#include "opsmith/schedules/analysis/locality.h"

#include <algorithm>
#include <bit>
#include <ranges>
#include <set>

#include "opsmith/base/memory.h"
#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/estimates.h"

namespace opsmith::detail {

namespace {

// Up to this, a few whole loads and a shuffle take the place of a gather.
constexpr int64_t longest_shuffled_stride = 4;

/// Whether `offset` jumps as `axis` moves, except where a clamp holds it.
bool takes_long_strides(const Dim& offset, const Dim& axis) {
  if (const std::optional<Dim> stride = stride_of(offset, axis)) {
    return !proves_at_most(*stride, longest_shuffled_stride);
  }
  // One that comes back to where it was, as a phase's does, stays within a few cache lines.
  constexpr int64_t usual_periods = 48;
  return Substitution({axis}, {axis + usual_periods})(offset) != offset &&
         estimate_stride(offset, axis) > longest_shuffled_stride;
}

}  // namespace

int64_t points_in_l1(const Group& group) {
  // Many loads mostly share their cache lines, as those of a stencil do, so a point is charged one line at
  // most.
  constexpr int64_t fewest_bytes = 4;
  int64_t bytes = 0;
  for (const Expr& node : loads_in(group.values())) bytes += size_of(node.dtype());
  for (const Write& write : group.reduction_axes.empty() ? group.outer_writes : group.inner_writes) {
    bytes += size_of(write.buffer.dtype());
  }
  return static_cast<int64_t>(std::bit_floor(
      static_cast<uint64_t>(l1_bytes / std::clamp<int64_t>(bytes, fewest_bytes, cache_line_bytes))));
}

void order_for_reuse(std::vector<Dim>& grid, const Group& tiled) {
  const std::vector<Expr> loads = loads_in(tiled.values());
  std::ranges::stable_sort(grid, {}, [&](const Dim& axis) {
    return std::ranges::count_if(
        loads, [&](const Expr& node) { return !depends_on(node->operands[0]->size, axis); });
  });
}

namespace {

/// The next tile's part of each load that moves with the tile, and whose offset `is_wanted`.
std::vector<Write> prefetches_of(const Group& tiled, const Dim& tile,
                                 const std::function<bool(const Dim&)>& is_wanted) {
  std::vector<Write> prefetches;
  const Substitution next({tile}, {tile + 1});
  for (const Expr& node : loads_in(tiled.values())) {
    const Dim& offset = node->operands[0]->size;
    if (node->operands.size() == 1 && depends_on(offset, tile) && is_wanted(offset)) {
      prefetches.push_back({tensor_of(node), next(offset), Dim(0), /*is_prefetch=*/true});
    }
  }
  return prefetches;
}

}  // namespace

std::vector<Write> next_tile_prefetches(const Group& tiled, const std::vector<Dim>& grid) {
  if (grid.empty() || tiled.reduction_axes.empty()) return {};
  return prefetches_of(tiled, grid.back(), [&](const Dim& offset) {
    return stride_of(offset, tiled.reduction_axes.back()) == Dim(1);
  });
}

std::vector<Write> result_prefetches(const Group& tiled) {
  std::vector<Write> prefetches;
  for (const Write& write : tiled.inner_writes) {
    if (stride_of(write.offset, tiled.reduction_axes.back()) == Dim(1)) {
      prefetches.push_back({write.buffer, write.offset, Dim(0), /*is_prefetch=*/true});
    }
  }
  return prefetches;
}

std::vector<Write> prefetches_over_jumps(const Group& tiled, const std::vector<Dim>& grid,
                                         const std::vector<Dim>& within) {
  if (grid.size() < 2 || within.size() < 2) return {};
  const Dim& row = within[within.size() - 2];
  return prefetches_of(tiled, grid.back(), [&](const Dim& offset) {
    const std::optional<Dim> row_stride = stride_of(offset, row);
    const bool jumps = !depends_on(extent_of(row), grid.back()) &&
                       stride_of(offset, grid.back()) != extent_of(row) * extent_of(within.back());
    return jumps && stride_of(offset, within.back()) == Dim(1) && row_stride == extent_of(within.back());
  });
}

std::vector<Write> prefetches_of_gathered_rows(const std::vector<Expr>& values, const Dim& k,
                                               const Dim& lane) {
  constexpr int64_t rows_ahead = 16;  // Enough to cover the latency of memory.
  std::vector<Write> prefetches;
  for (const Expr& node : is_index(k) ? loads_in(values) : std::vector<Expr>()) {
    const Tensor& table = tensor_of(node);
    if (node->operands.size() < 2 || !uses(node->operands[1], k) || uses(node->operands[1], lane) ||
        proves_at_most(table.shape().element_count() * size_of(table.dtype()), l2_bytes)) {
      continue;
    }
    // That may be past the end of the range, and so in the next one, but has to be within the indices.
    const Dim later = new_index("k", INT32_MAX);
    const Expr clamped = Rewriter({{k}, {later}}, [](const Expr& load) {
      if (load->op != Op::read) return load;
      const Expr offset =
          load->operands.size() > 1 ? load->operands[0] + load->operands[1] : load->operands[0];
      const Expr inside = max(min(offset, tensor_of(load).shape().element_count() - 1), Dim(0));
      return inside->op == Op::size ? detail::load(tensor_of(load), inside->size)
                                    : read(tensor_of(load), {Dim(0), inside});
    })(node->operands[1]);
    prefetches.push_back(
        {table, node->operands[0]->size, Rewriter({{later}, {k + rows_ahead}})(clamped), true});
  }
  return prefetches;
}

Body prefetches_of_slices(const StepLoop& loop, const Dim& step) {
  constexpr int64_t steps_ahead = 4;
  constexpr double longest_run = 256;  // A longer one is noticed.
  Body body;
  std::set<std::pair<const Stage*, std::string>> done;
  const auto add = [&](const Group& part, const Tensor& buffer, const Dim& offset) {
    std::vector<Dim> axes = part.parallel_axes;
    std::ranges::copy(part.reduction_axes, std::back_inserter(axes));
    axes = used_by(offset, axes);
    std::vector<Dim> lasts = extents_of(axes);
    for (Dim& last : lasts) last = last - 1;
    const Dim first = Substitution(axes, std::vector<Dim>(axes.size()))(offset);
    const double run = estimate(Substitution(axes, lasts)(offset) - first) + 1;
    const bool is_dense = run >= 1 && run <= std::min(estimate_count(axes), longest_run);
    if (!part.loaded_indices.empty() || part.scatter_indices || !is_dense ||
        estimate_stride(offset, step) <= run || !done.emplace(stage_of(buffer), to_string(first)).second) {
      return;
    }
    const Dim later = Substitution({step}, {step + steps_ahead})(first);
    body = body + detail::step(static_cast<int64_t>(run), [&](const Dim& lane) {
             return std::vector<Write>{{buffer, later + lane, Dim(0), /*is_prefetch=*/true}};
           });
  };
  for (const Group& part : loop.step) {
    for (const Expr& node : loads_in(part.values())) {
      if (node->operands.size() == 1) add(part, tensor_of(node), node->operands[0]->size);
    }
    for (const Write& write : part.writes()) add(part, write.buffer, write.offset);
  }
  return body;
}

double contiguity(const Group& group, const Dim& axis) {
  double score = 0;
  for (const Expr& node : loads_in(group.values())) {
    const double points = estimate_count(used_by(node, group.parallel_axes)) *
                          estimate_count(used_by(node, group.reduction_axes));
    if (node->operands.size() > 1 && uses(node->operands[1], axis)) {
      score -= points;
      continue;
    }
    if (!depends_on(node->operands[0]->size, axis)) continue;
    const std::optional<Dim> stride = stride_of(node->operands[0]->size, axis);
    if (stride) score += proves_at_most(*stride, 1) && proves_at_most(-1, *stride) ? points : -points;
  }
  return score;
}

bool is_contiguous(const Expr& value, const Dim& axis) {
  return std::ranges::any_of(loads_in({value}), [&](const Expr& node) {
    const Dim& offset = node->operands[0]->size;
    return Substitution({axis}, {1})(offset) - Substitution({axis}, {0})(offset) == 1;
  });
}

void put_contiguous_axes_last(Group& group, const Group& whole) {
  const auto score = [&](const Dim& axis) {
    return is_too_short_for_lanes(extent_of(axis)) ? 0 : contiguity(whole, axis);
  };
  for (std::vector<Dim>* axes : {&group.parallel_axes, &group.reduction_axes}) {
    if (axes == &group.reduction_axes && group.has_combiner()) continue;  // Its terms stay in order.
    const auto backwards = std::views::reverse(*axes);
    const auto best = std::ranges::max_element(backwards, {}, score);
    if (best != backwards.end() && score(*best) > 0) std::rotate(best.base() - 1, best.base(), axes->end());
  }
}

std::optional<Crossing> crossing_of(const std::vector<Dim>& axes, const std::vector<Expr>& values) {
  if (axes.size() < 2) return std::nullopt;
  for (const Expr& node : loads_in(values)) {
    const Dim& offset = node->operands[0]->size;
    if (node->operands.size() > 1 || !takes_long_strides(offset, axes.back())) continue;
    const int64_t run = transposed_run(node.dtype());
    for (size_t axis = 0; axis + 1 < axes.size(); ++axis) {
      if (stride_of(offset, axes[axis]) == Dim(1) && !proves_at_most(extent_of(axes[axis]), run - 1)) {
        return Crossing{axis, run};
      }
    }
  }
  return std::nullopt;
}

}  // namespace opsmith::detail
