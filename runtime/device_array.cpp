#include "opsmith/runtime/device_array.h"

#include <algorithm>

#include "opsmith/base/text.h"
#include "opsmith/runtime/gpu/driver.h"

namespace opsmith {

using namespace detail;

DeviceArray::DeviceArray(Device device, DType dtype, std::vector<int64_t> shape, Location caller)
    : device_(device), type_(Array::view(dtype, std::move(shape), static_cast<const void*>(""), caller)) {
  if (device == Device::cpu) fail_at(caller, "DeviceArray: got the device cpu, expected a GPU");
}

DeviceArray DeviceArray::uninitialised(Device device, DType dtype, std::vector<int64_t> shape,
                                       Location caller) {
  DeviceArray array(device, dtype, std::move(shape), caller);
  const auto bytes = std::max<int64_t>(static_cast<int64_t>(array.byte_size()), 1);
  array.memory_ = blaming(caller, formatted("{} on {}", array.type_, to_string(device)),
                          [&] { return driver_of(device).allocate(bytes); });
  return array;
}

DeviceArray DeviceArray::copy_of(Device device, const Array& array, Location caller) {
  DeviceArray copy = uninitialised(device, array.dtype(), array.shape(), caller);
  copy.set(array, caller);
  return copy;
}

DeviceArray DeviceArray::cuda_view(DType dtype, std::vector<int64_t> shape, std::shared_ptr<void> address,
                                   Location caller) {
  DeviceArray array(Device::cuda, dtype, std::move(shape), caller);
  const auto number = reinterpret_cast<uintptr_t>(address.get());
  if (array.byte_size() > 0 && (number == 0 || number % size_of(dtype) != 0)) {
    fail_at(caller, "DeviceArray: got the address {} for {}, expected a multiple of {} other than 0", number,
            array.type_, size_of(dtype));
  }
  array.memory_ = std::move(address);
  return array;
}

void DeviceArray::set(const Array& values, Location caller) const {
  blaming(caller, "DeviceArray::set", [&] {
    if (values.dtype() != dtype() || values.shape() != shape()) fail("got {}, expected {}", values, type_);
    if (values.size() > 0) {
      driver_of(device_).upload(memory(), 0, values.bytes(), static_cast<int64_t>(byte_size()));
    }
  });
}

Array DeviceArray::to_host(Location caller) const {
  const Array copy = Array::uninitialised(dtype(), shape(), caller);
  blaming(caller, "DeviceArray::to_host", [&] {
    if (copy.size() > 0) {
      driver_of(device_).download(memory(), 0, copy.bytes(), static_cast<int64_t>(byte_size()));
    }
  });
  return copy;
}

void DeviceArray::wait(Location caller) const {
  char first = 0;
  blaming(caller, "DeviceArray::wait", [&] {
    if (byte_size() > 0) driver_of(device_).download(memory(), 0, &first, 1);
  });
}

}  // namespace opsmith
