#include "opsmith/runtime/gpu/driver.h"

#include <dlfcn.h>

#include <map>
#include <mutex>

#include "opsmith/base/text.h"

namespace opsmith::detail {
namespace {

constexpr std::string_view device_names[] = {"cpu", "cuda", "opencl"};

}  // namespace

std::string to_string(Device device) { return std::string(device_names[static_cast<int>(device)]); }
Device parse_device(std::string_view name) { return parse_enum<Device>("device", name, device_names); }

std::string to_string(Gpu gpu) { return to_string(gpu.kind) + (gpu.id != 0 ? formatted(":{}", gpu.id) : ""); }

Driver& driver_of(Gpu gpu) {
  static std::mutex mutex;
  // Never destroyed, since a static object of the user's may hold a session.
  static auto* const drivers = new std::map<Gpu, std::unique_ptr<Driver>>;
  const std::scoped_lock lock(mutex);
  std::unique_ptr<Driver>& driver = (*drivers)[gpu];
  if (!driver) driver = gpu.kind == Device::cuda ? open_cuda(gpu.id) : open_opencl(gpu.id);
  return *driver;
}

DriverLibrary::DriverLibrary(const char* file) : file_(file), library_(dlopen(file, RTLD_NOW)) {
  if (library_ == nullptr) fail("there is no driver: {}", dlerror());
}

void* DriverLibrary::find(const char* name) const {
  void* const function = dlsym(library_, name);
  if (function == nullptr) fail("the driver is too old: {} lacks {}", file_, name);
  return function;
}

}  // namespace opsmith::detail

bool opsmith::is_available(Device device) {
  try {
    if (device == Device::opencl) detail::driver_of(device);
    return device != Device::cuda || detail::has_cuda();
  } catch (const Error&) {
    return false;
  }
}
