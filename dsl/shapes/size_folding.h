#pragma once

#include "opsmith/dsl/expr.h"

namespace opsmith::detail {

/// The size that an integer formula always equals, if the algebra can express one. It sees through the
/// narrow integers, floats and selections that exported models do their shape arithmetic in.
std::optional<Dim> as_size_exactly(const Expr& formula);

/// A node whose operands have been through this already, as a constant or a size where it is one.
Expr folded(const Expr& node);

}  // namespace opsmith::detail
