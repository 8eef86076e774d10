#pragma once

// The operators that onnxruntime adds to ONNX. An input or an attribute that one does not name is refused.

#include "opsmith/ops/onnx/common.h"

namespace opsmith::ops::onnx {

template <class Compute>
Registration define_extension(const std::string& name, const Compute& compute,
                              std::initializer_list<ParameterName> names, Location caller = {}) {
  return register_op_compute(name, compute, names,
                             {"As onnxruntime defines it in com.microsoft", onnxruntime_domain}, caller);
}

inline Tensor plus_any(const Tensor& x, const Optional& addend) {
  return addend ? x + broadcast(cast_to(*addend, x.dtype()), x.shape()) : x;
}

}  // namespace opsmith::ops::onnx
