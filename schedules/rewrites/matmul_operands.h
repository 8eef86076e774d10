#pragma once

// Rewrites that put a contraction into the form that the matmul rule runs best.

#include "opsmith/dsl/ir/stage.h"

namespace opsmith::detail {

/// Splits an axis in two where one factor uses only its quotient. In a grouped convolution, `x[f / 8 * 4 + c]
/// * w[f, c]` becomes `x[4*g + c] * w[8*g + f, c]`, which is a plain contraction with the batch axis g.
std::vector<Tensor> split_grouped_contractions(const std::vector<Tensor>& tensors);

/// A is loaded in the innermost loop, which has no instruction to spare. So where a formula computes it in
/// place, such as with a select for padding, this gives it a stage of its own.
std::vector<Tensor> store_computed_operands(const std::vector<Tensor>& tensors);
/// Whether it would. The matmul rule widens rows of f16 or bf16 itself.
bool is_worth_storing(const Expr& a, const std::vector<Dim>& k_axes);

/// The factor as a read of a stage of its own, with `last` as its last axis if that is given. A window's
/// output axis and tap become one axis there, so that a padded image is stored once, and not once for each
/// tap as in im2col.
Expr stored_factor(const Stage& owner, Expr factor, const std::optional<Dim>& last = std::nullopt);

}  // namespace opsmith::detail
