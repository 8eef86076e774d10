#pragma once

#include <memory>
#include <mutex>

#include "opsmith/runtime/exec/bound_plan.h"

namespace opsmith::detail {

/// Runs a kernel's plan for any number of callers at once. It keeps the binding of the last call's sizes.
class Executor {
 public:
  explicit Executor(Plan plan) : plan_(std::move(plan)) {}

  const Plan& plan() const { return plan_; }
  /// Null, unless the plan has kernels for a GPU that can be used. It is loaded once.
  const std::shared_ptr<const DeviceCode>& device_code() const;

  /// Takes `plan.functions()`, with null for each routine, then a pointer per parameter and a value per
  /// symbol. Throws before anything is written if the sizes or the pointers are wrong.
  void run(const TaskFunction* functions, void* const* arguments, const int64_t* sizes) const;
  /// The same on arrays of one GPU. `arguments` are then only room for the steps that it leaves to the CPU.
  void run_on(Gpu gpu, Driver::Stream stream, const std::vector<const DeviceArray*>& arrays,
              const TaskFunction* functions, void* const* arguments, const int64_t* sizes) const;

 private:
  std::shared_ptr<const DeviceCode> code_on(Gpu gpu) const;
  /// An idle one for that stream, or else a new one.
  std::unique_ptr<DeviceRun> device_run(Gpu gpu, Driver::Stream stream) const;
  std::shared_ptr<const BoundPlan> binding_for(const int64_t* sizes, const DeviceCode* code) const;
  void run_with(DeviceRun* device, const TaskFunction* functions, void* const* arguments,
                const int64_t* sizes) const;

  Plan plan_;
  mutable std::once_flag has_looked_for_a_device_;
  mutable std::shared_ptr<const DeviceCode> device_code_;
  mutable std::mutex mutex_;
  mutable std::map<Gpu, std::shared_ptr<const DeviceCode>> codes_;
  mutable std::vector<std::unique_ptr<DeviceRun>> idle_runs_;  // The oldest first.
  mutable std::shared_ptr<const BoundPlan> last_binding_;
};

void require_runs_here(Target target);

}  // namespace opsmith::detail
