#pragma once

// How formulas and offsets use their axes.

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

bool uses(const Expr& value, const Dim& axis);
bool uses_any(const Expr& value, const std::vector<Dim>& axes);
/// Those of `axes` that `value` uses.
std::vector<Dim> used_by(const Expr& value, std::vector<Dim> axes);
/// Those that `own` uses and `other` does not.
std::vector<Dim> own_axes(const Expr& own, const Expr& other, std::vector<Dim> axes);
/// Those whose extent is not 1.
std::vector<Dim> without_units(std::vector<Dim> axes);

/// The index variables of a stage's reads, in the order of the axes that they index.
std::vector<Dim> in_memory_order(const Expr& value);

/// `axes`, outermost first, if `offset` is the row-major offset of all of them. For `12*j + 4*k + i`, with i
/// < 4 and k < 3, that is {j, k, i}.
std::optional<std::vector<Dim>> decode_offset(const Dim& offset, std::vector<Dim> axes);

/// A size that divides the axis's extent, and that one of `dims` divides the axis by.
std::optional<Dim> divisor_of(const Dim& axis, const std::vector<Dim>& dims);

/// The indices of a read that fusion can see through. Nothing, if one depends on data or the tensor may be
/// empty.
inline std::optional<std::vector<Dim>> site_indices(const Expr& read) {
  return read->may_be_empty ? std::nullopt : static_indices(read);
}

/// Merges axes that all tensors lay out as one, and splits those that an index divides, so that inner loops
/// are long and have no division in them. `y[8*i + j] = x[8*i + j]` becomes `y[i] = x[i]`.
Group simplify_axes(Group group);

}  // namespace opsmith::detail
