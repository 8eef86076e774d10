#pragma once

#include "opsmith/dsl/ir/stage.h"

namespace opsmith::detail {

/// Splits each long reduction that has too few results to share among threads, as Halide's `rfactor` does:
///
///   y = sum over k < 1000000 of x[k]    ->    partial[p] = sum over k < 32768 of x[32768*p + k]
///                                             y = sum over p < 31 of partial[p]
///
/// The pieces do not depend on the number of threads, and so neither does the answer.
std::vector<Tensor> split_long_reductions(const std::vector<Tensor>& tensors);
Tensor split_if_long(Stage stage);

}  // namespace opsmith::detail
