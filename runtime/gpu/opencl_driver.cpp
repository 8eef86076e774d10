// The first GPU of any platform, or failing that the first device of any kind. It needs OpenCL 1.2.

#include <mutex>
#include <vector>

#include "opsmith/base/text.h"
#include "opsmith/runtime/gpu/driver.h"

namespace opsmith::detail {
namespace {

constexpr uint64_t gpus = 4;
constexpr uint64_t all_devices = 0xFFFFFFFF;
constexpr uint64_t read_and_write = 1;
constexpr unsigned blocking = 1;
constexpr unsigned f32_abilities = 0x101B;
constexpr uint64_t rounds_correctly = 1 << 7;
constexpr unsigned shared_memory_size = 0x1023;
constexpr unsigned build_log = 0x1183;
constexpr unsigned most_threads_in_a_block = 0x11B0;

void check(const char* function, int status) {
  const bool is_full = status == -4 || status == -5 || status == -6 || status == -61;
  if (status != 0) fail("{} failed: {} ({})", function, is_full ? "out of memory" : "OpenCL's error", status);
}

class OpenCl : public Driver {
 public:
  OpenCl() : device_(find_device()) {
    context_ = create("clCreateContext", nullptr, 1U, &device_, nullptr, nullptr);
    queue_ = create("clCreateCommandQueue", context_, device_, uint64_t{0});
  }

  /// Some drivers find the room only when the memory is first used, so this uses it.
  Handle allocate(int64_t bytes) override {
    const Handle memory = owned("clReleaseMemObject", create("clCreateBuffer", context_, read_and_write,
                                                             static_cast<size_t>(bytes), nullptr));
    const char zero = 0;
    upload(memory.get(), 0, &zero, 1);
    return memory;
  }

  void upload(void* memory, int64_t offset, const void* from, int64_t bytes) override {
    call("clEnqueueWriteBuffer", queue_, memory, blocking, offset, bytes, from, 0U, nullptr, nullptr);
  }

  void download(void* memory, int64_t offset, void* to, int64_t bytes) override {
    call("clEnqueueReadBuffer", queue_, memory, blocking, offset, bytes, to, 0U, nullptr, nullptr);
  }

  Handle load(const std::string& source, const std::string& name, const Shape& shape) override {
    const char* text = source.c_str();
    const Handle program =
        owned("clReleaseProgram", create("clCreateProgramWithSource", context_, 1U, &text, nullptr));
    const char* const options = (device_fact(f32_abilities) & rounds_correctly) != 0
                                    ? "-w -cl-fp32-correctly-rounded-divide-sqrt"
                                    : "-w";
    if (library_.call("clBuildProgram", program.get(), 1U, &device_, options, nullptr, nullptr) != 0) {
      fail("its compiler says: {}", first_line_of_log(program.get()));
    }
    const Handle kernel = owned("clReleaseKernel", create("clCreateKernel", program.get(), name.c_str()));
    int64_t threads = 0;
    call("clGetKernelWorkGroupInfo", kernel.get(), device_, most_threads_in_a_block, sizeof(threads),
         &threads, nullptr);
    const auto shared_bytes = static_cast<int64_t>(device_fact(shared_memory_size));
    if (threads < shape.threads || shared_bytes < shape.shared_bytes) {
      fail("it allows {} threads and {} shared bytes a block, expected {} and {}", threads, shared_bytes,
           shape.threads, shape.shared_bytes);
    }
    return kernel;
  }

  void launch(void* kernel, const Shape& shape, std::span<void*> memories,
              std::span<int64_t> numbers) override {
    const std::scoped_lock lock(mutex_);  // A kernel holds its arguments until it is queued.
    unsigned next = 0;
    for (void*& memory : memories) call("clSetKernelArg", kernel, next++, sizeof(void*), &memory);
    for (int64_t& number : numbers) call("clSetKernelArg", kernel, next++, sizeof(number), &number);
    call("clSetKernelArg", kernel, next, std::max<int64_t>(shape.shared_bytes, 1), nullptr);
    const int64_t in_a_block = shape.threads;
    const int64_t in_all = shape.blocks * in_a_block;
    call("clEnqueueNDRangeKernel", queue_, kernel, 1U, nullptr, &in_all, &in_a_block, 0U, nullptr, nullptr);
  }

 private:
  template <class... Arguments>
  void call(const char* function, Arguments... arguments) const {
    check(function, library_.call(function, arguments...));
  }

  template <class... Arguments>
  void* create(const char* function, Arguments... arguments) const {
    int status = 0;
    void* const made = library_.call<void*>(function, arguments..., &status);
    check(function, status);
    return made;
  }

  Handle owned(const char* release, void* handle) const {
    return {handle, reinterpret_cast<int (*)(void*)>(library_.find(release))};
  }

  void* find_device() const {
    std::vector<void*> platforms(16);
    unsigned count = 0;
    library_.call("clGetPlatformIDs", 16U, platforms.data(), &count);
    platforms.resize(std::min(count, 16U));
    for (const uint64_t kind : {gpus, all_devices}) {
      for (void* const platform : platforms) {
        void* device = nullptr;
        if (library_.call("clGetDeviceIDs", platform, kind, 1U, &device, nullptr) == 0) return device;
      }
    }
    fail("no OpenCL platform has a device");
  }

  uint64_t device_fact(unsigned name) const {
    uint64_t fact = 0;
    call("clGetDeviceInfo", device_, name, sizeof(fact), &fact, nullptr);
    return fact;
  }

  std::string first_line_of_log(void* program) const {
    size_t size = 0;
    call("clGetProgramBuildInfo", program, device_, build_log, size, nullptr, &size);
    std::string log(size, '\0');
    call("clGetProgramBuildInfo", program, device_, build_log, size, log.data(), nullptr);
    return log.substr(0, std::min(log.find('\n'), log.find('\0')));
  }

  DriverLibrary library_{"libOpenCL.so.1"};
  void* device_;
  void* context_ = nullptr;
  void* queue_ = nullptr;
  std::mutex mutex_;
};

}  // namespace

/// Never destroyed, since a static object of the user's may hold a session.
Driver& opencl_driver() {
  static auto* const driver = new OpenCl;
  return *driver;
}

}  // namespace opsmith::detail
