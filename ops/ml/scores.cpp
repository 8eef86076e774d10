#include "opsmith/ops/ml/scores.h"

#include <numbers>

namespace opsmith::ops::onnx {
namespace {

/// The normal distribution's quantile, by Winitzki's approximation of the inverse of erf, as the other
/// runtimes have it.
Expr probit(const Expr& p) {
  constexpr double a = 0.147;
  const Expr x = (2 * p) - 1;
  const Expr logarithm = log((1 - x) * (1 + x));
  const Expr middle = (2 / (std::numbers::pi * a)) + (logarithm / 2);
  const Expr size = std::numbers::sqrt2 * sqrt(sqrt((middle * middle) - (logarithm / a)) - middle);
  return select(x < 0, -size, size);
}

}  // namespace

Tensor post_transformed(const Tensor& scores, PostTransform transform) {
  constexpr double least_score = 1e-7;  // Any that is smaller counts as 0.
  switch (transform) {
    case PostTransform::SOFTMAX: return library("Softmax", {scores});
    case PostTransform::LOGISTIC: return vsigmoid(scores);
    case PostTransform::SOFTMAX_ZERO:
      return library("Softmax", {vsel(vabs(scores) > least_score, scores, -INFINITY)});
    case PostTransform::PROBIT: return each(scores, probit);
    default: return scores;
  }
}

Tensors labelled(const Tensor& scores, const Tensor& labels, PostTransform transform, bool is_probability) {
  Tensor all = scores;
  if (scores.shape()[1] == 1 && count_of(labels.shape()) == 2) {
    all = concat({is_probability ? 1 - scores : -scores, scores}, 1);
  }
  expect_shape(labels, "the labels", {all.shape()[1]});
  return {gather(labels, argmax(all, 1)), post_transformed(all, transform)};
}

namespace {

const auto post_transform_op = define_step("PostTransform", post_transformed, {"scores", "transform"},
                                           "A regressor's results, from its raw scores");
const auto labelled_op =
    define_step("Labelled", labelled, {"scores", "labels", "transform", {"is_probability", false}},
                "A classifier's results, from its raw scores");

}  // namespace
}  // namespace opsmith::ops::onnx
