#pragma once

#include <memory>
#include <mutex>

#include "opsmith/runtime/plan.h"

namespace opsmith::detail {

/// Runs a plan. All that depends on the sizes is worked out when they change, and kept for the next run.
class Executor {
 public:
  explicit Executor(Plan plan) : plan_(std::move(plan)) {}

  const Plan& plan() const { return plan_; }

  /// Takes `plan.functions()`, with null for each routine, then a pointer per parameter and a value per
  /// symbol. Throws before anything is written if the sizes or the pointers are wrong.
  void run(const TaskFunction* functions, void* const* arguments, const int64_t* sizes) const;

 private:
  struct Binding;
  std::shared_ptr<const Binding> binding_for(const int64_t* sizes) const;

  Plan plan_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const Binding> last_binding_;
};

void require_runs_here(Target target);

}  // namespace opsmith::detail
