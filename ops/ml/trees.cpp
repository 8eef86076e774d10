// Every sample goes down every tree a level at a time, with no branch. The importer lays the trees out for
// that: see importer/translate/forest.h.

#include "opsmith/dsl/recurrence.h"
#include "opsmith/ops/ml/common.h"

namespace opsmith::ops::onnx {
namespace {

enum class Aggregate : uint8_t { AVERAGE, SUM, MIN, MAX };

/// [samples, groups * width], from `roots` of [groups, trees] and `leaves` of [leaves, width].
Tensor forest_scores(const Tensor& x, const Tensor& roots, const Tensor& features, const Tensor& thresholds,
                     const Tensor& children, const Tensor& leaves, const Optional& base, int64_t depth,
                     int64_t feature_count, bool has_negated, Aggregate aggregate, int64_t tree_count) {
  const Tensor given = slice_along(as_samples(x, thresholds.dtype()), 1, 0, feature_count);
  const Tensor samples = has_negated ? concat({given, -given}, 1) : given;
  const Shape shape = chain({samples.shape()[0]}, roots.shape());
  const auto descend = [&](const Tensors& state, const Tensors&) {
    return Scanned{{compute(shape,
                            [&](const Index& n, const Index& group, const Index& tree) {
                              const Expr slot = state[0](n, group, tree);
                              return children(slot) +
                                     cast(!(samples(n, features(slot)) <= thresholds(slot)), i32);
                            })},
                   {}};
  };
  const Tensor ends =
      scan(descend, Tensors{broadcast(roots, shape)}, Tensors{broadcast(0, {depth}, i32)}).state[0];

  const Tensor totals = compute(
      {shape[0], shape[1], leaves.shape()[1]}, [&](const Index& n, const Index& group, const Index& j) {
        const Axis tree = reduce_axis(shape[2]);
        const Expr value = leaves(features(ends(n, group, tree)), j);
        if (aggregate == Aggregate::SUM) return sum(value, tree);
        if (aggregate == Aggregate::AVERAGE) return sum(value, tree) / static_cast<double>(tree_count);
        // A leaf that says nothing of a target has the identity there.
        const Expr extreme = aggregate == Aggregate::MIN ? minimum(value, tree) : maximum(value, tree);
        return select(abs(extreme) == INFINITY, 0, extreme);
      });
  const Tensor scores = reshape(totals, {shape[0], shape[1] * leaves.shape()[1]});
  return base ? scores + cast_to(*base, scores.dtype()) : scores;
}
const auto forest_scores_op =
    define_step("ForestScores", forest_scores,
                {"X", "roots", "features", "thresholds", "children", "leaves", "base_values", "depth",
                 "feature_count", "has_negated", "aggregate", "tree_count"},
                "The raw scores of an ensemble of trees");

}  // namespace
}  // namespace opsmith::ops::onnx
