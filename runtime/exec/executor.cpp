#include "opsmith/runtime/exec/executor.h"

#include "opsmith/base/text.h"

namespace opsmith::detail {

const std::shared_ptr<const DeviceCode>& Executor::device_code() const {
  if (plan_.device_code.empty()) return device_code_;
  std::call_once(has_looked_for_a_device_, [&] {
    for (const Device device : plan_.devices()) {
      try {
        device_code_ = std::make_shared<const DeviceCode>(plan_, device, std::vector<Array>());
      } catch (const Error& error) {
        warn_of_fallback(device, error);
      }
    }
  });
  return device_code_;
}

std::shared_ptr<const BoundPlan> Executor::binding_for(const int64_t* sizes) const {
  const int threads = thread_count();
  const std::scoped_lock lock(mutex_);
  if (!last_binding_ || !last_binding_->is_for(sizes, threads)) {
    last_binding_ = std::make_shared<const BoundPlan>(plan_, sizes, threads, Sizes(), last_binding_.get(),
                                                      device_code().get());
  }
  return last_binding_;
}

void Executor::run(const TaskFunction* functions, void* const* arguments, const int64_t* sizes) const {
  const std::shared_ptr<const BoundPlan> bound_plan = binding_for(sizes);
  bound_plan->check_arguments(arguments);
  std::byte* const arena = thread_arena(bound_plan->arena().bytes);
  thread_local std::vector<void*> addresses;
  bound_plan->locate(arguments, {}, arena, addresses);
  std::optional<DeviceRun> device;
  if (device_code_) device.emplace(plan_, device_code_);
  bound_plan->run(functions, addresses, arena, device ? &*device : nullptr);
}

void require_runs_here(Target target) {
  if (!runs_here(target)) {
    fail("got code for {}, expected code that this CPU ({}) runs; build it again with that target", target,
         host_target());
  }
}

}  // namespace opsmith::detail
