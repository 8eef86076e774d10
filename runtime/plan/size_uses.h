#pragma once

#include "opsmith/runtime/plan/plan.h"

namespace opsmith::detail {

/// Which sizes each part of a plan depends on. A model's layers repeat, so parts that would always come to
/// the same values are of one *kind*.
struct SizeUses {
  /// A bit for each size, by its place in `Sizes`. Beyond 64, several share one.
  using Set = uint64_t;

  struct Kinds {
    struct Kind {
      int first;  // The position of its first array or step.
      Set uses;
    };
    std::vector<Kind> all;
    std::vector<int> of;  // By position, or -1.
  };

  /// `sizes` has every symbol of the plan's, as does each argument of `changes`.
  SizeUses(const Plan& plan, const Sizes& sizes);
  static Set changes(const Sizes& before, const Sizes& after);

  std::vector<Set> checks;
  Kinds arrays;  // The parameters, and then the buffers.
  Kinds launches;
  std::vector<size_t> checking_steps;
};

}  // namespace opsmith::detail
