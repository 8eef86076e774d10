#pragma once

// Folds that have no rule of their own are differentiated as the scans that they are equal to.

#include "opsmith/dsl/gradients/stage_writer.h"

namespace opsmith::detail {

/// Of a running product or extreme.
Tensor running_fold_as_a_scan(const StageWriter& writer, const Tensor& stage);
/// The results of a reduction with a combiner.
std::vector<Tensor> reducer_as_a_scan(const StageWriter& writer, const Tensor& stage);

}  // namespace opsmith::detail
