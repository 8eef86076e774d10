#pragma once

// A *guard* is a test of indices round a value, as in padding:
//
//   select(1 <= i && i < 71, x[clamp(i - 1, 0, 69)], 0)      margins: i - 1 and 70 - i      filler: 0
//
// Where the margins are known not to be negative, that is plain `x[i - 1]`.

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

struct Guards {
  std::vector<Dim> margins;    // The value is the filler wherever one of these is negative.
  std::optional<Expr> filler;  // A constant. Nothing, if there is no guard.
};

Guards guards_of(const Expr& value);

/// What `value` comes to wherever none of `margins` is negative.
Expr assuming(const std::vector<Dim>& margins, const Expr& value);

}  // namespace opsmith::detail
