#pragma once

#include "opsmith/base/array.h"
#include "opsmith/dsl/tensor.h"

namespace opsmith {

/// A placeholder and its contents.
struct Feed {
  Tensor placeholder;
  Array array;
};

/// Evaluates a formula stage by stage and element by element: the slow, plain answer that kernels are held
/// to.
///
/// Arithmetic rounds exactly as a kernel's does. Math functions and reductions are worked out in extended
/// precision and rounded once. `sizes` gives the symbols that no feed's shape determines. Arrays are in the
/// tensors' formats, as a kernel's are.
std::vector<Array> interpret(const std::vector<Tensor>& results, const std::vector<Feed>& feeds,
                             const Sizes& sizes = {}, Location caller = {});
std::vector<Array> interpret(std::initializer_list<Tensor> results, const std::vector<Feed>& feeds,
                             const Sizes& sizes = {}, Location caller = {});
Array interpret(const Tensor& result, const std::vector<Feed>& feeds, const Sizes& sizes = {},
                Location caller = {});

}  // namespace opsmith
