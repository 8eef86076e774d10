#pragma once

#include "opsmith/dsl/expr.h"

namespace opsmith::ops::onnx {

enum class Interpolation : uint8_t { nearest, linear, cubic };

/// How far to each side of a coordinate the elements that count lie.
inline int reach_of(Interpolation mode) { return mode == Interpolation::cubic ? 2 : 1; }

/// What an element counts for at `distance` from a coordinate. The cubic is Keys's, with the parameter `a`.
inline Expr weight_at(const Expr& distance, Interpolation mode, double a = -0.75) {
  const Expr d = abs(distance);
  if (mode != Interpolation::cubic) return max(1 - d, 0);
  return select(d <= 1, ((((a + 2) * d) - (a + 3)) * d * d) + 1,
                select(d < 2, ((((d - 5) * d) + 8) * d - 4) * a, 0));
}

}  // namespace opsmith::ops::onnx
