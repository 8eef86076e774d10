#pragma once

#include <optional>

#include "opsmith/base/dtype.h"

namespace opsmith::ops::onnx {

std::optional<DType> supported_dtype(int64_t element_type);
/// From the number of a `TensorProto.DataType`. It refuses those that have no dtype by name.
DType dtype_from(int64_t element_type);
/// As onnxruntime spells it: "float", "int64".
std::string element_type_name(int64_t element_type);
int64_t element_type_of(DType dtype);

}  // namespace opsmith::ops::onnx
