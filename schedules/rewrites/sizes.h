#pragma once

#include "opsmith/dsl/ir/stage.h"

namespace opsmith::detail {

/// The conditions on sizes that the stages rely on: each once, under the earliest call that needs it.
std::vector<SizeCheck> size_checks_of(const std::vector<Tensor>& tensors);

/// Replaces a symbol by the size that `checks` make it equal to. Tensors that were declared with different
/// symbols then have the same strides, so their loops merge and their reductions fuse.
std::vector<Tensor> unify_sizes(const std::vector<Tensor>& tensors, const std::vector<SizeCheck>& checks);

}  // namespace opsmith::detail
