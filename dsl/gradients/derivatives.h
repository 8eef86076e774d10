#pragma once

// Reverse mode within one formula. It ends at the reads:
//
//   y = select(i < n, a[i] * b[i], 0)      a[i] gets  select(i < n, dy, 0) * b[i],  and the fact n - 1 - i >= 0

#include "opsmith/dsl/gradients/activity.h"
#include "opsmith/dsl/gradients/stage_writer.h"

namespace opsmith::detail {

struct Adjoint {
  Expr value;
  bool is_masked = false;
  std::vector<Dim> facts = {};  // Wherever one of these is negative, the value is 0.
};

/// One formula of a stage, with the adjoint of its value.
struct Differentiand {
  Domain domain;
  Expr formula;
  Adjoint seed;
  std::optional<Expr> result =
      std::nullopt;  // A read of the formula's value, which spares working it out again.
  bool is_summed = false;
};

/// One for each element that the formula reads, however often.
std::vector<std::pair<Expr, Adjoint>> adjoints_of_reads(const StageWriter& writer, const Differentiand& term,
                                                        const Activity& activity);

}  // namespace opsmith::detail
