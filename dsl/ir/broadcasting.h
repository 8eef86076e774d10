#pragma once

#include "opsmith/dsl/tensor.h"

namespace opsmith::detail {

using Arithmetic = Expr (*)(const Expr&, const Expr&);

/// What `+` and its kin do. At least one operand is a tensor.
Tensor broadcasting(const char* name, const Operand& a, const Operand& b, Arithmetic apply);

}  // namespace opsmith::detail
