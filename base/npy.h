#pragma once

// NumPy's `.npy` files. bf16 is the two opaque bytes that `ml_dtypes` saves it as. A narrow dtype is one,
// which does not say which, so it is written and not read.

#include <string>

#include "opsmith/base/array.h"

namespace opsmith::detail {

/// Takes either byte order and either memory order.
Array parse_npy(std::string_view file);
std::string to_npy(const Array& array);

}  // namespace opsmith::detail
