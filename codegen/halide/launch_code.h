#pragma once

#include "opsmith/runtime/plan/plan.h"

namespace opsmith::detail {

/// The code of one launch by itself.
struct LaunchCode {
  std::vector<Variant> variants;  // Their buffers are positions among those that it was compiled for.
  std::string rule;               // That of its main variant.
  std::string object;             // Empty if every variant is a routine.
};

}  // namespace opsmith::detail
