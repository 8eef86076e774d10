// Operators whose number of results depends on data.

#include <cmath>

#include "opsmith/dsl/order.h"
#include "opsmith/dsl/scatter.h"
#include "opsmith/ops/onnx/common.h"

namespace opsmith::ops::onnx {
namespace {

Tensor positions_up_to(const Dim& count) {
  return compute({count}, [](const Index& i) { return i; });
}

/// `count` elements, with each of `values` at its place. A negative place drops it.
Tensor sent_to(const Tensor& places, const Tensor& values, const Dim& count) {
  return scatter(broadcast(0, {count}, values.dtype()), reshape(places, {count_of(places.shape()), 1}),
                 values, ScatterOp::update, 0, /*is_ref=*/false);
}

/// The positions at which a vector of bools is true.
Tensor true_positions(const Tensor& mask) {
  const Tensor ones = cast_to(mask, i64);
  return sent_to(vsel(mask, cumsum(ones, 0) - 1, -1), positions_up_to(mask.shape()[0]),
                 size_from(reduce_sum(ones, 0)()));
}

/// A row for each axis of `shape`, with the coordinates of the row-major `positions`.
Tensor coordinates_of(const Tensor& positions, const Shape& shape) {
  return compute({shape.rank(), positions.shape()[0]}, [&](const Index& axis, const Index& i) {
    Exprs each;
    for (int a = 0; a < shape.rank(); ++a) {
      each.push_back(positions(i) / count_of(part(shape, a + 1)) % shape[a]);
    }
    return pick(each, axis);
  });
}

Tensor non_zero(const Tensor& x) {
  return coordinates_of(true_positions(flat(cast_to(x, boolean))), x.shape());
}
const auto non_zero_op = define("NonZero", non_zero, {"X"});

Tensor compress(const Tensor& x, const Tensor& condition, std::optional<int> axis) {
  expect_rank(condition, "condition", 1, 1);
  return standard("Gather", {axis ? x : flat(x), true_positions(condition)}, {{"axis", axis.value_or(0)}});
}
const auto compress_op = define("Compress", compress, {"input", "condition", "axis"});

Tensor ascending_order(const Tensor& x) {
  return sort(x, 0, SortDirection::ascend, SortReturn::indices, i64)[0];
}

/// A stable sort for each column, from the last.
Tensor order_of_rows(const Tensor& rows) {
  Tensor order = positions_up_to(rows.shape()[0]);
  for (int64_t column = as_constant(rows.shape()[1]); column-- > 0;) {
    order = gather(order, ascending_order(compute(order.shape(),
                                                  [&](const Index& i) { return rows(order(i), column); })));
  }
  return order;
}

Tensors unique(const Tensor& x, std::optional<int> axis, bool sorted) {
  const Tensor source = axis ? x : flat(x);
  const Tensor items = move_axis(source, axis.value_or(0), 0);
  const Dim total = items.shape()[0];
  const Tensor rows = reshape(items, {total, count_of(part(items.shape(), 1))});
  const Tensor order = order_of_rows(rows);
  const Tensor is_new = compute({total}, [&](const Index& i) {
    const Axis column = reduce_axis(rows.shape()[1]);
    return i == 0 || maximum(rows(order(i), column) != rows(order(i - 1), column), column);
  });
  const Tensor starts = true_positions(is_new);
  const Dim count = starts.shape()[0];
  Tensor firsts = gather(order, starts);
  Tensor inverse = sent_to(order, cumsum(cast_to(is_new, i64), 0) - 1, total);
  Tensor counts = compute(
      {count}, [&](const Index& i) { return select(i + 1 < count, starts(i + 1), total) - starts(i); });
  if (!sorted) {
    const Tensor by_appearance = ascending_order(firsts);
    firsts = gather(firsts, by_appearance);
    inverse = gather(sent_to(by_appearance, positions_up_to(count), count), inverse);
    counts = gather(counts, by_appearance);
  }
  return {gather(source, firsts, axis.value_or(0)), firsts, inverse, counts};
}
const auto unique_op = define("Unique", unique, {"X", "axis", {"sorted", true}});

// NonMaxSuppression is a loop. Each box of each class has a rank: the turn that chose it, or one of these.
constexpr int undecided = -1;
constexpr int suppressed = -2;

Tensor any_undecided(const Tensor& ranks) { return reduce_any(ranks == undecided, axes_from(0, ranks)); }

Tensors suppression_start(const Tensor& boxes, const Tensor& scores, const Optional& threshold) {
  expect_rank(scores, "scores", 3, 3);
  expect_shape(boxes, "boxes", {scores.shape()[0], scores.shape()[2], 4});
  const Tensor ranks = each(scores, [&](const Expr& score) {
    return cast(select(threshold ? score > scalar(*threshold) : score == score, undecided, suppressed), i64);
  });
  return {any_undecided(ranks), ranks};
}
const auto suppression_start_op =
    define_step("SuppressionStart", suppression_start, {"boxes", "scores", "score_threshold"},
                "Whether any box of a NonMaxSuppression is a candidate, and their ranks");

Expr intersection_over_union(const Tensor& boxes, const Index& batch, const Index& a, const Index& b,
                             bool is_centred) {
  const auto edges = [&](const Index& box, int axis) -> std::pair<Expr, Expr> {
    const Expr first = boxes(batch, box, axis);
    const Expr second = boxes(batch, box, axis + 2);
    if (is_centred) return {first - (second / 2), first + (second / 2)};
    return {min(first, second), max(first, second)};
  };
  Expr shared = 1;
  Expr area_a = 1;
  Expr area_b = 1;
  for (const int axis : {0, 1}) {
    const auto [low_a, high_a] = edges(a, axis);
    const auto [low_b, high_b] = edges(b, axis);
    shared = shared * max(min(high_a, high_b) - max(low_a, low_b), 0);
    area_a = area_a * (high_a - low_a);
    area_b = area_b * (high_b - low_b);
  }
  return shared / (area_a + area_b - shared);
}

Tensors suppression_turn(const Tensor& turn, const Tensor& ranks, const Tensor& boxes, const Tensor& scores,
                         const Optional& threshold, bool is_centred) {
  const Tensor is_open = ranks == undecided;
  const Tensor top = reduce_max(vsel(is_open, scores, -INFINITY), 2);
  const Tensor best = compute(top.shape(), [&](const Index& batch, const Index& kind) {
    const Axis box = reduce_axis(scores.shape()[2]);
    return minimum(select(is_open(batch, kind, box) && scores(batch, kind, box) == top(batch, kind), box,
                          scores.shape()[2]),
                   box);
  });
  const Tensor next = compute(ranks.shape(), [&](const Index& batch, const Index& kind, const Index& box) {
    const Expr overlaps = intersection_over_union(boxes, batch, box, best(batch, kind), is_centred) >
                          (threshold ? scalar(*threshold) : 0);
    const Expr verdict =
        select(box == best(batch, kind), turn(), cast(select(overlaps, suppressed, undecided), i64));
    return select(is_open(batch, kind, box), verdict, ranks(batch, kind, box));
  });
  return {any_undecided(next), next};
}
const auto suppression_turn_op =
    define_step("SuppressionTurn", suppression_turn,
                {"turn", "ranks", "boxes", "scores", "iou_threshold", {"center_point_box", false}},
                "Chooses each class's best box, and suppresses those that overlap it");

Tensor suppression_result(const Tensor& ranks) {
  const Tensor counts = flat(reduce_sum(cast_to(ranks >= 0, i64), 2));
  const Tensor starts = reshape(cumsum(counts, 0, /*exclusive=*/true), replaced(ranks.shape(), 2, 1));
  const Tensor chosen = sent_to(vsel(ranks >= 0, starts + ranks, -1),
                                positions_up_to(count_of(ranks.shape())), size_from(reduce_sum(counts, 0)()));
  return transpose(coordinates_of(chosen, ranks.shape()), {1, 0});
}
const auto suppression_result_op = define_step("SuppressionResult", suppression_result, {"ranks"},
                                               "The batch, class and box of each choice, in order");

}  // namespace
}  // namespace opsmith::ops::onnx
