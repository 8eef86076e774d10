#pragma once

// What the kinds of attention share. Heads are [batch, heads, positions, size].

#include "opsmith/ops/onnx/common.h"

namespace opsmith::ops::onnx {

/// From heads already, or from [batch, positions, heads * size].
Tensor by_head(const Tensor& x, const std::string& name, std::optional<int64_t> heads);
Tensor heads_merged(const Tensor& x);

/// Each query's products with the keys, by default over the root of their size. Neighbouring heads of the
/// queries may share one of the keys, and of the values.
Tensor scores_of(const Tensor& queries, const Tensor& keys, std::optional<float> scale);
/// `cap * tanh(scores / cap)`, unless the cap is 0. It comes before any mask, whose infinities it would undo.
Tensor soft_capped(const Tensor& scores, float cap);
/// The softmax of each query's scores, but zeros where all of those are masked.
Tensor weights_of(const Tensor& scores, ImplMode impl_mode);
Tensor mixed_by(const Tensor& weights, const Tensor& values);

/// Turns the first pairs of each head. `cosines` and `sines` are [batch, positions, pairs].
Tensor rotated(const Tensor& heads, const Tensor& cosines, const Tensor& sines, bool is_interleaved);

}  // namespace opsmith::ops::onnx
