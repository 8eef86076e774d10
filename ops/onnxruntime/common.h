#pragma once

// The operators that onnxruntime adds to ONNX. An input or an attribute that one does not name is refused.

#include "opsmith/ops/onnx/common.h"
#include "opsmith/ops/onnxruntime/idle_attributes.h"

namespace opsmith::ops::onnx {

/// `idle` has the attributes that it takes only at their defaults.
template <class Compute>
Registration define_extension(const std::string& name, const Compute& compute,
                              std::initializer_list<ParameterName> names, const Attributes& idle = {},
                              Location caller = {}) {
  idle_attributes()[name] = idle;
  return register_op_compute(name, compute, names,
                             {"As onnxruntime defines it in com.microsoft", onnxruntime_domain}, caller);
}

/// The first result of another of these.
inline Tensor extension(const std::string& op, const std::vector<Optional>& inputs,
                        const Attributes& attributes = {}) {
  return call_op(onnxruntime_domain + ("::" + op), inputs, attributes)[0];
}

inline Tensor plus_any(const Tensor& x, const Optional& addend) {
  return addend ? x + broadcast(cast_to(*addend, x.dtype()), x.shape()) : x;
}

inline Tensor dequantised(const Tensor& x, const Tensor& scale, const Optional& zero, int axis = 1) {
  return standard("DequantizeLinear", {x, scale, zero}, {{"axis", axis}});
}

/// Those of the attributes that are given, to pass on.
inline Attributes with_lists(Attributes attributes, const std::map<std::string, List>& lists) {
  for (const auto& [name, list] : lists) {
    if (list) attributes.emplace(name, *list);
  }
  return attributes;
}

}  // namespace opsmith::ops::onnx
