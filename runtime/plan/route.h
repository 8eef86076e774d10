#pragma once

#include <functional>

#include "opsmith/runtime/plan/arena.h"
#include "opsmith/runtime/plan/plan.h"

namespace opsmith::detail {

/// What follows from the variant that each launch takes. It lies in a few flat arrays, since the weights
/// that stream by between two runs leave none of it in cache.
struct Route {
  struct Call {
    int step;
    int place;             // Among that step's calls.
    size_t function;       // Among `plan.functions()`.
    TaskFunction routine;  // Instead of that, unless it is null.
    size_t first_buffer;
    size_t buffer_count;
    int gpu_threads;  // 0 on the CPU.
  };

  /// `variant_at` takes the step of a launch.
  Route(const Plan& plan, const std::function<size_t(int step)>& variant_at);

  std::vector<Call> calls;
  std::vector<size_t> first_call;  // For each step, and for the end.
  std::vector<int> buffers;
  std::vector<bool> is_temporary;   // For each parameter and buffer.
  std::vector<Lifetime> lifetimes;  // Likewise, and then for each call's scratch memory. They have no bytes.
};

}  // namespace opsmith::detail
