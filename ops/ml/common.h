#pragma once

// What the operators of `ai.onnx.ml` share. The importer passes each list of numbers as the input that has
// its name, so it is a weight like any other. A string is its position in a table: see
// importer/translate/strings.h.

#include "opsmith/ops/onnx/common.h"

namespace opsmith::ops::onnx {

template <class Compute>
Registration define_ml(const std::string& name, const Compute& compute,
                       std::initializer_list<ParameterName> names, Location caller = {}) {
  return register_op_compute(name, compute, names, {"As ONNX defines it in ai.onnx.ml", onnx_ml_domain},
                             caller);
}

/// [samples, features]. A vector is one sample.
inline Tensor as_samples(const Tensor& x, DType dtype = f32) {
  expect_rank(x, "X", 1, 2);
  return cast_to(x.rank() == 1 ? reshape(x, {1, x.shape()[0]}) : x, dtype);
}

/// The one of two inputs that is given, such as labels that are integers or strings.
inline Tensor either(const Optional& numbers, const Optional& strings, const std::string& name) {
  const auto is_given = [](const Optional& list) { return list && count_of(list->shape()) != 0; };
  if (strings && is_given(strings)) return *strings;
  if (!numbers || !is_given(numbers)) refuse(name, "none", "integers or strings");
  return *numbers;
}

}  // namespace opsmith::ops::onnx
