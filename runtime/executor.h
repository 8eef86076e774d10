#pragma once

#include <memory>
#include <mutex>

#include "opsmith/runtime/binding.h"

namespace opsmith::detail {

/// Runs a kernel's plan for any number of callers at once. It keeps the binding of the last call's sizes.
class Executor {
 public:
  explicit Executor(Plan plan) : plan_(std::move(plan)) {}

  const Plan& plan() const { return plan_; }

  /// Takes `plan.functions()`, with null for each routine, then a pointer per parameter and a value per
  /// symbol. Throws before anything is written if the sizes or the pointers are wrong.
  void run(const TaskFunction* functions, void* const* arguments, const int64_t* sizes) const;

 private:
  std::shared_ptr<const Binding> binding_for(const int64_t* sizes) const;

  Plan plan_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const Binding> last_binding_;
};

void require_runs_here(Target target);

}  // namespace opsmith::detail
