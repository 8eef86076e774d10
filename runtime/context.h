#pragma once

#include <compare>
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

/// One of a machine's devices of a kind.
struct Gpu {
  Gpu(Device kind, int id = 0) : kind(kind), id(id) {}  // NOLINT(google-explicit-constructor)
  auto operator<=>(const Gpu&) const = default;

  Device kind;
  int id;
};

/// Whether this machine has such a device, and a driver for it. It does not start CUDA, so the process may
/// still fork.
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
  /// Which of the devices of that kind, from 0.
  int device_id = 0;
  /// A `CUstream` of that device's primary context, which has to outlive the session. Null is the default
  /// one.
  void* cuda_stream = nullptr;
};

/// Makes the random operators that have no seed of their own repeat: after the same call, the same runs in
/// the same order draw the same numbers. Without it, each process draws others.
void set_seed(uint64_t seed);

/// "0.1.0"
const char* version();

}  // namespace opsmith
