#pragma once

// A domain whose extents differ from point to point is brought into a box, with no more work than it had:
//
//   sum over k in [first[b], end[b]) of     the read     becomes
//   q[b] * x[k]                             q[b]         the same ragged sum, for each b
//                                           x[k]         for each k, a sum over the few b that can cover it
//   x[b, k]                                 x[b, k]      all of b and k, under a mask

#include "opsmith/dsl/gradients/stage_writer.h"

namespace opsmith::detail {

/// All points that any extent allows.
struct Enclosure {
  std::vector<Dim> indices;
  Expr is_inside;
  std::vector<Expr> formulas;  // In those indices.
};
Enclosure enclosed(const StageWriter& writer, const Domain& domain, std::vector<Expr> formulas);

struct BoxedRead {
  std::vector<Dim> indices;
  std::vector<Expr> positions;
  Expr value;
};
/// The same sum of `value` at `positions`.
BoxedRead in_a_box(const StageWriter& writer, const Domain& domain, const std::vector<Expr>& positions,
                   const Expr& value);

}  // namespace opsmith::detail
