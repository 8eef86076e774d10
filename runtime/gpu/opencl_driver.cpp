// The devices of all platforms are numbered together, with the GPUs first. It needs OpenCL 1.2.

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <algorithm>
#include <functional>
#include <mutex>
#include <utility>
#include <vector>

#include "opsmith/base/text.h"
#include "opsmith/runtime/gpu/driver.h"

namespace opsmith::detail {
namespace {

/// One of the library's, with the type that the header gives it.
template <class Type>
struct ClFunction {
  const char* name;
  Type* address;

  void check(cl_int status) const {
    const bool is_full = status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_RESOURCES ||
                         status == CL_OUT_OF_HOST_MEMORY || status == CL_INVALID_BUFFER_SIZE;
    if (status != CL_SUCCESS) {
      fail("{} failed: {} ({})", name, is_full ? "out of memory" : "OpenCL's error", status);
    }
  }

  void operator()(auto... arguments) const { check(address(arguments...)); }

  /// For one that returns a handle, and leaves its status in a last argument.
  auto create(auto... arguments) const {
    cl_int status = CL_SUCCESS;
    auto* const made = address(arguments..., &status);
    check(status);
    return made;
  }
};

#define OPENCL(function) \
  (ClFunction<decltype(function)>{#function, reinterpret_cast<decltype(function)*>(library_.find(#function))})

cl_mem buffer_of(Driver::Address address) { return static_cast<cl_mem>(address.memory); }

class OpenCl : public Driver {
 public:
  explicit OpenCl(int id)
      : device_(device_numbered(id)),
        context_(OPENCL(clCreateContext).create(nullptr, 1, &device_, nullptr, nullptr)),
        queue_(OPENCL(clCreateCommandQueue).create(context_, device_, 0)) {}

  /// Some drivers find the room only when the memory is first used, so this uses it.
  Handle allocate(int64_t bytes) override {
    const Handle memory(OPENCL(clCreateBuffer).create(context_, CL_MEM_READ_WRITE, bytes, nullptr),
                        OPENCL(clReleaseMemObject).address);
    const char zero = 0;
    upload(nullptr, {memory.get()}, &zero, 1);
    return memory;
  }

  void upload(Stream /*only*/, Address to, const void* from, int64_t bytes) override {
    OPENCL(clEnqueueWriteBuffer)(queue_, buffer_of(to), CL_TRUE, to.offset, bytes, from, 0, nullptr, nullptr);
  }

  void download(Stream /*only*/, void* to, Address from, int64_t bytes) override {
    OPENCL(clEnqueueReadBuffer)(queue_, buffer_of(from), CL_TRUE, from.offset, bytes, to, 0, nullptr,
                                nullptr);
  }

  void copy(Stream /*only*/, Address to, Address from, int64_t bytes) override {
    OPENCL(clEnqueueCopyBuffer)
    (queue_, buffer_of(from), buffer_of(to), from.offset, to.offset, bytes, 0, nullptr, nullptr);
  }

  void wait(Stream /*only*/) override { wait_for_all(); }
  void wait_for_all() override { OPENCL(clFinish)(queue_); }

  Handle load(const std::string& source, const std::string& name, const Shape& shape) override {
    const char* text = source.c_str();
    cl_program program = OPENCL(clCreateProgramWithSource).create(context_, 1, &text, nullptr);
    const Handle owner(program, OPENCL(clReleaseProgram).address);
    const auto abilities = device_fact<cl_device_fp_config>(CL_DEVICE_SINGLE_FP_CONFIG);
    const char* const options = (abilities & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0
                                    ? "-w -cl-fp32-correctly-rounded-divide-sqrt"
                                    : "-w";
    if (OPENCL(clBuildProgram).address(program, 1, &device_, options, nullptr, nullptr) != CL_SUCCESS) {
      fail("its compiler says: {}", first_line_of_log(program));
    }
    cl_kernel kernel = OPENCL(clCreateKernel).create(program, name.c_str());
    const Handle handle(kernel, OPENCL(clReleaseKernel).address);
    size_t threads = 0;
    OPENCL(clGetKernelWorkGroupInfo)(kernel, device_, CL_KERNEL_WORK_GROUP_SIZE, sizeof(threads), &threads,
                                     nullptr);
    const auto shared_bytes = device_fact<cl_ulong>(CL_DEVICE_LOCAL_MEM_SIZE);
    if (std::cmp_less(threads, shape.threads) || std::cmp_less(shared_bytes, shape.shared_bytes)) {
      fail("it allows {} threads and {} shared bytes a block, expected {} and {}", threads, shared_bytes,
           shape.threads, shape.shared_bytes);
    }
    return handle;
  }

  void launch(Stream /*only*/, void* handle, const Shape& shape, std::span<void*> memories,
              std::span<int64_t> numbers) override {
    auto* const kernel = static_cast<cl_kernel>(handle);
    const auto set_argument = OPENCL(clSetKernelArg);
    const std::scoped_lock lock(mutex_);  // A kernel holds its arguments until it is queued.
    cl_uint next = 0;
    for (void*& memory : memories) set_argument(kernel, next++, sizeof(cl_mem), static_cast<void*>(&memory));
    for (int64_t& number : numbers) set_argument(kernel, next++, sizeof(cl_long), &number);
    set_argument(kernel, next, std::max<int64_t>(shape.shared_bytes, 1), nullptr);
    const size_t in_a_block = shape.threads;
    const size_t in_all = shape.blocks * in_a_block;
    OPENCL(clEnqueueNDRangeKernel)(queue_, kernel, 1, nullptr, &in_all, &in_a_block, 0, nullptr, nullptr);
  }

 private:
  /// `list` takes the room that there is, that room, and where to put how many there are. It may find none.
  template <class T>
  static std::vector<T> all_from(const auto& list) {
    cl_uint count = 0;
    std::vector<T> all(list(0, nullptr, &count) == CL_SUCCESS ? count : 0);
    if (!all.empty()) list(count, all.data(), nullptr);
    return all;
  }

  cl_device_id device_numbered(int id) const {
    constexpr cl_device_type kinds[] = {CL_DEVICE_TYPE_GPU, CL_DEVICE_TYPE_ACCELERATOR, CL_DEVICE_TYPE_CPU};
    std::vector<cl_device_id> devices;
    for (const cl_device_type kind : kinds) {
      for (cl_platform_id platform : all_from<cl_platform_id>(OPENCL(clGetPlatformIDs).address)) {
        const auto list = std::bind_front(OPENCL(clGetDeviceIDs).address, platform, kind);
        std::ranges::copy(all_from<cl_device_id>(list), std::back_inserter(devices));
      }
    }
    if (devices.empty()) fail("no OpenCL platform has a device");
    if (id < 0 || id >= std::ssize(devices)) {
      fail("got the device number {}, expected 0 to {}", id, devices.size() - 1);
    }
    return devices[id];
  }

  template <class T>
  T device_fact(cl_device_info name) const {
    T fact = 0;
    OPENCL(clGetDeviceInfo)(device_, name, sizeof(fact), &fact, nullptr);
    return fact;
  }

  std::string first_line_of_log(cl_program program) const {
    size_t size = 0;
    OPENCL(clGetProgramBuildInfo)(program, device_, CL_PROGRAM_BUILD_LOG, size, nullptr, &size);
    std::string log(size, '\0');
    OPENCL(clGetProgramBuildInfo)(program, device_, CL_PROGRAM_BUILD_LOG, size, log.data(), nullptr);
    return log.substr(0, std::min(log.find('\n'), log.find('\0')));
  }

  DriverLibrary library_{"libOpenCL.so.1"};
  cl_device_id device_;
  cl_context context_;
  cl_command_queue queue_;
  std::mutex mutex_;
};

#undef OPENCL

}  // namespace

std::unique_ptr<Driver> open_opencl(int id) { return std::make_unique<OpenCl>(id); }

}  // namespace opsmith::detail
