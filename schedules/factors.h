#pragma once

// How a contraction is recognised, and what each of its factors and axes is for.

#include "opsmith/schedules/group.h"

namespace opsmith::detail {

/// The two factors of a sum of products, if each has one of `rows` to itself, so that every element of either
/// is used many times. Matrix products and convolutions look like this, whoever wrote them.
std::optional<std::pair<Expr, Expr>> contraction_factors(Op combine, const Expr& value,
                                                         const std::vector<Dim>& rows);

struct Roles {
  Expr packed;
  Expr direct;
  Dim column;              // The packed factor's own row.
  std::vector<Dim> lines;  // The direct factor's, taken together as one axis.
  std::vector<Dim> batch;  // The other rows.
};

/// Nothing unless the group's one fold is a contraction.
std::optional<Roles> contraction_roles(const Group& group);

/// The direct factor is used in the innermost loop, which has no instruction to spare. So where a formula
/// works it out in place, such as with a select for padding, this gives it a stage of its own.
std::vector<Tensor> store_direct_factors(const std::vector<Tensor>& tensors);

/// Each contraction among `stages`, which are in order, and each map of one through which all of its uses
/// pass. Storing such a map instead of the contraction costs nothing more.
std::vector<Tensor> ends_of_contractions(const std::vector<Tensor>& stages,
                                         const std::vector<Tensor>& results);

}  // namespace opsmith::detail
