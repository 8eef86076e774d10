// Tensors in a GPU's memory. `opsmith/_devices.py` gives them onnxruntime's interface.

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <bit>

#include "arrays.h"
#include "calls.h"
#include "opsmith/base/text.h"
#include "opsmith/runtime/device_array.h"
#include "opsmith/runtime/gpu/driver.h"

namespace opsmith::python {
namespace {

DeviceArray imported(const nb::ndarray<nb::device::cuda, nb::c_contig>& tensor) {
  for (const DType dtype : {f16, bf16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64, boolean}) {
    if (tensor.dtype() != dlpack_type_of(dtype)) continue;
    return DeviceArray::cuda_view(dtype, {tensor.shape_ptr(), tensor.shape_ptr() + tensor.ndim()},
                                  {std::make_shared<std::decay_t<decltype(tensor)>>(tensor), tensor.data()},
                                  Location::unknown());
  }
  throw nb::type_error("unknown dtype");
}

nb::object exported(const DeviceArray& array) {
  // The other library's kernels may still be using it, and a pool would lend it out again.
  const nb::capsule owner(new DeviceArray(array), [](void* pointer) noexcept {
    const std::unique_ptr<DeviceArray> held(static_cast<DeviceArray*>(pointer));
    try {
      held->wait();
    } catch (const Error& error) {
      detail::warn_once(error.message());
    }
  });
  const std::vector<size_t> shape(array.shape().begin(), array.shape().end());
  return nb::ndarray<>(array.memory(), shape.size(), shape.data(), owner, nullptr,
                       dlpack_type_of(array.dtype()), nb::device::cuda::value, array.gpu().id)
      .cast();
}

}  // namespace

void bind_device_arrays(nb::module_& module) {
  const auto here = Location::unknown();
  module.def("has_device", [](const std::string& name) { return is_available(detail::parse_device(name)); });
  module.def("can_use_device", [](const std::string& name, int id) {
    try {
      detail::driver_of({detail::parse_device(name), id});
      return true;
    } catch (const Error&) {
      return false;
    }
  });
  module.def("call_on_device", [=](nb::handle given, const std::vector<DeviceArray>& arrays, nb::handle named,
                                   uintptr_t stream) {
    const auto kernel = from_python<Kernel>(given);
    const auto sizes = from_python<Sizes>(named, "sizes");
    without_the_gil([&] { kernel.call_on_device(arrays, sizes, std::bit_cast<void*>(stream), here); });
  });
  nb::class_<DeviceArray>(module, "DeviceArray")
      .def_static("uninitialised",
                  [=](const std::string& device, int id, const std::string& dtype,
                      const std::vector<int64_t>& shape) {
                    return DeviceArray::uninitialised({detail::parse_device(device), id}, parse_dtype(dtype),
                                                      shape, here);
                  })
      .def_static("at_address",
                  [=](uintptr_t address, const std::string& dtype, const std::vector<int64_t>& shape) {
                    const std::shared_ptr<void> unowned(std::shared_ptr<void>(),
                                                        std::bit_cast<void*>(address));
                    return DeviceArray::cuda_view(parse_dtype(dtype), shape, unowned, here);
                  })
      .def_static("from_dlpack", imported, nb::arg().noconvert())
      .def("to_dlpack", exported)
      .def("device", [](const DeviceArray& self) { return detail::to_string(self.device()); })
      .def("device_id", [](const DeviceArray& self) { return self.gpu().id; })
      .def("dtype", [](const DeviceArray& self) { return to_string(self.dtype()); })
      .def("shape", &DeviceArray::shape)
      .def("byte_size", &DeviceArray::byte_size)
      .def("address", [](const DeviceArray& self) { return reinterpret_cast<uintptr_t>(self.memory()); })
      .def("wait", [=](const DeviceArray& self) { without_the_gil([&] { self.wait(here); }); })
      .def("to_host",
           [=](const DeviceArray& self) {
             return as_numpy(without_the_gil([&] { return self.to_host(here); }));
           })
      .def("set", [=](const DeviceArray& self, nb::handle values) {
        Borrowings borrowings;
        self.set(borrowings.to_read(values, "values", self.dtype()), here);
      });
}

}  // namespace opsmith::python
