#pragma once

// Which points of a domain read the element j? Each axis of the read is an equation in the domain's indices:
//
//   the read                 is solved by                       and leaves free
//   x[i, k]                  i = j0,  k = j1
//   x[8*i + k], k < 8        i = j / 8,  k = j % 8
//   x[i / 4]                 i = 4*j + r                        r < 4
//   x[2*i + k], k < 3        i = (j - k) / 2, if that is whole  k < 3         This one is a *window*.
//   x[i, label[i]]           i = j0, if label[j0] is j1
//   x[ids[i]]                nothing: it has to scatter

#include "opsmith/dsl/ir/expr_node.h"

namespace opsmith::detail {

struct IndexSolution {
  std::vector<Dim> values;  // Of the domain's indices, in the element's, the free ones and the windows'.
  std::vector<Dim> free;
  std::vector<Dim> bounds;                       // A point counts only where none of these is negative,
  std::vector<std::pair<Expr, Dim>> agreements;  // and where each of these positions is that index.
  /// Each window has an index that runs along the element's axis and beyond, as `j - k` does, and its value.
  std::vector<Dim> windows;
  std::vector<Dim> window_values;
};

/// The extents of `unknowns` use no index.
std::optional<IndexSolution> solve_for_indices(const std::vector<Dim>& unknowns,
                                               const std::vector<Expr>& positions,
                                               const std::vector<Dim>& element);

}  // namespace opsmith::detail
