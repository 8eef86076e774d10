#pragma once

// Made-up sizes and data that tend to find faults.

#include <random>

#include "opsmith/base/array.h"

namespace opsmith::detail {

/// Each symbol in turn takes sizes around the widths of vectors, while the others stay small.
std::vector<Sizes> awkward_sizes(const std::vector<std::string>& symbols);

enum class Sample : uint8_t {
  ordinary,
  special,  // With zeros, infinities and NaN, and integers at the ends of their range.
  extreme,  // With subnormal and huge floats too.
};

Array random_array(DType dtype, const std::vector<int64_t>& shape, Sample sample, std::mt19937_64& random);

/// Evenly between `low` and `high`, both included.
Array random_array(DType dtype, const std::vector<int64_t>& shape, double low, double high,
                   std::mt19937_64& random);

}  // namespace opsmith::detail
