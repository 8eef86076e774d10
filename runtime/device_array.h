#pragma once

#include "opsmith/base/array.h"
#include "opsmith/runtime/context.h"

namespace opsmith {

/// A dense row-major tensor in a GPU's memory. Copies share the elements. See docs/guide/gpu.md.
class DeviceArray {
 public:
  static DeviceArray uninitialised(Device device, DType dtype, std::vector<int64_t> shape,
                                   Location caller = {});
  static DeviceArray copy_of(Device device, const Array& array, Location caller = {});
  /// Refers to an address in CUDA's primary context, which it keeps alive. That has to be a multiple of an
  /// element's size.
  static DeviceArray cuda_view(DType dtype, std::vector<int64_t> shape, std::shared_ptr<void> address,
                               Location caller = {});

  Device device() const { return device_; }
  DType dtype() const { return type_.dtype(); }
  const std::vector<int64_t>& shape() const { return type_.shape(); }
  size_t byte_size() const { return type_.byte_size(); }
  /// A `CUdeviceptr` or a `cl_mem`.
  void* memory() const { return memory_.get(); }

  void set(const Array& values, Location caller = {}) const;
  /// Both wait for the runs that write it.
  Array to_host(Location caller = {}) const;
  void wait(Location caller = {}) const;

 private:
  DeviceArray(Device device, DType dtype, std::vector<int64_t> shape, Location caller);

  Device device_;
  Array type_;  // Its elements are never looked at.
  std::shared_ptr<void> memory_;
};

}  // namespace opsmith
