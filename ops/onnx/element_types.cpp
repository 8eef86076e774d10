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
    {"uint64", u64}, {"complex64"}, {"complex128"}, {"bfloat16", bf16}, {"float8e4m3fn"}, {"float8e4m3fnuz"},
    {"float8e5m2"}, {"float8e5m2fnuz"}, {"uint4"}, {"int4"}, {"float4e2m1"}, {"float8e8m0"}, {"uint2"}, {"int2"}};
// clang-format on

bool is_listed(int64_t element_type) { return element_type >= 0 && element_type < std::ssize(element_types); }

}  // namespace

DType dtype_from(int64_t element_type) {
  if (const auto dtype = is_listed(element_type) ? element_types[element_type].dtype : std::nullopt) {
    return *dtype;
  }
  throw Error("got the unsupported element type " + element_type_name(element_type) +
              ", expected a bool, an integer of 8 to 64 bits or a float of 16 to 64");
}

std::string element_type_name(int64_t element_type) {
  return is_listed(element_type) ? element_types[element_type].name : std::to_string(element_type);
}

int64_t element_type_of(DType dtype) {
  return std::ranges::find(element_types, dtype, &ElementType::dtype) - std::begin(element_types);
}

}  // namespace opsmith::ops::onnx
