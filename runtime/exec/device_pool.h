#pragma once

#include "opsmith/runtime/device_array.h"

namespace opsmith::detail {

/// Keeps the memory of results that their user has dropped, since a free makes the whole device wait. Threads
/// may share it, and its arrays may outlive it.
class DevicePool {
 public:
  explicit DevicePool(Gpu gpu);

  /// Its elements hold anything.
  DeviceArray allocate(DType dtype, std::vector<int64_t> shape) const;

 private:
  struct Spares;
  Gpu gpu_;
  std::shared_ptr<Spares> spares_;
};

}  // namespace opsmith::detail
