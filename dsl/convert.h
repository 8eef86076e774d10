#pragma once

#include "opsmith/dsl/tensor.h"

namespace opsmith {

/// To a float, it rounds once, to nearest even. A float to an integer truncates and saturates, with NaN as 0.
/// Integers wrap. To bool, it tests for non-zero. TBE's flag is accepted and has no effect.
Tensor cast_to(const Tensor& x, DType dtype, bool f1628_integer_flag = true, Location caller = {});

// These round to a whole number, and then convert it as `cast_to` does. Where `dtype` is a float that cannot
// hold every value of `x`, they choose the rounding of that conversion instead: `floor(x, f16)` is the
// largest f16 that is not above `x`.

Tensor ceil(const Tensor& x, DType dtype = i32, Location caller = {});
Tensor floor(const Tensor& x, DType dtype = i32, Location caller = {});
Tensor trunc(const Tensor& x, DType dtype = i32, Location caller = {});
/// Ties go to even. `decimals` keeps that many decimal places.
Tensor round(const Tensor& x, DType dtype = i32, int decimals = 0, Location caller = {});
/// Ties go away from zero, despite the name.
Tensor round_half_up(const Tensor& x, DType dtype = i32, Location caller = {});

}  // namespace opsmith
