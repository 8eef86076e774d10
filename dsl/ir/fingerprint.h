#pragma once

#include "opsmith/dsl/ir/stage.h"

namespace opsmith::detail {

/// Equal for two formulas only if they compute the same, check the same, and name the same lines in errors.
/// It does not depend on the process that made them.
std::string fingerprint(const std::vector<Tensor>& results);

}  // namespace opsmith::detail
