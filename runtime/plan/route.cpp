#include "opsmith/runtime/plan/route.h"

#include <algorithm>

#include "opsmith/runtime/plan/routines.h"

namespace opsmith::detail {
namespace {

void use(Lifetime& block, int step) {
  block.first_step = std::min(block.first_step, step);
  block.last_step = std::max(block.last_step, step);
}

/// What a loop takes from before it has to last through all of its iterations, and so has what it leaves
/// behind.
void extend_over_loop(std::vector<Lifetime>& blocks, int first_step, int last_step) {
  for (Lifetime& block : blocks) {
    if (block.first_step < first_step && block.last_step >= first_step) use(block, last_step);
    if (block.first_step <= last_step && block.last_step > last_step) use(block, first_step);
  }
}

}  // namespace

Route::Route(const Plan& plan, const std::function<size_t(int)>& variant_at)
    : is_temporary(plan.parameters.size()),
      lifetimes(plan.parameters.size() + plan.buffers.size(), {0, INT32_MAX, 0}) {
  for (const Buffer& buffer : plan.buffers) is_temporary.push_back(!buffer.constant);
  size_t first_function = 0;
  for (int step = 0; step < std::ssize(plan.steps); ++step) {
    first_call.push_back(calls.size());
    if (const auto* launch = std::get_if<Launch>(&plan.steps[step])) {
      size_t chosen = variant_at(step);
      do {
        const Variant& variant = launch->variants[chosen];
        calls.push_back({step, static_cast<int>(calls.size() - first_call.back()), first_function + chosen,
                         find_routine(variant.function), buffers.size(), variant.buffers.size(),
                         variant.device == Device::cpu ? 0 : variant.threads});
        buffers.insert(buffers.end(), variant.buffers.begin(), variant.buffers.end());
        for (const int buffer : variant.buffers) use(lifetimes[buffer], step);
        lifetimes.push_back({0, step, step});
      } while (launch->variants[chosen++].continues);
      // A callback is shown these, even if the chosen code has no use for one.
      for (const int buffer : launch->inputs) use(lifetimes[buffer], step);
      for (const int buffer : launch->outputs) use(lifetimes[buffer], step);
      first_function += launch->variants.size();
    } else if (const auto* jump = std::get_if<Jump>(&plan.steps[step])) {
      if (jump->unless) use(lifetimes[*jump->unless], step);
    } else if (const auto* bind = std::get_if<BindSizes>(&plan.steps[step])) {
      use(lifetimes[bind->buffer], step);
    }
  }
  first_call.push_back(calls.size());
  for (int step = 0; step < std::ssize(plan.steps); ++step) {
    const auto* jump = std::get_if<Jump>(&plan.steps[step]);
    if (jump != nullptr && jump->target <= step) extend_over_loop(lifetimes, jump->target, step);
  }
}

}  // namespace opsmith::detail
