// Plain NumPy arrays cross directly. `opsmith/_arrays.py` turns all else into (dtype, shape, bytes).

#include "arrays.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>

namespace opsmith::python {
namespace {

using Code = nb::dlpack::dtype_code;

nb::object helper(const char* name) { return nb::module_::import_("opsmith._arrays").attr(name); }

/// The dtype of a buffer's elements, if NumPy and opsmith both know it by that letter.
std::optional<DType> dtype_of_buffer(const Py_buffer& buffer) {
  constexpr std::string_view letters = "efdbhilBHIL?";
  constexpr DType dtypes[] = {f16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64, boolean};
  const size_t place =
      std::strlen(buffer.format) == 1 ? letters.find(buffer.format[0]) : std::string_view::npos;
  return place != std::string_view::npos && size_of(dtypes[place]) == buffer.itemsize
             ? std::optional(dtypes[place])
             : std::nullopt;
}

/// A view, if it is a contiguous NumPy array.
std::optional<Array> plain_view(nb::handle object, bool is_written) {
  if (std::strcmp(Py_TYPE(object.ptr())->tp_name, "numpy.ndarray") != 0) return std::nullopt;
  Py_buffer taken;
  if (PyObject_GetBuffer(object.ptr(), &taken,
                         PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | (is_written ? PyBUF_WRITABLE : 0)) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  const std::unique_ptr<Py_buffer, decltype(&PyBuffer_Release)> release(&taken, PyBuffer_Release);
  const std::optional<DType> dtype = dtype_of_buffer(taken);
  if (!dtype) return std::nullopt;
  std::vector<int64_t> shape(taken.shape, taken.shape + taken.ndim);
  if (is_written) return Array::view(*dtype, std::move(shape), taken.buf, Location::unknown());
  return Array::view(*dtype, std::move(shape), static_cast<const void*>(taken.buf), Location::unknown());
}

/// NumPy's own DLPack has no bfloat16, so those elements cross as u16.
template <class Elements>
nb::object numpy_of(void* data, const std::vector<size_t>& shape, const int64_t* strides,
                    nb::dlpack::dtype type, nb::handle owner) {
  const bool is_bf16 = type.code == static_cast<uint8_t>(Code::Bfloat);
  if (is_bf16) type.code = static_cast<uint8_t>(Code::UInt);
  const nb::object array = Elements(data, shape.size(), shape.data(), owner, strides, type).cast();
  return is_bf16 ? array.attr("view")(nb::module_::import_("ml_dtypes").attr("bfloat16")) : array;
}

template <class... Access>
nb::object from_dlpack(const nb::ndarray<Access...>& tensor) {
  using Imported = nb::ndarray<Access...>;
  const nb::capsule owner(new Imported(tensor),
                          [](void* held) noexcept { delete static_cast<Imported*>(held); });
  return numpy_of<nb::ndarray<nb::numpy, Access...>>(
      const_cast<void*>(static_cast<const void*>(tensor.data())),
      {tensor.shape_ptr(), tensor.shape_ptr() + tensor.ndim()}, tensor.stride_ptr(), tensor.dtype(), owner);
}

}  // namespace

Array Borrowings::to_read(nb::handle value, const std::string& name, std::optional<DType> declared) {
  if (std::optional<Array> view = plain_view(value, false)) {
    owners_.push_back(nb::borrow(value));
    return *std::move(view);
  }
  return converted(helper("to_read")(value, name, declared ? to_string(*declared) : ""), false);
}

Array Borrowings::to_write(nb::handle value, const std::string& name) {
  if (std::optional<Array> view = plain_view(value, true)) {
    owners_.push_back(nb::borrow(value));
    return *std::move(view);
  }
  return converted(helper("to_write")(value, name), true);
}

Array Borrowings::converted(nb::object parts, bool is_written) {
  const DType dtype = parse_dtype(nb::cast<std::string>(parts[0]));
  auto shape = nb::cast<std::vector<int64_t>>(parts[1]);
  const std::optional<Array> bytes = plain_view(parts[2], is_written);
  if (!bytes) throw InternalError("an array's bytes are not contiguous");
  owners_.push_back(std::move(parts));
  if (is_written) return Array::view(dtype, std::move(shape), bytes->bytes(), Location::unknown());
  return Array::view(dtype, std::move(shape), static_cast<const void*>(bytes->bytes()), Location::unknown());
}

nb::dlpack::dtype dlpack_type_of(DType dtype) {
  const Code code = dtype == boolean           ? Code::Bool
                    : dtype == bf16            ? Code::Bfloat
                    : is_float(dtype)          ? Code::Float
                    : is_signed_integer(dtype) ? Code::Int
                                               : Code::UInt;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

nb::object as_numpy(const Array& array) {
  const DType dtype = array.dtype();
  const nb::capsule owner(new Array(array), [](void* held) noexcept { delete static_cast<Array*>(held); });
  const nb::object plain = numpy_of<nb::ndarray<nb::numpy>>(
      array.bytes(), {array.shape().begin(), array.shape().end()}, nullptr, dlpack_type_of(dtype), owner);
  return is_narrow(dtype) ? helper("viewed_as")(plain, to_string(dtype)) : plain;
}

void bind_arrays(nb::module_& module) {
  module.def("from_dlpack", from_dlpack<>, nb::arg().noconvert());
  module.def("from_dlpack", from_dlpack<nb::ro>, nb::arg().noconvert());
}

}  // namespace opsmith::python
