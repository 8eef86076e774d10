#pragma once

#include "opsmith/runtime/gpu/driver.h"
#include "opsmith/runtime/plan/plan.h"

namespace opsmith::detail {

/// A plan's kernels on one device, with the constants that they read. All of a model's sessions share it.
class DeviceCode {
 public:
  /// Throws if the plan has no kernel that the device can run, or if the device has no room. A kernel that
  /// the device refuses, as for a dtype that it lacks, is left out with a warning.
  DeviceCode(const Plan& plan, Gpu gpu, const std::vector<Array>& constants);

  Gpu gpu() const { return gpu_; }
  Driver& driver() const { return driver_; }
  bool has(const Variant& variant) const {
    return variant.device == gpu_.kind && by_name_.at(variant.function) != nullptr;
  }
  /// By their places in `plan.functions()`, and among the constants.
  void* kernel(size_t function) const { return kernels_[function]; }
  void* constant(int number) const { return constants_[number].get(); }

 private:
  Gpu gpu_;
  Driver& driver_;
  std::map<std::string, Driver::Handle> by_name_;
  std::vector<void*> kernels_;
  std::vector<Driver::Handle> constants_;
};

/// Says once why a preferred device is not used.
void warn_of_fallback(Gpu gpu, const Error& error);

}  // namespace opsmith::detail
