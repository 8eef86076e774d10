#pragma once

#include "opsmith/dsl/tensor.h"

namespace opsmith {

/// Only `ne` is true of a NaN.
enum class Compare : uint8_t { lt, gt, le, ge, eq, ne };

enum class CompareMode : uint8_t {
  boolean,  // A bool per element.
  bit,      // A u8 per eight elements of the last axis, least significant bit first.
};

/// Compares `a` with a tensor like it, or with a scalar.
Tensor vcmp(const Tensor& a, const Operand& b, Compare operation = Compare::lt,
            CompareMode mode = CompareMode::boolean, Location caller = {});

/// `a` where `condition` holds, else `b`. The condition is a bool tensor, or the u8 mask of
/// `CompareMode::bit`.
Tensor vsel(const Tensor& condition, const Operand& a, const Operand& b, Location caller = {});

/// The same as NumPy has it: all three broadcast. The condition is a bool.
Tensor where(const Operand& condition, const Operand& a, const Operand& b, Location caller = {});

/// An operand that may be left out, as `{}` or `std::nullopt`.
using OptionalOperand = std::optional<Operand>;

/// `slhs` where `lhs operation rhs` holds, else `srhs`.
/// By default `rhs` is 2, `slhs` is `lhs`, and `srhs` is `rhs` if that is a tensor and otherwise 0.
Tensor vcmpsel(const Tensor& lhs, const OptionalOperand& rhs = {}, Compare operation = Compare::lt,
               const OptionalOperand& slhs = {}, const OptionalOperand& srhs = {}, Location caller = {});

}  // namespace opsmith
