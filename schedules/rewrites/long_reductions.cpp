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
bool runs_along_memory(const Stage& stage) {
  const std::vector<Dim> axes = stage.inner_axes();
  return std::ranges::any_of(post_order(stage.formulas()), [&](const Expr& node) {
    return node->op == Op::read && !node->operands.empty() && std::ranges::any_of(axes, [&](const Dim& axis) {
             return depends_on(node->operands.back()->size, axis);
           });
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

/// The terms of one piece, if the stage has many terms and few results.
std::optional<int64_t> terms_per_piece(const Stage& stage) {
  const int64_t results = stage.shape.element_count().constant().value_or(0);
  const Dim terms = count_of(stage.inner_axes());
  if (results == 0 || has_index(terms) || proves_at_most(terms * results, fewest_pieces * points_per_piece)) {
    return std::nullopt;
  }
  const bool of_rows = runs_along_memory(stage);
  if (results > (of_rows ? most_rows : most_columns)) return std::nullopt;
  return of_rows ? points_per_piece : points_per_piece / results;
}

/// The stage for each tile of its reduction axes.
Stage for_each_piece(Stage stage, const Tiling& tiling) {
  stage.indices.insert(stage.indices.begin(), tiling.tiles.begin(), tiling.tiles.end());
  stage.shape = extents_of(stage.indices);
  return stage;
}

/// Pieces are runs of terms, and are combined in order.
Tensor split_tuples_if_long(Stage stage) {
  GeneralReduce reduce = *stage.as<GeneralReduce>();
  const std::optional<int64_t> terms = terms_per_piece(stage);
  const Tiling tiling = terms ? tile(reduce.axes, *terms) : Tiling();
  if (tiling.tiles.empty()) return make_tensor(std::move(stage));
  Stage partial = for_each_piece(stage, tiling);
  GeneralReduce piece = reduce;
  piece.axes = tiling.within;
  Rewriter to_piece(tiling.substitution);
  for (Expr& term : piece.terms) term = to_piece(term);
  partial.body = piece;
  const Expr tuple = element(make_tensor(partial), partial.indices);
  reduce.axes = tiling.tiles;
  for (size_t i = 0; i < reduce.terms.size(); ++i) {
    partial.dtype = reduce.terms[i].dtype();
    partial.body = Component{tuple, i};
    reduce.terms[i] = element(make_tensor(partial), partial.indices);
  }
  stage.body = reduce;
  return make_tensor(std::move(stage));
}

}  // namespace

Tensor split_if_long(Stage stage) {
  if (stage.as<GeneralReduce>() != nullptr) return split_tuples_if_long(std::move(stage));
  const Reduce* reduce = stage.reduction();
  const std::optional<int64_t> terms = reduce != nullptr ? terms_per_piece(stage) : std::nullopt;
  if (!terms) return make_tensor(std::move(stage));

  if (reduce->axes.size() > 1 && reduces_one_run(stage)) stage.body = with_one_axis(*reduce);
  reduce = stage.reduction();
  const Tiling tiling = tile(reduce->axes, *terms);
  if (tiling.tiles.empty()) return make_tensor(std::move(stage));
  Stage partial = for_each_piece(stage, tiling);
  partial.body = Reduce{reduce->combine, tiling.within, Rewriter(tiling.substitution)(reduce->value)};
  stage.body = Reduce{reduce->combine, tiling.tiles, element(make_tensor(partial), partial.indices)};
  return make_tensor(std::move(stage));
}

std::vector<Tensor> split_long_reductions(const std::vector<Tensor>& tensors) {
  return rewrite_stages(tensors, split_if_long);
}

}  // namespace opsmith::detail
