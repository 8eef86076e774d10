#include "opsmith/runtime/device_array.h"

#include <algorithm>

#include "opsmith/base/text.h"
#include "opsmith/runtime/gpu/driver.h"

namespace opsmith {

using namespace detail;

DeviceArray::DeviceArray(Gpu gpu, DType dtype, std::vector<int64_t> shape, Location caller)
    : gpu_(gpu), type_(Array::view(dtype, std::move(shape), static_cast<const void*>(""), caller)) {
  if (gpu.kind == Device::cpu) fail_at(caller, "DeviceArray: got the device cpu, expected a GPU");
}

DeviceArray DeviceArray::uninitialised(Gpu gpu, DType dtype, std::vector<int64_t> shape, Location caller) {
  DeviceArray array(gpu, dtype, std::move(shape), caller);
  const auto bytes = std::max<int64_t>(static_cast<int64_t>(array.byte_size()), 1);
  array.memory_ = blaming(caller, formatted("{} on {}", array.type_, to_string(gpu)),
                          [&] { return driver_of(gpu).allocate(bytes); });
  return array;
}

DeviceArray DeviceArray::copy_of(Gpu gpu, const Array& array, Location caller) {
  DeviceArray copy = uninitialised(gpu, array.dtype(), array.shape(), caller);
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
  if (array.byte_size() > 0) {
    array.gpu_.id = blaming(caller, "DeviceArray", [&] { return cuda_device_at(address.get()); });
  }
  array.is_borrowed_ = address.use_count() > 0;
  array.memory_ = std::move(address);
  return array;
}

DeviceArray DeviceArray::view(DType dtype, std::vector<int64_t> shape, Location caller) const {
  DeviceArray view = *this;
  view.type_ = DeviceArray(gpu_, dtype, std::move(shape), caller).type_;
  if (view.byte_size() > byte_size()) {
    fail_at(caller, "DeviceArray::view: got {}, expected no more bytes than {} has", view.type_, type_);
  }
  return view;
}

void DeviceArray::set(const Array& values, Location caller) const {
  blaming(caller, "DeviceArray::set", [&] {
    if (values.dtype() != dtype() || values.shape() != shape()) fail("got {}, expected {}", values, type_);
    if (byte_size() == 0) return;
    driver_of(gpu_).wait_for_all();
    driver_of(gpu_).upload(nullptr, {memory()}, values.bytes(), static_cast<int64_t>(byte_size()));
  });
}

void DeviceArray::copy_from(const DeviceArray& values, Location caller) const {
  blaming(caller, "DeviceArray::copy_from", [&] {
    if (values.dtype() != dtype() || values.shape() != shape() || values.gpu_ != gpu_) {
      fail("got {} on {}, expected {} on {}", values.type_, to_string(values.gpu_), type_, to_string(gpu_));
    }
    if (byte_size() == 0 || values.memory() == memory()) return;
    Driver& driver = driver_of(gpu_);
    driver.wait_for_all();
    driver.copy(nullptr, {memory()}, {values.memory()}, static_cast<int64_t>(byte_size()));
    driver.wait(nullptr);
  });
}

Array DeviceArray::to_host(Location caller) const {
  const Array copy = Array::uninitialised(dtype(), shape(), caller);
  blaming(caller, "DeviceArray::to_host", [&] {
    if (byte_size() == 0) return;
    driver_of(gpu_).wait_for_all();
    driver_of(gpu_).download(nullptr, copy.bytes(), {memory()}, static_cast<int64_t>(byte_size()));
  });
  return copy;
}

void DeviceArray::wait(Location caller) const {
  if (byte_size() > 0) blaming(caller, "DeviceArray::wait", [&] { driver_of(gpu_).wait_for_all(); });
}

}  // namespace opsmith
