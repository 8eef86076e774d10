#pragma once

#include "opsmith/base/array.h"

namespace opsmith::detail {

/// How far rounding may move an element: a share of the largest, which depends on the dtype.
Number allowance_for(const Array& array);
/// "[0, 3]"
std::string indices_of(int64_t position, const Array& array);

/// How two arrays differ, with the element that is furthest beyond its allowance.
std::optional<std::string> worst_difference(const Array& got, const Array& expected,
                                            std::optional<double> rtol, std::optional<double> atol);

}  // namespace opsmith::detail
