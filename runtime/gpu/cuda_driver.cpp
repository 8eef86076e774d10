// The first device that CUDA shows, in its primary context and on its default stream, as PyTorch has them.

#include <vector>

#include "opsmith/base/text.h"
#include "opsmith/runtime/gpu/driver.h"

namespace opsmith::detail {
namespace {

constexpr int oldest_driver = 11000;
constexpr int oldest_capability = 7;
constexpr int capability_attribute = 75;
constexpr int most_threads_attribute = 0;
constexpr void* default_stream = nullptr;

class Cuda : public Driver {
 public:
  Cuda() {
    int version = 0;
    check("cuDriverGetVersion", &version);
    if (version < oldest_driver) {
      fail("the driver is too old: got one for CUDA {}.{}, expected 11 or newer", version / 1000,
           version % 1000 / 10);
    }
    check("cuInit", 0U);
    int device = 0;
    int capability = 0;
    check("cuDeviceGet", &device, 0);
    check("cuDeviceGetAttribute", &capability, capability_attribute, device);
    if (capability < oldest_capability) {
      fail("got a GPU of compute capability {}, expected {} or more", capability, oldest_capability);
    }
    for (const char* name : {"cuMemFree_v2", "cuModuleUnload", "cuCtxPopCurrent_v2"}) library_.find(name);
    check("cuDevicePrimaryCtxRetain", &context_, device);
  }

  Handle allocate(int64_t bytes) override {
    void* memory = nullptr;
    in_context("cuMemAlloc_v2", &memory, static_cast<size_t>(bytes));
    return {memory, [this](void* own) { release("cuMemFree_v2", own); }};
  }

  void upload(void* memory, int64_t offset, const void* from, int64_t bytes) override {
    in_context("cuMemcpyHtoD_v2", static_cast<char*>(memory) + offset, from, static_cast<size_t>(bytes));
  }

  void download(void* memory, int64_t offset, void* to, int64_t bytes) override {
    in_context("cuMemcpyDtoH_v2", to, static_cast<char*>(memory) + offset, static_cast<size_t>(bytes));
  }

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

  void launch(void* kernel, const Shape& shape, std::span<void*> memories,
              std::span<int64_t> numbers) override {
    thread_local std::vector<void*> arguments;
    arguments.clear();
    for (void*& memory : memories) arguments.push_back(static_cast<void*>(&memory));
    for (int64_t& number : numbers) arguments.push_back(&number);
    in_context("cuLaunchKernel", kernel, static_cast<unsigned>(shape.blocks), 1U, 1U,
               static_cast<unsigned>(shape.threads), 1U, 1U, static_cast<unsigned>(shape.shared_bytes),
               default_stream, arguments.data(), nullptr);
  }

 private:
  template <class... Arguments>
  void check(const char* function, Arguments... arguments) const {
    explain(function, library_.call(function, arguments...));
  }

  void explain(const char* function, int status) const {
    if (status == 0) return;
    const char* text = nullptr;
    library_.call("cuGetErrorString", status, &text);
    fail("{} failed: {}", function, text != nullptr ? text : std::to_string(status));
  }

  /// The calling thread keeps whatever context it had.
  template <class... Arguments>
  int status_in_context(const char* function, Arguments... arguments) const {
    if (const int status = library_.call("cuCtxPushCurrent_v2", context_); status != 0) return status;
    const int status = library_.call(function, arguments...);
    void* popped = nullptr;
    library_.call("cuCtxPopCurrent_v2", &popped);
    return status;
  }

  template <class... Arguments>
  void in_context(const char* function, Arguments... arguments) const {
    explain(function, status_in_context(function, arguments...));
  }

  /// It fails only if the process is ending, or the device has been lost.
  void release(const char* function, void* handle) const { status_in_context(function, handle); }

  DriverLibrary library_{"libcuda.so.1"};
  void* context_ = nullptr;
};

}  // namespace

/// Never destroyed, since a static object of the user's may hold a session.
Driver& cuda_driver() {
  static auto* const driver = new Cuda;
  return *driver;
}

}  // namespace opsmith::detail
