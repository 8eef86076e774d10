#pragma once

// Rewrites from stages to stages. Each returns what stands for `tensors`, in order, and the interpreter
// can run both sides.

#include "opsmith/dsl/ir/stage.h"

namespace opsmith::detail {

/// Makes bytes of packed bits of the bool inputs, which are the first `input_count`, and of the bool results.
std::vector<Tensor> pack_bools(std::vector<Tensor> tensors, size_t input_count);

/// The stage of the same node that `stage` only copies, if there is one.
std::optional<Tensor> copied_stage(const Stage& stage);
/// Leaves such copies out. After a scatter or a sort, one would be a pass over memory.
std::vector<Tensor> skip_copies(const std::vector<Tensor>& tensors);

/// Replaces a symbol by the size that `checks` make it equal to. Tensors that were declared with different
/// symbols then have the same strides, so their loops merge and their reductions fuse.
std::vector<Tensor> unify_sizes(const std::vector<Tensor>& tensors, const std::vector<SizeCheck>& checks);

/// Spells `high_precision` out, as f32 math functions and sums done in f64. Nothing later knows of modes.
std::vector<Tensor> apply_impl_modes(const std::vector<Tensor>& tensors, ImplMode by_default);

/// Splits a long reduction with too few results to share among threads into partial results and their total.
/// The pieces do not depend on the number of threads, and so neither does the answer.
std::vector<Tensor> split_long_reductions(const std::vector<Tensor>& tensors);
Tensor split_if_long(Stage stage);

}  // namespace opsmith::detail
