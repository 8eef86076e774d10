#pragma once

// A *mask* is a part of a formula that, at one of its values, decides the result whatever the data is:
//
//   formula                        mask        hides at     shows where
//   select(j <= i, s, -inf)        j <= i      false        j <= i
//   s + bias[b, j]                 bias[b, j]  -inf         bias[b, j] > -1e30
//   s * lower[i, j]                lower[i, j] 0            lower[i, j] != 0

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

struct Mask {
  Expr node;
  Expr hiding;  // A constant.
  Expr shows;
};

/// What might be masks along `column` in a matmul's epilogue. Each reads only tensors that `is_given`. Only
/// one that `is_constant` is taken to mask by multiplying, since most other factors are plain data.
std::vector<Mask> possible_masks(const Matmul& matmul, const Dim& column,
                                 const std::function<bool(const Tensor&)>& is_given,
                                 const std::function<bool(const Tensor&)>& is_constant);

/// A `Rewriter`'s hook that carries a mask's constant through a formula. -inf stays whatever is added to it,
/// and 0 whatever multiplies it, since a NaN that is masked out need not reach the result.
Expr fold_masked(const Expr& node);

/// From `first` up to `end`, as i64.
struct ColumnRange {
  Expr first;
  Expr end;
};

/// The columns at which `shows` holds, if it is a conjunction of linear bounds on `column`.
std::optional<ColumnRange> solve_for(const Dim& column, const Expr& shows);

}  // namespace opsmith::detail
