#include "opsmith/dsl/matmul.h"
#include "opsmith/ops/ml/scores.h"

namespace opsmith::ops::onnx {
namespace {

Tensor linear_scores(const Tensor& x, const Tensor& coefficients, const Optional& intercepts,
                     const Dim& targets) {
  return matmul(as_samples(x), reshape(coefficients, {targets, -1}),
                {.trans_b = true, .tensor_bias = intercepts});
}

Tensor linear_regressor(const Tensor& x, const Tensor& coefficients, const Optional& intercepts,
                        int64_t targets, PostTransform transform) {
  expect_positive(targets, "targets");
  return post_transformed(linear_scores(x, coefficients, intercepts, targets), transform);
}
const auto linear_regressor_op =
    define_ml("LinearRegressor", linear_regressor,
              {"X", "coefficients", "intercepts", {"targets", 1}, {"post_transform", "NONE"}});

Tensors linear_classifier(const Tensor& x, const Tensor& coefficients, const Optional& intercepts,
                          const Optional& integers, const Optional& strings, int /*multi_class*/,
                          PostTransform transform) {
  const Tensor labels = either(integers, strings, "the labels");
  const Tensor scores =
      linear_scores(x, coefficients, intercepts, count_of(intercepts.value_or(labels).shape()));
  return labelled(scores, labels, transform);
}
const auto linear_classifier_op = define_ml("LinearClassifier", linear_classifier,
                                            {"X",
                                             "coefficients",
                                             "intercepts",
                                             "classlabels_ints",
                                             "classlabels_strings",
                                             {"multi_class", 0},
                                             {"post_transform", "NONE"}});

}  // namespace
}  // namespace opsmith::ops::onnx
