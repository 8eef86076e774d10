#include "opsmith/runtime/gpu/driver.h"

#include <dlfcn.h>

#include "opsmith/base/text.h"

namespace opsmith::detail {
namespace {

constexpr std::string_view device_names[] = {"cpu", "cuda", "opencl"};

}  // namespace

std::string to_string(Device device) { return std::string(device_names[static_cast<int>(device)]); }
Device parse_device(std::string_view name) { return parse_enum<Device>("device", name, device_names); }

Driver& driver_of(Device device) { return device == Device::cuda ? cuda_driver() : opencl_driver(); }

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
    if (device != Device::cpu) detail::driver_of(device);
    return true;
  } catch (const Error&) {
    return false;
  }
}
