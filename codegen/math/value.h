#pragma once

// Machine arithmetic as ordinary C++ expressions. Each operation on a `Value` appends one instruction to its
// block, so a value that is used twice is computed once.

#include <functional>
#include <vector>

#include "opsmith/base/dtype.h"

namespace opsmith::detail {

class Block;

/// The 16-bit floats and the narrow dtypes travel as their bits.
constexpr DType value_dtype(DType dtype) {
  return is_narrow(dtype) ? u8 : dtype == f16 || dtype == bf16 ? u16 : dtype;
}

/// A scalar or a vector of such a dtype.
/// Scalars broadcast, and a literal takes the dtype of what it meets.
struct Value {
  template <class T>
    requires std::is_arithmetic_v<T>
  Value(T literal) : literal(static_cast<Number>(literal)) {}
  Value(Block* block, int id, DType dtype, int lanes) : block(block), id(id), dtype(dtype), lanes(lanes) {}

  /// A constant in the same block.
  Value constant(Number value, DType type) const;
  Value constant(Number value) const { return constant(value, dtype); }

  Block* block = nullptr;  // Null for a literal.
  int id = 0;
  DType dtype = f32;
  int lanes = 1;
  Number literal = 0;
};

// Floats round after each operation, as IEEE 754 says, and integers wrap.
Value operator+(const Value& a, const Value& b);
Value operator-(const Value& a, const Value& b);
Value operator*(const Value& a, const Value& b);
/// Integers truncate, and trap where the machine does.
Value operator/(const Value& a, const Value& b);

Value operator<(const Value& a, const Value& b);
Value operator==(const Value& a, const Value& b);
Value operator&(const Value& a, const Value& b);
Value operator|(const Value& a, const Value& b);
Value operator^(const Value& a, const Value& b);
Value operator~(const Value& a);
/// The result is undefined for a count outside [0, bits).
Value operator<<(const Value& a, const Value& count);
Value operator>>(const Value& a, const Value& count);

inline Value operator>(const Value& a, const Value& b) { return b < a; }
inline Value operator!=(const Value& a, const Value& b) { return ~(a == b); }
inline Value is_nan(const Value& x) { return x != x; }

/// An undefined value on the side that is not taken does no harm.
Value select(const Value& condition, const Value& if_true, const Value& if_false);

/// `a * b + c`, as one FMA where the target has it. Halide offers that only along with all of fast-math, so
/// the result is undefined unless everything is finite, and a chain of these through `c` may be regrouped.
Value multiply_add(const Value& a, const Value& b, const Value& c);

/// The ops of these names.
Value dot(const Value& a, const Value& b);
Value dot_bytes(const Value& a, const Value& b);
Value add_dot_bytes(const Value& a, const Value& b, const Value& sum);
Value add_byte_pairs(const Value& a, const Value& b, const Value& sum);
Value widen_pair(const Value& bytes);

/// The machine's conversion. From a float, unless it widens, it is undefined out of range and may lose the
/// sign of 0.
Value raw_cast(const Value& x, DType dtype);
Value reinterpret(const Value& x, DType dtype);

/// Whether the target converts between f32 and f16 in hardware, and those conversions. Narrowing has the
/// limits of `raw_cast`.
bool has_f16_conversions(const Value& any);
Value hardware_f16_to_f32(const Value& bits);
Value hardware_f32_to_f16(const Value& x);

Value sqrt(const Value& x);
Value floor(const Value& x);
Value ceil(const Value& x);
Value trunc(const Value& x);
Value round(const Value& x);

/// `table[index]`, as u32.
Value look_up(const std::vector<uint32_t>& table, const Value& index);
/// `select(condition, rare(), usual)`, but it branches round `rare` when no lane needs it.
Value select_rarely(const Value& condition, const std::function<Value()>& rare, const Value& usual);

using Values = std::vector<Value>;
/// Applies `step` to the integers in `state` until `is_busy` is false in every lane, or `limit` times.
/// A lane that is not busy takes the further steps too.
Values iterate(int limit, const Values& state, const std::function<Value(const Values&)>& is_busy,
               const std::function<Values(const Values&)>& step);

}  // namespace opsmith::detail
