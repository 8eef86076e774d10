#pragma once

#include "opsmith/codegen/math/value.h"
#include "opsmith/dsl/ir/expr_node.h"

namespace opsmith::detail {

/// The instructions for a node that has operands and is no read. They compute what `apply` defines.
Value emit_operation(const Expr& node, const Values& operands);

}  // namespace opsmith::detail
