#pragma once

// From a model's raw scores, which are [samples, targets], to its results.

#include "opsmith/ops/ml/common.h"

namespace opsmith::ops::onnx {

enum class PostTransform : uint8_t { NONE, SOFTMAX, LOGISTIC, SOFTMAX_ZERO, PROBIT };

Tensor post_transformed(const Tensor& scores, PostTransform transform);

/// Each sample's label, and its scores. With two labels there may be only the second's score. The first's is
/// then its negative, or if that `is_probability` what it leaves of 1.
Tensors labelled(const Tensor& scores, const Tensor& labels, PostTransform transform,
                 bool is_probability = false);

}  // namespace opsmith::ops::onnx
