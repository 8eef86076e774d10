#pragma once

#include "opsmith/base/target.h"

namespace opsmith::detail {

/// The target without its dot products of bytes. Only kernels that use those are compiled for more.
constexpr Target level_of(Target target) {
  if (target == Target::zen4 || target == Target::sapphire_rapids) return Target::x86_64_v4;
  return target == Target::aarch64_dotprod ? Target::aarch64 : target;
}

/// `host_target()`, or the target that adds this CPU's dot products to it.
Target host_with_dot_products();

}  // namespace opsmith::detail
