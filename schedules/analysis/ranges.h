#pragma once

#include "opsmith/base/bits.h"
#include "opsmith/dsl/ir/expr_node.h"

namespace opsmith::detail {

struct Interval {
  Number low;
  Number high;

  bool fits(DType dtype) const { return low >= lowest(dtype) && high <= highest(dtype); }
  Number magnitude() const { return std::max(-low, high); }
};

/// What a formula of whole numbers can come to, whatever it reads.
Interval range_of(const Expr& value);

}  // namespace opsmith::detail
