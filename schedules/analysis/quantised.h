#pragma once

// A quantised factor is `(whole + offset) * scale`, however it was written:
//
//   factor                                     whole                 offset   scales
//   f32(q[k, n] - zp[n]) * s[n]                q[k, n]               -zp[n]   s[n]
//   select(inside, f32(q[k] - 3) * s, 0)       select(inside, q, 3)  -3       s
//   (f32(code[k]) - z[k / 32]) * s[k / 32]     code[k]               -z       s        within a block

#include "opsmith/schedules/analysis/ranges.h"

namespace opsmith::detail {

/// A float factor, as what changes along some axes times what does not.
struct Scaled {
  Expr rest;
  std::vector<Expr> scales = {};

  /// `value` times each of them.
  Expr applied_to(Expr value) const;
};

Scaled without_scales(const Expr& factor, const std::vector<Dim>& axes);

/// Only the i32 `whole` changes along the axes that it was found for, and it fits an i16.
struct Quantised {
  Expr whole;
  std::optional<Expr> offset = std::nullopt;   // An i32, or an f32 if it may be a fraction.
  std::optional<Expr> integer = std::nullopt;  // The sum of the two, where that too fits an i16.
  std::vector<Expr> scales = {};

  /// The product of the scales.
  Expr scale() const;
  /// As an f32.
  Expr value() const;
  /// The same factor with its `whole` in `range`, and with no offset if that can be. Nothing, if it is too
  /// wide.
  std::optional<Quantised> within(Interval range) const;
  std::optional<Quantised> within(DType dtype) const { return within({lowest(dtype), highest(dtype)}); }
};

std::optional<Quantised> as_quantised(const Expr& factor, const std::vector<Dim>& axes);

}  // namespace opsmith::detail
