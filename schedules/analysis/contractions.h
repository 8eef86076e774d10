#pragma once

// How a contraction is recognised, and what each of its factors and axes is for.

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

inline bool is_dot_product(const Expr& value) { return value->op == Op::dot || value->op == Op::dot_bytes; }
bool is_sum_of_products(Op combine, const Expr& value);

/// The two factors of a sum of products, if each has one of `rows` to itself, so that every element of either
/// is used many times. Matrix products and convolutions look like this, whoever wrote them. Weights that have
/// been put in panels count even if the other factor is a single line.
std::optional<std::pair<Expr, Expr>> contraction_factors(Op combine, const Expr& value,
                                                         const std::vector<Dim>& rows);
bool is_contraction(const Stage& stage);

/// The rows that `own` uses and `other` does not.
std::vector<Dim> own_rows(const Expr& own, const Expr& other, std::vector<Dim> rows);
bool uses(const Expr& value, const Dim& axis);
bool uses_any(const Expr& value, const std::vector<Dim>& axes);

struct Roles {
  Expr packed;
  Expr direct;
  Dim column;                 // The packed factor's own row.
  std::vector<Dim> lines;     // The direct factor's, taken together as one axis.
  std::vector<Dim> batch;     // The other rows.
  bool is_in_panels = false;  // The packed factor lies in them already.

  Dim line_count() const { return product_of(extents_of(lines)); }
};

/// Nothing unless the group's one fold is a contraction.
std::optional<Roles> contraction_roles(const Group& group);

/// Where a factor's panels run across several of the rows, this makes those one.
Group with_columns_joined(const Group& group);

/// Cuts a row in two where one factor uses only its quotient, as a grouped convolution's image does its
/// filter. Within a group, that leaves a plain contraction.
std::vector<Tensor> split_grouped_contractions(const std::vector<Tensor>& tensors);

/// The factor as a read of a stage of its own, with `last` as its last axis if that is given. A window's row
/// and tap become one axis there, so that a padded image is stored once, and not once for each tap.
Expr stored_factor(const Stage& owner, Expr factor, const std::optional<Dim>& last = std::nullopt);

/// The direct factor is used in the innermost loop, which has no instruction to spare. So where a formula
/// works it out in place, such as with a select for padding, this gives it a stage of its own.
std::vector<Tensor> store_direct_factors(const std::vector<Tensor>& tensors);

/// Each contraction among `stages`, which are in order, and each map of one through which all of its uses
/// pass. Storing such a map instead of the contraction costs nothing more. The maps after a depthwise
/// convolution count too.
std::vector<Tensor> ends_of_contractions(const std::vector<Tensor>& stages,
                                         const std::vector<Tensor>& results);

}  // namespace opsmith::detail
