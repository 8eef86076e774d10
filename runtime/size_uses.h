#pragma once

#include "opsmith/runtime/plan.h"

namespace opsmith::detail {

/// Which sizes each part of a plan depends on.
struct SizeUses {
  /// A bit for each size, by its place in `Sizes`. Beyond 64, several share one.
  using Set = uint64_t;

  /// `sizes` has every symbol of the plan's, as does each argument of `changes`.
  SizeUses(const Plan& plan, const Sizes& sizes);
  static Set changes(const Sizes& before, const Sizes& after);

  std::vector<Set> checks;
  std::vector<Set> arrays;  // The parameters, and then the buffers.
  std::vector<Set> steps;
};

}  // namespace opsmith::detail
