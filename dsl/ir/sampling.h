#pragma once

#include "opsmith/dsl/interpreter.h"

namespace opsmith::detail {

/// The row-major positions to look at in an array of some shape.
using Sampling = std::function<std::vector<int64_t>(const std::vector<int64_t>& shape)>;

/// `interpret` for a few elements of each result, which come back as a vector. It works out little more than
/// those need, so it is quick where the whole would take minutes.
std::vector<Array> interpret_some(const std::vector<Tensor>& results, const std::vector<Feed>& feeds,
                                  const Sizes& sizes, const Sampling& sampling);

}  // namespace opsmith::detail
