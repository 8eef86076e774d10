#pragma once

#include "opsmith/dsl/ir/call.h"

namespace opsmith::detail {

/// Checks a descriptor of the argument `name`, and returns its logical shape.
Shape checked_ori_shape(const Call& call, const TensorDesc& desc, const std::string& name);

TensorDesc desc_of(const Tensor& tensor);

}  // namespace opsmith::detail
