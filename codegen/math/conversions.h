#pragma once

#include "opsmith/codegen/math/value.h"

namespace opsmith::detail {

/// Converts between any two dtypes, exactly as `apply_cast` does.
Value convert_value(const Value& x, DType from, DType to);

}  // namespace opsmith::detail
