#pragma once

// For operators whose shapes depend on an input's elements. In a graph, the compiler knows the elements of
// small weights, and of what is worked out from those and from shapes.

#include "opsmith/base/array.h"
#include "opsmith/dsl/tensor.h"

namespace opsmith {

/// The elements of an integer tensor in row-major order, if all are constants or sizes.
std::optional<Shape> known_dims(const Tensor& tensor);
/// The elements, if all are constants.
std::optional<Array> known_constant(const Tensor& tensor);

/// The elements of a small integer tensor, as sizes. One that depends on data becomes a new symbol, which a
/// run binds once the tensor has been computed; the run fails if it is negative.
Shape as_dims(const Tensor& tensor, Location caller = {});

// These are for what decides a formula's structure, such as axes. Where that is not constant,
// `InferenceSession` compiles for each value that it meets, and anything else reports the input to fix.
Array as_constant(const Tensor& tensor, Location caller = {});
int64_t as_constant(const Dim& size, Location caller = {});

// These are for random operators to hash.

/// How many runs of the model came before this one.
Expr run_number();
/// It differs from run to run, and from process to process unless `set_seed` has been called.
Expr random_seed();

}  // namespace opsmith
