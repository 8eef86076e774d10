#include "opsmith/schedules/rewrites/long_reductions.h"

#include <algorithm>

#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/inlining.h"
#include "opsmith/schedules/analysis/tiling.h"

namespace opsmith::detail {

namespace {

constexpr int64_t points_per_piece = 32768;  // Two tasks' worth, so that the second launch has little to add.
constexpr int64_t fewest_pieces = 4;
// With more results, threads can share those: a thread can take one row, but columns come a few cache lines
// at a time.
constexpr int64_t most_rows = 4;
constexpr int64_t most_columns = 256;

/// Whether the reduction walks along the last axis of something that it reads.
bool runs_along_memory(const Reduce& reduce) {
  return std::ranges::any_of(post_order({reduce.value}), [&](const Expr& node) {
    return node->op == Op::read && !node->operands.empty() &&
           std::ranges::any_of(
               reduce.axes, [&](const Dim& axis) { return depends_on(node->operands.back()->size, axis); });
  });
}

/// Whether the reduced axes will merge into one, when the maps before it have been fused in. Once they are
/// cut into pieces, they no longer can.
bool reduces_one_run(const Stage& stage) {
  Stage bare = stage;
  drop_unit_axes(bare);
  const Reduce& reduce = *bare.reduction();
  const Expr value = with_maps_inlined(reduce.value, bare, {}, [](const Tensor&) { return true; });
  Rewriter flatten_reads({}, [](const Expr& node) { return node->op == Op::read ? flat_load(node) : node; });
  const Group group{.reduction_axes = without_units(reduce.axes),
                    .reductions = {{reduce.combine, flatten_reads(value), 0}}};
  return simplify_axes(group).reduction_axes.size() == 1;
}

Reduce with_one_axis(const Reduce& reduce) {
  const std::vector<Dim> extents = extents_of(reduce.axes);
  const Dim axis = new_index("k", product_of(extents));
  return {reduce.combine, {axis}, Rewriter({reduce.axes, unflatten(axis, extents)})(reduce.value)};
}

}  // namespace

Tensor split_if_long(Stage stage) {
  const Reduce* reduce = stage.reduction();
  const int64_t results = stage.shape.element_count().constant().value_or(0);
  if (reduce == nullptr || results == 0) return make_tensor(std::move(stage));
  const bool of_rows = runs_along_memory(*reduce);
  const bool is_short =
      proves_at_most(product_of(extents_of(reduce->axes)) * results, fewest_pieces * points_per_piece);
  if (is_short || results > (of_rows ? most_rows : most_columns)) return make_tensor(std::move(stage));

  if (reduce->axes.size() > 1 && reduces_one_run(stage)) stage.body = with_one_axis(*reduce);
  reduce = stage.reduction();
  const Tiling tiling = tile(reduce->axes, of_rows ? points_per_piece : points_per_piece / results);
  if (tiling.tiles.empty()) return make_tensor(std::move(stage));
  Stage partial = stage;
  partial.indices.insert(partial.indices.begin(), tiling.tiles.begin(), tiling.tiles.end());
  partial.shape = extents_of(partial.indices);
  partial.body = Reduce{reduce->combine, tiling.within, Rewriter(tiling.substitution)(reduce->value)};
  stage.body = Reduce{reduce->combine, tiling.tiles, element(make_tensor(partial), partial.indices)};
  return make_tensor(std::move(stage));
}

std::vector<Tensor> split_long_reductions(const std::vector<Tensor>& tensors) {
  return rewrite_stages(tensors, split_if_long);
}

}  // namespace opsmith::detail
