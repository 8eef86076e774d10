#pragma once

#include "opsmith/runtime/plan/plan.h"
#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

/// Adds to a plan the jumps that repeat the launches of a recurrence's step.
class PlanLoops {
 public:
  /// To be called when the kernel's own launch has been added.
  void after(const FusedKernel& kernel, Plan& plan, const std::unordered_map<const Stage*, int>& positions) {
    if (kernel.opens_loop) {
      tops_.push_back(static_cast<int>(plan.steps.size()));
      plan.steps.emplace_back(Jump{0, positions.at(stage_of(*kernel.opens_loop))});
    }
    if (!kernel.closes_loop) return;
    plan.steps.emplace_back(Jump{tops_.back(), std::nullopt});
    std::get<Jump>(plan.steps[tops_.back()]).target = static_cast<int>(plan.steps.size());
    tops_.pop_back();
  }

 private:
  std::vector<int> tops_;  // The steps at which the open loops test whether to go on.
};

}  // namespace opsmith::detail
