#include "opsmith/runtime/exec/executor.h"

#include <algorithm>

#include "opsmith/base/text.h"

namespace opsmith::detail {

const std::shared_ptr<const DeviceCode>& Executor::device_code() const {
  if (plan_.device_code.empty()) return device_code_;
  std::call_once(has_looked_for_a_device_, [&] {
    for (const Device device : plan_.devices()) {
      try {
        device_code_ = code_on(device);
      } catch (const Error& error) {
        warn_of_fallback(device, error);
      }
    }
  });
  return device_code_;
}

std::shared_ptr<const DeviceCode> Executor::code_on(Gpu gpu) const {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<const DeviceCode>& code = codes_[gpu];
  if (!code) code = std::make_shared<const DeviceCode>(plan_, gpu, std::vector<Array>());
  return code;
}

std::unique_ptr<DeviceRun> Executor::device_run(Gpu gpu, Driver::Stream stream) const {
  constexpr size_t most_idle = 4;  // Each has memory for a call's temporaries.
  const std::shared_ptr<const DeviceCode> code = code_on(gpu);
  const std::scoped_lock lock(mutex_);
  const auto idle = std::ranges::find_if(
      idle_runs_, [&](const auto& run) { return &run->code() == code.get() && run->stream() == stream; });
  if (idle == idle_runs_.end()) {
    if (idle_runs_.size() >= most_idle) idle_runs_.erase(idle_runs_.begin());
    return std::make_unique<DeviceRun>(plan_, code, stream);
  }
  std::unique_ptr<DeviceRun> run = std::move(*idle);
  idle_runs_.erase(idle);
  return run;
}

std::shared_ptr<const BoundPlan> Executor::binding_for(const int64_t* sizes, const DeviceCode* code) const {
  const int threads = thread_count();
  const std::scoped_lock lock(mutex_);
  if (last_binding_ && last_binding_->device() != code) last_binding_.reset();
  if (!last_binding_ || !last_binding_->is_for(sizes, threads)) {
    last_binding_ =
        std::make_shared<const BoundPlan>(plan_, sizes, threads, Sizes(), last_binding_.get(), code);
  }
  return last_binding_;
}

void Executor::run_with(DeviceRun* device, const TaskFunction* functions, void* const* arguments,
                        const int64_t* sizes) const {
  const std::shared_ptr<const BoundPlan> bound_plan =
      binding_for(sizes, device != nullptr ? &device->code() : nullptr);
  bound_plan->check_arguments(arguments);
  std::byte* const arena = thread_arena(bound_plan->arena().bytes);
  thread_local std::vector<void*> addresses;
  bound_plan->locate(arguments, {}, arena, addresses, device);
  bound_plan->run(functions, addresses, arena, device);
}

void Executor::run(const TaskFunction* functions, void* const* arguments, const int64_t* sizes) const {
  if (const std::shared_ptr<const DeviceCode>& code = device_code()) {
    run_on(code->gpu(), nullptr, {}, functions, arguments, sizes);
  } else {
    run_with(nullptr, functions, arguments, sizes);
  }
}

void Executor::run_on(Gpu gpu, Driver::Stream stream, const std::vector<const DeviceArray*>& arrays,
                      const TaskFunction* functions, void* const* arguments, const int64_t* sizes) const {
  std::unique_ptr<DeviceRun> device = device_run(gpu, stream);
  device->use_callers_memory(arrays);
  device->while_borrowing([&] { run_with(device.get(), functions, arguments, sizes); });
  const std::scoped_lock lock(mutex_);
  idle_runs_.push_back(std::move(device));
}

void require_runs_here(Target target) {
  if (!runs_here(target)) {
    fail("got code for {}, expected code that this CPU ({}) runs; build it again with that target", target,
         host_target());
  }
}

}  // namespace opsmith::detail
