#pragma once

// Where each run of a model gets the seed of its unseeded random operators.

#include <cstdint>

namespace opsmith::detail {

/// The next of the process's series, from 0 up. The system's entropy starts that, unless `set_seed` has.
int64_t next_seed();

/// While one lives, this thread's runs all get the seed 0, as the interpreter does, so that they compare.
class FixedSeed {
 public:
  FixedSeed();
  ~FixedSeed();
  FixedSeed(const FixedSeed&) = delete;
  FixedSeed& operator=(const FixedSeed&) = delete;
};

}  // namespace opsmith::detail
