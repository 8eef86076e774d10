#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>

namespace opsmith {

// clang-format off
enum class DType : uint8_t {
  f16, bf16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64, boolean,
  i2, i4, u2, u4, f4e2m1, f8e4m3fn, f8e4m3fnuz, f8e5m2, f8e5m2fnuz, f8e8m0,
};
// clang-format on
using enum DType;

/// Those that formulas compute in.
inline constexpr DType all_dtypes[] = {f16, bf16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64, boolean};
/// Those that are only stored, moved and cast. They count as neither floats nor integers. In an array each
/// element takes a byte, as in `ml_dtypes`.
inline constexpr DType narrow_dtypes[] = {i2,       i4,         u2,     u4,         f4e2m1,
                                          f8e4m3fn, f8e4m3fnuz, f8e5m2, f8e5m2fnuz, f8e8m0};

/// Holds every value of every dtype exactly: it has at least 64 significant bits on x86-64 and aarch64.
using Number = long double;

constexpr bool is_float(DType dtype) { return dtype <= f64; }
constexpr bool is_signed_integer(DType dtype) { return dtype >= i8 && dtype <= i64; }
constexpr bool is_integer(DType dtype) { return dtype >= i8 && dtype <= u64; }
constexpr bool is_narrow(DType dtype) { return dtype > boolean; }
constexpr bool is_narrow_integer(DType dtype) { return dtype >= i2 && dtype <= u4; }
constexpr bool is_narrow_float(DType dtype) { return dtype >= f4e2m1; }

/// Bytes per element. A bool takes one.
int size_of(DType dtype);

/// The ends of a dtype's range: the infinities, for floats, but finite values for narrow ones.
Number lowest(DType dtype);
Number highest(DType dtype);

/// Converts as a kernel converts a float: to a float by rounding to nearest even; to an integer by
/// truncating and saturating, with NaN as 0; to bool by comparing with 0.
Number convert(Number value, DType dtype);

std::string to_string(DType dtype);
/// Takes our names ("f32") and NumPy's ("float32").
DType parse_dtype(std::string_view name);

/// The dtype that a C++ arithmetic type is stored as.
template <class T>
  requires std::is_arithmetic_v<T> && (sizeof(T) <= 8)
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return boolean;
  } else if constexpr (std::is_floating_point_v<T>) {
    return sizeof(T) == 4 ? f32 : f64;
  } else if constexpr (std::is_signed_v<T>) {
    return sizeof(T) == 1 ? i8 : sizeof(T) == 2 ? i16 : sizeof(T) == 4 ? i32 : i64;
  } else {
    return sizeof(T) == 1 ? u8 : sizeof(T) == 2 ? u16 : sizeof(T) == 4 ? u32 : u64;
  }
}

}  // namespace opsmith
