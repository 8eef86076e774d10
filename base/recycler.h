#pragma once

// A large block that is freed goes back to the system, and the next one then takes a page fault for every
// 4 kB, which can cost more than the kernel that fills it. So the memory of a result that its user has
// dropped is kept for the next run.

#include <memory>

#include "opsmith/base/array.h"

namespace opsmith::detail {

/// Allocates the results of one output, and holds at most one spare block. Threads may share it, and its
/// arrays may outlive it.
class Recycler {
 public:
  Recycler();

  /// Its elements hold anything.
  Array allocate(DType dtype, std::vector<int64_t> shape) const;

 private:
  struct Spare;
  std::shared_ptr<Spare> spare_;
};

}  // namespace opsmith::detail
