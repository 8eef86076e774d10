#pragma once

#include "opsmith/base/array.h"
#include "opsmith/runtime/context.h"

namespace opsmith {

namespace detail {
class DevicePool;
}

/// A dense row-major tensor in a GPU's memory. Copies share the elements. See docs/guide/gpu.md.
class DeviceArray {
 public:
  static DeviceArray uninitialised(Gpu gpu, DType dtype, std::vector<int64_t> shape, Location caller = {});
  static DeviceArray copy_of(Gpu gpu, const Array& array, Location caller = {});
  /// Refers to an address in a device's primary context, which has to be a multiple of an element's size. If
  /// `address` has an owner, that is kept alive, and a run on it waits for its kernels.
  static DeviceArray cuda_view(DType dtype, std::vector<int64_t> shape, std::shared_ptr<void> address,
                               Location caller = {});

  Device device() const { return gpu_.kind; }
  Gpu gpu() const { return gpu_; }
  DType dtype() const { return type_.dtype(); }
  const std::vector<int64_t>& shape() const { return type_.shape(); }
  size_t byte_size() const { return type_.byte_size(); }
  /// A `CUdeviceptr` or a `cl_mem`.
  void* memory() const { return memory_.get(); }
  /// Whether it keeps another library's memory alive.
  bool is_borrowed() const { return is_borrowed_; }

  /// Its first bytes, under another type.
  DeviceArray view(DType dtype, std::vector<int64_t> shape, Location caller = {}) const;

  /// Each of these waits for all that is queued on its device.
  void set(const Array& values, Location caller = {}) const;
  void copy_from(const DeviceArray& values, Location caller = {}) const;
  Array to_host(Location caller = {}) const;
  void wait(Location caller = {}) const;

 private:
  friend class detail::DevicePool;
  DeviceArray(Gpu gpu, DType dtype, std::vector<int64_t> shape, Location caller);

  Gpu gpu_;
  Array type_;  // Its elements are never looked at.
  std::shared_ptr<void> memory_;
  bool is_borrowed_ = false;
};

}  // namespace opsmith
