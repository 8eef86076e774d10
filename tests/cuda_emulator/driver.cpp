// Stands in for libcuda.so.1, and interprets the kernels. It is as unhelpful as CUDA's documents allow: what
// is queued on a stream runs only when something waits for that stream, so a wait that is missing shows as
// a wrong result. Every stream that `cuStreamCreate` makes is non-blocking, as PyTorch's are.

#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <deque>
#include <functional>
#include <list>
#include <mutex>
#include <utility>

#include "launch.h"
#include "settings.h"

namespace cuda_emulator {
namespace {

enum Status : uint16_t {
  invalid_value = 1,
  out_of_memory = 2,
  not_initialised = 3,
  invalid_device = 101,
  invalid_context = 201,
  invalid_ptx = 218,
  invalid_handle = 400,
  launch_failed = 719,
};

struct Refusal {
  Status status;
};

constexpr uint32_t most_threads = 1024;
constexpr uint32_t most_shared_bytes = 48 << 10;

using Stream = std::deque<std::function<void()>>;

/// A device, which is also its primary context.
struct Device {
  GlobalMemory memory;
  std::list<Stream> streams{1};  // The default one comes first.

  Stream& stream(const void* handle) {
    if (reinterpret_cast<uintptr_t>(handle) <= 1) return streams.front();
    for (Stream& each : streams) {
      if (&each == handle) return each;
    }
    throw Refusal{invalid_handle};
  }
};

struct Module {
  Program program;
  Device* device;
};

/// Never destroyed, since the program's static objects may still free their memory.
struct Machine {
  std::mutex mutex;
  pid_t started_in = 0;  // A child cannot use CUDA if its parent has.
  std::vector<Device> devices{static_cast<size_t>(setting("DEVICES", 1))};
  std::string last_fault;
}* const machine = new Machine;  // NOLINT(bugprone-throwing-static-initialization)

thread_local std::vector<Device*> contexts;

void require(bool condition, Status status) {
  if (!condition) throw Refusal{status};
}

Device& current() {
  require(!contexts.empty(), invalid_context);
  return *contexts.back();
}

Device& numbered(int number) {
  require(std::cmp_less(number, machine->devices.size()) && number >= 0, invalid_device);
  return machine->devices[number];
}

void note(const char* what, size_t number) {
  if (setting("NOTES", 0) == 0) return;
  std::printf("%s %zu\n", what, number);
  std::fflush(stdout);
}

void finish(Stream& stream) {
  for (const auto& work : std::exchange(stream, {})) work();
}

void finish_all() { std::ranges::for_each(current().streams, finish); }

std::byte* bytes_at(Device& device, Word address, size_t size) {
  return device.memory.region_of(address).at(address, size);
}

void queue_copy(void* stream, const std::function<void(Device&)>& copy) {
  current().stream(stream).emplace_back([copy, &device = current()] { copy(device); });
}

int status_of(const std::function<void()>& call, Status on_fault = launch_failed) {
  const std::scoped_lock lock(machine->mutex);
  try {
    require(machine->started_in == getpid(), not_initialised);
    call();
    return 0;
  } catch (const Refusal& refusal) {
    return refusal.status;
  } catch (const std::bad_alloc&) {
    return out_of_memory;
  } catch (const std::exception& fault) {
    machine->last_fault = fault.what();
    std::fprintf(stderr, "the CUDA emulator found a fault: %s\n", fault.what());
    return on_fault;
  }
}

const char* text_of(int status) {
  switch (status) {
    case out_of_memory: return "out of memory";
    case not_initialised: return "initialization error";
    case invalid_device: return "invalid device ordinal";
    case invalid_handle: return "invalid resource handle";
    case launch_failed: return machine->last_fault.c_str();
    default: return "refused";
  }
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,misc-use-internal-linkage): the names are CUDA's.
extern "C" {

int cuDriverGetVersion(int* version) {
  *version = static_cast<int>(setting("VERSION", 12080));
  return 0;
}

int cuGetErrorString(int status, const char** text) {
  *text = text_of(status);
  return 0;
}

int cuInit(unsigned /*flags*/) {
  if (machine->started_in == 0) machine->started_in = getpid();
  return status_of([] {});
}

int cuDeviceGetCount(int* count) {
  return status_of([&] { *count = static_cast<int>(machine->devices.size()); });
}

int cuDeviceGet(int* device, int number) {
  return status_of([&] { *device = static_cast<int>(&numbered(number) - machine->devices.data()); });
}

/// It is only asked for the major number of its compute capability.
int cuDeviceGetAttribute(int* value, int /*attribute*/, int /*device*/) {
  return status_of([&] { *value = 9; });
}

int cuDevicePrimaryCtxRetain(void** context, int device) {
  note("context", device);
  return status_of([&] { *context = &numbered(device); });
}

int cuCtxPushCurrent_v2(void* context) {
  return status_of([&] { contexts.push_back(static_cast<Device*>(context)); });
}

int cuCtxPopCurrent_v2(void** context) {
  return status_of([&] {
    *context = &current();
    contexts.pop_back();
  });
}

int cuCtxSynchronize() { return status_of(finish_all); }

int cuStreamCreate(void** stream, unsigned /*flags*/) {
  return status_of([&] { *stream = &current().streams.emplace_back(); });
}

int cuStreamSynchronize(void* stream) {
  return status_of([&] { finish(current().stream(stream)); });
}

/// It is 0 if nothing is left to run.
int cuStreamQuery(void* stream) {
  return status_of([&] { require(current().stream(stream).empty(), invalid_value); });
}

int cuMemAlloc_v2(Word* address, size_t size) {
  return status_of([&] {
    require(size > 0, invalid_value);
    require(std::cmp_less_equal(size, setting("BYTES", INT64_MAX)), out_of_memory);
    *address = current().memory.allocate(size);
    note("allocate", size);
  });
}

int cuMemFree_v2(Word address) {
  return status_of([&] {
    finish_all();
    current().memory.release(address);
    note("free", 0);
  });
}

/// It is only asked for the device.
int cuPointerGetAttribute(int* number, int /*attribute*/, Word address) {
  return status_of([&] {
    const auto has_it = [&](Device& device) { return device.memory.find(address) != nullptr; };
    const auto owner = std::ranges::find_if(machine->devices, has_it);
    require(owner != machine->devices.end(), invalid_value);
    *number = static_cast<int>(owner - machine->devices.begin());
  });
}

int cuMemcpyHtoDAsync_v2(Word to, const void* from, size_t size, void* stream) {
  note("upload", size);
  return status_of([&] {
    queue_copy(stream, [=](Device& device) { std::memcpy(bytes_at(device, to, size), from, size); });
  });
}

int cuMemcpyDtoHAsync_v2(void* to, Word from, size_t size, void* stream) {
  note("download", size);
  return status_of([&] {
    queue_copy(stream, [=](Device& device) { std::memcpy(to, bytes_at(device, from, size), size); });
  });
}

int cuMemcpyDtoDAsync_v2(Word to, Word from, size_t size, void* stream) {
  note("copy", size);
  return status_of([&] {
    if (to < from + size && from < to + size) throw Fault("the two sides of a copy overlap");
    queue_copy(stream, [=](Device& device) {
      std::memcpy(bytes_at(device, to, size), bytes_at(device, from, size), size);
    });
  });
}

int cuModuleLoadData(void** module, const char* text) {
  const auto load = [&] {
    const char* const lacks = text_setting("LACKS");
    require(lacks == nullptr || std::strstr(text, lacks) == nullptr, invalid_ptx);
    *module = new Module{parse_ptx(text), &current()};
  };
  return status_of(load, invalid_ptx);
}

int cuModuleUnload(void* module) {
  return status_of([&] {
    finish_all();
    delete static_cast<Module*>(module);
  });
}

int cuModuleGetFunction(void** function, void* module, const char* name) {
  *function = module;
  return status_of([&] { require(static_cast<Module*>(module)->program.name == name, invalid_value); });
}

/// It is only asked for the most threads in a block.
int cuFuncGetAttribute(int* value, int /*attribute*/, void* /*function*/) {
  return status_of([&] { *value = most_threads; });
}

int cuLaunchKernel(void* function, unsigned blocks, unsigned blocks_y, unsigned blocks_z, unsigned threads,
                   unsigned threads_y, unsigned threads_z, unsigned shared_bytes, void* stream,
                   void** arguments, void** /*extra*/) {
  note("launch", blocks);
  return status_of([&] {
    const Module& module = *static_cast<Module*>(function);
    require(module.device == &current(), invalid_handle);
    require(blocks_y * blocks_z * threads_y * threads_z == 1, invalid_value);
    require(blocks > 0 && threads > 0 && threads <= most_threads, invalid_value);
    require(shared_bytes <= most_shared_bytes, invalid_value);
    std::vector<Word> parameters(module.program.parameter_count);
    for (size_t i = 0; i < parameters.size(); ++i) std::memcpy(&parameters[i], arguments[i], sizeof(Word));
    current().stream(stream).emplace_back([=, &module] {
      launch(module.program, {blocks, threads, shared_bytes}, parameters, module.device->memory);
    });
  });
}
}
// NOLINTEND(readability-identifier-naming,misc-use-internal-linkage)

}  // namespace cuda_emulator
