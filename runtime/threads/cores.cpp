#include "opsmith/runtime/threads/cores.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <fstream>
#include <mutex>
#include <optional>

#include "opsmith/base/text.h"
#include "opsmith/runtime/threads/thread_pool.h"

namespace opsmith::detail {
namespace {

struct BoundThread {
  pid_t id;
  cpu_set_t old_affinity;
  int bindings;
};

std::mutex bound_mutex;

/// Never destroyed, since a global session may end after it.
std::vector<BoundThread>& bound_threads() {
  static auto* threads = new std::vector<BoundThread>;
  return *threads;
}

/// 0 where the system does not say, as in most virtual machines.
int64_t max_frequency_of(int core) {
  static std::array<std::optional<int64_t>, CPU_SETSIZE> known;
  std::optional<int64_t>& frequency = known[core];
  if (!frequency) {
    std::ifstream(formatted("/sys/devices/system/cpu/cpu{}/cpufreq/cpuinfo_max_freq", core)) >>
        frequency.emplace(0);
  }
  return *frequency;
}

/// v2 has the quota and its period in one file, and v1 in two. Without a quota they say `max` and -1.
std::optional<int64_t> quota_in(const std::filesystem::path& group) {
  int64_t quota = 0;
  int64_t period = 0;
  std::ifstream(group / "cpu.max") >> quota >> period;
  std::ifstream(group / "cpu.cfs_quota_us") >> quota;
  std::ifstream(group / "cpu.cfs_period_us") >> period;
  return quota > 0 && period > 0 ? std::optional(((quota - 1) / period) + 1) : std::nullopt;
}

}  // namespace

std::optional<int64_t> cpu_quota(const std::filesystem::path& root) {
  std::optional<int64_t> tightest;
  std::ifstream groups(root / "proc/self/cgroup");
  // A line is `4:cpu,cpuacct:/outer/inner` in v1, and `0::/outer/inner` in v2.
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    const bool is_v2 = controllers.empty();
    if (!is_v2 && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    // A container may have its own group mounted in the place of the root, which the walk reaches too.
    const std::filesystem::path mount = root / "sys/fs/cgroup" / (is_v2 ? "" : "cpu");
    for (std::filesystem::path group = std::filesystem::path(path).relative_path();;
         group = group.parent_path()) {
      if (const auto quota = quota_in(mount / group)) tightest = std::min(*quota, tightest.value_or(*quota));
      if (group.empty()) break;
    }
  }
  return tightest;
}

cpu_set_t unbound_affinity() {
  const std::scoped_lock lock(bound_mutex);
  const auto bound = std::ranges::find(bound_threads(), gettid(), &BoundThread::id);
  if (bound != bound_threads().end()) return bound->old_affinity;
  cpu_set_t affinity = {};
  sched_getaffinity(0, sizeof(affinity), &affinity);
  return affinity;
}

std::vector<int> cores_in_order(std::vector<Core> cores, CpuBindMode mode) {
  std::ranges::stable_sort(cores, std::greater(), &Core::max_frequency);
  if (mode == CpuBindMode::middle_cores_first && cores.size() > 2) {
    std::ranges::rotate(cores, cores.begin() + 2);
  }
  std::vector<int> ids(cores.size());
  std::ranges::transform(cores, ids.begin(), &Core::id);
  return ids;
}

CoreBinding::CoreBinding(CpuBindMode mode, int threads) : threads_(worker_ids(threads - 1)) {
  threads_.insert(threads_.begin(), gettid());
  const std::scoped_lock lock(bound_mutex);
  std::vector<BoundThread>& bound = bound_threads();
  for (const pid_t id : threads_) {
    if (std::ranges::count(bound, id, &BoundThread::id) == 0) {
      sched_getaffinity(id, sizeof(cpu_set_t), &bound.emplace_back(BoundThread{id, {}, 0}).old_affinity);
    }
    ++std::ranges::find(bound, id, &BoundThread::id)->bindings;
  }

  const cpu_set_t allowed = std::ranges::find(bound, threads_[0], &BoundThread::id)->old_affinity;
  std::vector<Core> cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &allowed)) cores.push_back({core, max_frequency_of(core)});
  }
  const std::vector<int> order = cores_in_order(cores, mode);
  for (size_t i = 0; i < threads_.size() && !order.empty(); ++i) {
    cpu_set_t one = {};
    CPU_SET(order[i % order.size()], &one);
    sched_setaffinity(threads_[i], sizeof(one), &one);
  }
}

CoreBinding::~CoreBinding() {
  const std::scoped_lock lock(bound_mutex);
  std::vector<BoundThread>& bound = bound_threads();
  for (const pid_t id : threads_) {
    const auto thread = std::ranges::find(bound, id, &BoundThread::id);
    if (--thread->bindings > 0) continue;
    // After a fork, the id is that of a thread of the parent's.
    if (tgkill(getpid(), id, 0) == 0) sched_setaffinity(id, sizeof(cpu_set_t), &thread->old_affinity);
    bound.erase(thread);
  }
}

}  // namespace opsmith::detail
