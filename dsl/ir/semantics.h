#pragma once

#include "opsmith/dsl/ir/expr_node.h"

namespace opsmith::detail {

/// What `op` means: its result for operands `a` and `b` of `dtype`. Unary operations ignore `b`.
Number apply(Op op, DType dtype, Number a, Number b);
Number apply_cast(Number value, DType from, DType to);

}  // namespace opsmith::detail
