#pragma once

#include <deque>

#include "opsmith/codegen/cache/cache.h"
#include "opsmith/runtime/kernel.h"
#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

/// Runs the groups that read only constants, on this CPU. They wait until all compiling is over, so that the
/// compiler's memory and the new weights are never resident together.
class Precomputer {
 public:
  /// The outputs of a group with constant sizes. They have no elements until `run`.
  std::vector<Array> promise(const Group& group, const std::vector<Array>& inputs);
  /// For those groups that do more than move elements.
  void compile(const KernelCache& cache);
  void run();

 private:
  struct Job {
    Group group;
    std::vector<Array> inputs;
    std::vector<Array> outputs;
    std::optional<Kernel> kernel = std::nullopt;
  };

  std::deque<Job> jobs_;
};

}  // namespace opsmith::detail
