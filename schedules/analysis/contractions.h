#pragma once

// A *contraction* is a sum of products in which each factor has a parallel axis to itself, so that every
// element of either is used many times. Whoever wrote it, it is scheduled as a matmul:
//
//   formula                                                   batch   M      N   K
//   y[i, j]       = sum a[i, k] * b[k, j]                     -       i      j   k
//   y[h, i, j]    = sum q[h, i, d] * k[h, j, d]               h       i      j   d
//   y[r, c, f]    = sum x[r + u, c + v, ch] * w[f, u, v, ch]  -       r, c   f   u, v, ch
//   y[i]          = sum a[i, k] * b[i, k]                     no contraction: neither has an axis to itself
//
// A *pairwise* reduction has the same axes, and another term or combiner. It gets the same register tiles:
//
//   y[i, j]       = min a[i, k] + b[k, j]                     -       i      j   k
//   y[i, j]       = sum |p[i, k] - q[j, k]|                   -       i      j   k

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

inline bool is_dot_product(const Expr& value) { return value->op == Op::dot || value->op == Op::dot_bytes; }
/// Whether it reads f16 or bf16 as f32. A matmul does that to a block of either factor at a time.
inline bool is_widened_load(const Expr& value) {
  return value->op == Op::cast && value.dtype() == f32 && value->operands[0]->op == Op::read &&
         (value->operands[0].dtype() == f16 || value->operands[0].dtype() == bf16);
}
bool is_sum_of_products(Op combine, const Expr& value);

/// Whether a reduction is a contraction. With weights that have been packed, a matrix-vector product counts
/// too.
bool is_contraction(Op combine, const Expr& value, const std::vector<Dim>& parallel_axes);
bool is_contraction(const Stage& stage);

/// Decides which factor of a contraction's `product` is A and which B, and so which axes are M, N and batch.
Matmul as_matmul(const Expr& product, const std::vector<Dim>& parallel_axes, const std::vector<Dim>& k);

/// Nothing, unless the group's one reduction is a contraction, or pairwise.
std::optional<Matmul> find_matmul(const Group& group);

/// Where B's panels run across several of a contraction's axes, as when a matmul's result is split into
/// heads, this makes those one.
Group with_n_axes_joined(const Group& group);

/// Makes the group read B from panels, and returns the map that has to fill those first. Nothing, if B lies
/// in panels already, or has no fixed size.
std::optional<Group> pack_b_beforehand(Group& group, const Matmul& matmul);

/// Each contraction among `stages`, which are in order, and each map of one through which all of its uses
/// pass. Storing such a map instead of the contraction costs nothing more: it is the epilogue. The maps after
/// a depthwise convolution count too, and so does any stencil.
std::vector<Tensor> ends_of_contractions(const std::vector<Tensor>& stages,
                                         const std::vector<Tensor>& results);

}  // namespace opsmith::detail
