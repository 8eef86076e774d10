#include "opsmith/runtime/cores.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <fstream>
#include <mutex>
#include <optional>

#include "opsmith/base/text.h"
#include "opsmith/runtime/thread_pool.h"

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

}  // namespace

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
