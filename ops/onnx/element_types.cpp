#include "opsmith/ops/onnx/element_types.h"

#include <algorithm>
#include <optional>

#include "opsmith/base/error.h"

namespace opsmith::ops::onnx {
namespace {

struct ElementType {
  const char* name;
  std::optional<DType> dtype = std::nullopt;
};

// clang-format off
constexpr ElementType element_types[] = {
    {"undefined"}, {"float", f32}, {"uint8", u8}, {"int8", i8}, {"uint16", u16}, {"int16", i16}, {"int32", i32},
    {"int64", i64}, {"string"}, {"bool", boolean}, {"float16", f16}, {"double", f64}, {"uint32", u32},
    {"uint64", u64}, {"complex64"}, {"complex128"}, {"bfloat16", bf16}, {"float8e4m3fn", f8e4m3fn},
    {"float8e4m3fnuz", f8e4m3fnuz}, {"float8e5m2", f8e5m2}, {"float8e5m2fnuz", f8e5m2fnuz}, {"uint4", u4},
    {"int4", i4}, {"float4e2m1", f4e2m1}, {"float8e8m0", f8e8m0}, {"uint2", u2}, {"int2", i2},
    {"float6e2m3"}, {"float6e3m2"}};
// clang-format on

bool is_listed(int64_t element_type) { return element_type >= 0 && element_type < std::ssize(element_types); }

}  // namespace

std::optional<DType> supported_dtype(int64_t element_type) {
  return is_listed(element_type) ? element_types[element_type].dtype : std::nullopt;
}

DType dtype_from(int64_t element_type) {
  if (const std::optional<DType> dtype = supported_dtype(element_type)) return *dtype;
  throw Error("got the unsupported element type " + element_type_name(element_type) +
              ", expected a bool, an integer or a float");
}

std::string element_type_name(int64_t element_type) {
  return is_listed(element_type) ? element_types[element_type].name : std::to_string(element_type);
}

int64_t element_type_of(DType dtype) {
  return std::ranges::find(element_types, dtype, &ElementType::dtype) - std::begin(element_types);
}

}  // namespace opsmith::ops::onnx
