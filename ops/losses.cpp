// Softmax, and the losses.

#include "opsmith/dsl/require.h"
#include "opsmith/ops/common.h"

namespace opsmith::ops {
namespace {

Tensor softmax(const Tensor& x, int axis, ImplMode impl_mode) {
  return cast_to(softmax_of(widened(x), axis, impl_mode, MaskedRows::nan), x.dtype());
}
const auto softmax_op = register_op_compute("Softmax", softmax, {"x", {"axis", -1}},
                                            builtin("exp(x) / sum(exp(x)) along `axis`"));

/// The peak's own term of 1 stays out of the sum, or a confident prediction's small loss would round to 0.
Tensor log_softmax(const Tensor& x, int axis) {
  const Tensor wide = widened(x);
  const Tensor lowered = wide - reduce_max(wide, axis, /*keepdims=*/true);
  const Tensor is_peak = lowered == 0;
  const Tensor ties = reduce_sum(cast_to(is_peak, lowered.dtype()), axis, /*keepdims=*/true) - 1;
  const Tensor rest = reduce_sum(vsel(is_peak, 0, vexp(lowered)), axis, /*keepdims=*/true);
  return cast_to(lowered - vlog1p(ties + rest), x.dtype());
}
const auto log_softmax_op = register_op_compute("LogSoftmax", log_softmax, {"x", {"axis", -1}},
                                                builtin("x - log(sum(exp(x))) along `axis`"));

std::vector<Tensor> cross_entropy(const Tensor& logits, const Tensor& labels) {
  const Tensor logs = log_softmax(widened(logits, "logits"), -1);
  const Tensor wanted = widened_like(labels, "labels", logits);
  const Tensor terms = vsel(wanted == 0, 0, vmul(wanted, logs));  // A class that is masked out costs nothing.
  return {cast_to(-reduce_sum(terms, -1), logits.dtype()), cast_to(vexp(logs) - wanted, logits.dtype())};
}
const auto cross_entropy_op =
    register_op_compute("SoftmaxCrossEntropyWithLogits", cross_entropy, {"logits", "labels"},
                        builtin("The loss of each row against a distribution, and its gradient"));

std::vector<Tensor> sparse_cross_entropy(const Tensor& logits, const Tensor& labels) {
  para_check::check_dtype(labels.dtype(), {i32, i64}, "labels");
  const Dim classes = logits.shape()[-1];
  const Shape rows = std::vector(logits.shape().begin(), logits.shape().end() - 1);
  expect_shape(labels, "labels", rows);
  const Tensor wide = cast_to(labels, i64);
  const Tensor checked = require(wide, vand(wide >= 0, wide < classes),
                                 "got a label outside the classes, expected 0 up to their number");
  const Tensor each_row = broadcast(checked, rows);
  const Tensor logs = log_softmax(widened(logits, "logits"), -1);
  const auto loss = [&](Indices i) {
    i.emplace_back(each_row(i));
    return cast(-logs(i), logits.dtype());
  };
  const auto gradient = [&](const Indices& i) {
    const Expr is_label = each_row(Indices(i.begin(), i.end() - 1)) == i.back();
    return cast(exp(logs(i)) - cast(is_label, logs.dtype()), logits.dtype());
  };
  return {compute(rows, loss), compute(logits.shape(), gradient)};
}
const auto sparse_cross_entropy_op =
    register_op_compute("SparseSoftmaxCrossEntropyWithLogits", sparse_cross_entropy, {"logits", "labels"},
                        builtin("The loss of each row against a class, and its gradient"));

enum class Reduction : uint8_t { none, sum, mean };

using Loss = std::function<Expr(const Expr& x, const Expr& target)>;

Tensor reduced_loss(const Tensor& x, const Tensor& target, Reduction reduction, const Loss& loss) {
  const Tensor a = widened(x);
  const Tensor b = broadcast(widened_like(target, "target", x), x.shape());
  const Tensor losses = compute(x.shape(), [&](const Indices& i) { return loss(a(i), b(i)); });
  const Axes axes = reduction == Reduction::none ? Axes() : axes_from(0, x);
  return cast_to(reduction == Reduction::mean ? reduce_mean(losses, axes) : reduce_sum(losses, axes),
                 x.dtype());
}

Registration register_loss(const std::string& name, const Loss& loss, const std::string& doc,
                           Location caller = {}) {
  const auto function = [loss](const Tensor& x, const Tensor& target, Reduction reduction) {
    return reduced_loss(x, target, reduction, loss);
  };
  return register_op_compute(name, function, {"x", "target", {"reduction", "mean"}}, builtin(doc), caller);
}

[[maybe_unused]] const Registration elementwise_losses[] = {
    register_loss(
        "L1Loss", [](const Expr& x, const Expr& target) { return abs(x - target); }, "|x - target|"),
    register_loss(
        "MseLoss", [](const Expr& x, const Expr& target) { return (x - target) * (x - target); },
        "(x - target) squared"),
    register_loss(
        "SigmoidCrossEntropyWithLogits",
        [](const Expr& x, const Expr& target) {
          // An infinite logit on the right side costs nothing.
          const Expr wrong = select(x > 0, 1 - target, target);
          return select(wrong == 0, wrong, abs(x) * wrong) + log1p(exp(-abs(x)));
        },
        "The cross entropy of sigmoid(x) against a probability"),
};

Tensor smooth_l1(const Tensor& x, const Tensor& target, double beta, Reduction reduction) {
  return reduced_loss(x, target, reduction, [&](const Expr& a, const Expr& b) {
    const Expr distance = abs(a - b);
    return select(distance < beta, 0.5 * distance * distance / beta, distance - (0.5 * beta));
  });
}
const auto smooth_l1_op =
    register_op_compute("SmoothL1Loss", smooth_l1, {"x", "target", {"beta", 1}, {"reduction", "mean"}},
                        builtin("Quadratic in x - target within `beta` of 0, and linear beyond"));

}  // namespace
}  // namespace opsmith::ops
