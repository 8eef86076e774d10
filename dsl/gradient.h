#pragma once

#include "opsmith/dsl/tensor.h"

namespace opsmith {

/// One for each input. An integer or a bool has none.
using Gradients = std::vector<std::optional<Tensor>>;

/// The vector-Jacobian product: the gradients of the sum of all `outputs[i] * cotangents[i]`. They are
/// formulas like any others, so they fuse, and can be differentiated again. An input may be any tensor that
/// the outputs are made from, and one that they do not use gets zeros.
Gradients vjp(const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs,
              const std::vector<Tensor>& cotangents, Location caller = {});

/// The gradients of the sum of `y`'s elements.
Gradients grad(const Tensor& y, const std::vector<Tensor>& inputs, Location caller = {});

/// The same elements, which count as constants in a gradient.
Tensor stop_gradient(const Tensor& x, Location caller = {});

}  // namespace opsmith
