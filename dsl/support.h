#pragma once

#include <string_view>

#include "opsmith/base/dtype.h"
#include "opsmith/base/error.h"

namespace opsmith {

/// Whether a call, such as "vexp" or "tbe.dsl.vexp", takes tensors of `dtype`. Every target has the same
/// answer. A call of TBE's that is left out takes none, and any other name is an error.
bool api_check_support(std::string_view call, DType dtype, Location caller = {});

}  // namespace opsmith
