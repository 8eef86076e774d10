#pragma once

#include "opsmith/dsl/expr_node.h"

namespace opsmith::detail {

struct Interval {
  Number low;
  Number high;

  bool fits(DType dtype) const { return low >= lowest(dtype) && high <= highest(dtype); }
  Number magnitude() const { return std::max(-low, high); }
};

inline bool is_whole_number(DType dtype) { return is_integer(dtype) || is_narrow_integer(dtype); }

/// What a formula of whole numbers can come to, whatever it reads.
Interval range_of(const Expr& value);

}  // namespace opsmith::detail
