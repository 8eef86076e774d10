#pragma once

#include "opsmith/runtime/plan/plan.h"

namespace opsmith::detail {

/// The contents of `<kernel_name>.h`.
std::string c_header(const Plan& plan);

}  // namespace opsmith::detail
