#pragma once

#include <sched.h>
#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <vector>

#include "opsmith/runtime/context.h"

namespace opsmith::detail {

struct Core {
  int id;
  int64_t max_frequency;
};

/// The ids in the order that threads are given them.
std::vector<int> cores_in_order(std::vector<Core> cores, CpuBindMode mode);

/// The calling thread's affinity, as it would be with no `CoreBinding`.
cpu_set_t unbound_affinity();

/// The tightest quota, in whole CPUs, of this process's cgroups and of those round them, in v1 or v2.
std::optional<int64_t> cpu_quota(const std::filesystem::path& root = "/");

/// While one lives, the calling thread and `threads - 1` of the pool's workers each keep to one core, as far
/// as the system allows. A thread gets its old affinity back when the last of its bindings ends.
class CoreBinding {
 public:
  CoreBinding(CpuBindMode mode, int threads);
  ~CoreBinding();
  CoreBinding(const CoreBinding&) = delete;
  CoreBinding& operator=(const CoreBinding&) = delete;

 private:
  std::vector<pid_t> threads_;
};

}  // namespace opsmith::detail
