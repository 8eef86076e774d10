// A device in its primary context, as PyTorch and onnxruntime have it.

#include <cstdlib>
#include <vector>

#include "opsmith/base/text.h"
#include "opsmith/runtime/gpu/driver.h"

namespace opsmith::detail {
namespace {

constexpr int oldest_driver = 11000;
constexpr int oldest_capability = 7;

// From cuda.h, which comes only with NVIDIA's toolkit.
constexpr int capability_attribute = 75;
constexpr int most_threads_attribute = 0;
constexpr int device_ordinal_attribute = 9;

const DriverLibrary& cuda_library() {
  static const DriverLibrary library("libcuda.so.1");
  return library;
}

void explain_status(const char* function, int status) {
  if (status == 0) return;
  const char* text = nullptr;
  cuda_library().call("cuGetErrorString", status, &text);
  fail("{} failed: {}", function, text != nullptr ? text : std::to_string(status));
}

template <class... Arguments>
void call_cuda(const char* function, Arguments... arguments) {
  explain_status(function, cuda_library().call(function, arguments...));
}

void require_recent_driver() {
  int version = 0;
  call_cuda("cuDriverGetVersion", &version);
  if (version < oldest_driver) {
    fail("the driver is too old: got one for CUDA {}.{}, expected 11 or newer", version / 1000,
         version % 1000 / 10);
  }
}

void* pointer_to(Driver::Address address) { return static_cast<char*>(address.memory) + address.offset; }

class Cuda : public Driver {
 public:
  explicit Cuda(int id) {
    require_recent_driver();
    call_cuda("cuInit", 0U);
    int count = 0;
    call_cuda("cuDeviceGetCount", &count);
    if (id < 0 || id >= count) fail("got the device number {}, expected 0 to {}", id, count - 1);
    int device = 0;
    int capability = 0;
    call_cuda("cuDeviceGet", &device, id);
    call_cuda("cuDeviceGetAttribute", &capability, capability_attribute, device);
    if (capability < oldest_capability) {
      fail("got a GPU of compute capability {}, expected {} or more", capability, oldest_capability);
    }
    for (const char* name : {"cuMemFree_v2", "cuModuleUnload", "cuCtxPopCurrent_v2"}) {
      cuda_library().find(name);
    }
    call_cuda("cuDevicePrimaryCtxRetain", &context_, device);
  }

  Handle allocate(int64_t bytes) override {
    void* memory = nullptr;
    in_context("cuMemAlloc_v2", &memory, static_cast<size_t>(bytes));
    return {memory, [this](void* own) { release("cuMemFree_v2", own); }};
  }

  void upload(Stream stream, Address to, const void* from, int64_t bytes) override {
    in_context("cuMemcpyHtoDAsync_v2", pointer_to(to), from, static_cast<size_t>(bytes), stream);
    wait(stream);  // Pinned memory is read only when the copy's turn comes.
  }

  void download(Stream stream, void* to, Address from, int64_t bytes) override {
    in_context("cuMemcpyDtoHAsync_v2", to, pointer_to(from), static_cast<size_t>(bytes), stream);
    wait(stream);
  }

  void copy(Stream stream, Address to, Address from, int64_t bytes) override {
    in_context("cuMemcpyDtoDAsync_v2", pointer_to(to), pointer_to(from), static_cast<size_t>(bytes), stream);
  }

  void wait(Stream stream) override { in_context("cuStreamSynchronize", stream); }
  void wait_for_all() override { in_context("cuCtxSynchronize"); }

  Handle load(const std::string& source, const std::string& name, const Shape& shape) override {
    void* loaded = nullptr;
    in_context("cuModuleLoadData", &loaded, source.c_str());
    Handle module(loaded, [this](void* own) { release("cuModuleUnload", own); });
    void* function = nullptr;
    int most_threads = 0;
    in_context("cuModuleGetFunction", &function, loaded, name.c_str());
    in_context("cuFuncGetAttribute", &most_threads, most_threads_attribute, function);
    if (most_threads < shape.threads) {
      fail("it allows {} threads a block, expected {}", most_threads, shape.threads);
    }
    return {std::move(module), function};
  }

  void launch(Stream stream, void* kernel, const Shape& shape, std::span<void*> memories,
              std::span<int64_t> numbers) override {
    thread_local std::vector<void*> arguments;
    arguments.clear();
    for (void*& memory : memories) arguments.push_back(static_cast<void*>(&memory));
    for (int64_t& number : numbers) arguments.push_back(&number);
    in_context("cuLaunchKernel", kernel, static_cast<unsigned>(shape.blocks), 1U, 1U,
               static_cast<unsigned>(shape.threads), 1U, 1U, static_cast<unsigned>(shape.shared_bytes),
               stream, arguments.data(), nullptr);
  }

 private:
  /// The calling thread keeps whatever context it had.
  template <class... Arguments>
  int status_in_context(const char* function, Arguments... arguments) const {
    const DriverLibrary& library = cuda_library();
    if (const int status = library.call("cuCtxPushCurrent_v2", context_); status != 0) return status;
    const int status = library.call(function, arguments...);
    void* popped = nullptr;
    library.call("cuCtxPopCurrent_v2", &popped);
    return status;
  }

  template <class... Arguments>
  void in_context(const char* function, Arguments... arguments) const {
    explain_status(function, status_in_context(function, arguments...));
  }

  /// A queued kernel may still use it. This fails only if the process is ending, or the device has been lost.
  void release(const char* function, void* handle) const {
    status_in_context("cuCtxSynchronize");
    status_in_context(function, handle);
  }

  void* context_ = nullptr;
};

}  // namespace

std::unique_ptr<Driver> open_cuda(int id) { return std::make_unique<Cuda>(id); }

/// After `cuInit` no child of the process could use CUDA, so NVIDIA's management library does the counting.
/// That does not heed CUDA_VISIBLE_DEVICES, a list which ends at the first entry that names no device.
bool has_cuda() {
  require_recent_driver();
  static const DriverLibrary management("libnvidia-ml.so.1");
  if (management.call("nvmlInit_v2") != 0) return false;
  unsigned count = 0;
  management.call("nvmlDeviceGetCount_v2", &count);
  management.call("nvmlShutdown");
  const char* const visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible == nullptr || std::string_view(visible).starts_with("GPU-") ||
      std::string_view(visible).starts_with("MIG-")) {
    return count > 0;
  }
  char* end = nullptr;
  return std::strtoul(visible, &end, 10) < count && end != visible;
}

int cuda_device_at(const void* address) {
  call_cuda("cuInit", 0U);
  int id = 0;
  if (cuda_library().call("cuPointerGetAttribute", &id, device_ordinal_attribute, address) != 0) {
    fail("got the address {}, expected one in a GPU's memory", reinterpret_cast<uintptr_t>(address));
  }
  return id;
}

}  // namespace opsmith::detail
