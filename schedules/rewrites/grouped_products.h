#pragma once

#include "opsmith/dsl/ir/stage.h"

namespace opsmith::detail {

/// Where each row of a product picks its matrix by data, as in a mixture of experts, this brings the rows of
/// each matrix together, so that they run as matmuls.
std::vector<Tensor> group_rows_by_matrix(const std::vector<Tensor>& tensors);

}  // namespace opsmith::detail
