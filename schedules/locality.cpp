#include "opsmith/schedules/locality.h"

#include <algorithm>
#include <bit>

namespace opsmith::detail {
namespace {

std::vector<Expr> loads_of(const Group& group) {
  std::vector<Expr> nodes = post_order(group.values());
  std::erase_if(nodes, [](const Expr& node) { return node->op != Op::read || node->operands.empty(); });
  return nodes;
}

}  // namespace

int64_t points_in_cache(const Group& group, const Machine& machine) {
  int64_t bytes = 0;
  for (const Expr& node : loads_of(group)) bytes += size_of(node.dtype());
  for (const Write& write : group.sweep.empty() ? group.row_writes : group.point_writes) {
    bytes += size_of(write.buffer.dtype());
  }
  return static_cast<int64_t>(
      std::bit_floor(static_cast<uint64_t>(machine.l1_bytes / std::clamp<int64_t>(bytes, 4, 64))));
}

void order_for_reuse(std::vector<Dim>& grid, const Group& tiled) {
  const std::vector<Expr> loads = loads_of(tiled);
  std::ranges::stable_sort(grid, {}, [&](const Dim& axis) {
    return std::ranges::count_if(
        loads, [&](const Expr& node) { return !depends_on(node->operands[0]->size, axis); });
  });
}

std::vector<Write> next_tile_prefetches(const Group& tiled, const std::vector<Dim>& grid) {
  std::vector<Write> prefetches;
  if (grid.empty() || tiled.sweep.empty()) return prefetches;
  const Substitution next({grid.back()}, {grid.back() + 1});
  for (const Expr& node : loads_of(tiled)) {
    const Dim& offset = node->operands[0]->size;
    if (node->operands.size() == 1 && depends_on(offset, grid.back()) &&
        stride_of(offset, tiled.sweep.back()) == Dim(1)) {
      prefetches.push_back({tensor_of(node), next(offset), Dim(0), /*is_prefetch=*/true});
    }
  }
  return prefetches;
}

int contiguity(const Group& group, const Dim& axis) {
  int score = 0;
  for (const Expr& node : loads_of(group)) {
    if (!depends_on(node->operands[0]->size, axis)) continue;
    const std::optional<Dim> stride = stride_of(node->operands[0]->size, axis);
    if (stride) score += proves_at_most(*stride, 1) && proves_at_most(-1, *stride) ? 1 : -1;
  }
  return score;
}

}  // namespace opsmith::detail
