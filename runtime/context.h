#pragma once

#include <cstdint>
#include <memory>

namespace opsmith {

namespace detail {
class MemoryPool;
}

/// Lends sessions the memory for their intermediates, for one run at a time. Copies share the memory, so
/// sessions that take turns need only as much as the largest. Any number of threads may use it.
class Allocator {
 public:
  Allocator();

  /// All that it has taken from the system, lent or not.
  int64_t bytes_held() const;
  /// Gives back what no run is using.
  void release_unused() const;

  detail::MemoryPool& operator*() const { return *pool_; }

 private:
  std::shared_ptr<detail::MemoryPool> pool_;
};

enum class Device : uint8_t { cpu, cuda, opencl };

/// Whether this machine has such a device, with a driver that works.
bool is_available(Device device);

enum class CpuBindMode : uint8_t {
  no_bind,
  big_cores_first,     // In order of falling maximum frequency.
  middle_cores_first,  // The third and fourth fastest, then the slower ones, and last the two fastest.
};

/// How a session runs. The session keeps what it needs, so this may be destroyed first.
struct Context {
  /// A preference: the CPU runs whatever has no kernel for it.
  Device device = Device::cpu;
  /// It counts the caller. 0 is `thread_count()`.
  int thread_num = 0;
  CpuBindMode cpu_bind_mode = CpuBindMode::no_bind;
  Allocator allocator = {};
  /// Makes it an error, and not a warning, if none of the model can run on `device`.
  bool requires_device = false;
};

/// Makes the random operators that have no seed of their own repeat: after the same call, the same runs in
/// the same order draw the same numbers. Without it, each process draws others.
void set_seed(uint64_t seed);

/// "0.1.0"
const char* version();

}  // namespace opsmith
