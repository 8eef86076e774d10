// The body of a kernel's PyTorch operator. In Python, it would cost several times what a small kernel does.

#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "opsmith/runtime/state/kernel_state.h"
#include "values.h"

namespace opsmith::python {
namespace {

/// What follows from the inputs' types.
struct Signature {
  std::vector<nb::object> types;             // Each input's dtype and shape, as PyTorch gave them.
  std::vector<std::vector<int64_t>> shapes;  // Of every parameter.
  std::vector<nb::object> makers;            // Each makes a new output.
};

std::vector<std::vector<int64_t>> output_shapes(nb::handle kernel, nb::handle types, nb::handle sizes) {
  static constexpr int64_t unread = 0;
  std::vector<Array> inputs;
  for (const auto& [dtype, shape] : from_python<std::vector<std::pair<DType, std::vector<int64_t>>>>(types)) {
    inputs.push_back(Array::view(dtype, shape, &unread, Location::unknown()));
  }
  return detail::KernelState::output_shapes(from_python<Kernel>(kernel), inputs,
                                            from_python<Sizes>(sizes, "sizes"));
}

class TorchCall {
 public:
  /// `prepare` takes each input's dtype and shape in turn, and gives the `shapes` and `makers` for them.
  TorchCall(nb::handle kernel, nb::object prepare)
      : kernel_(from_python<Kernel>(kernel)), prepare_(std::move(prepare)) {}

  nb::object operator()(const nb::args& inputs) {
    const std::shared_ptr<const Signature> signature = signature_of(inputs);
    std::vector<nb::object> tensors;
    std::vector<Array> arrays;
    tensors.reserve(signature->shapes.size());
    arrays.reserve(signature->shapes.size());
    for (const nb::handle input : inputs) tensors.push_back(input.attr(contiguous_)());
    for (const nb::object& make : signature->makers) tensors.push_back(make());
    for (size_t i = 0; i < tensors.size(); ++i) {
      void* const data = PyLong_AsVoidPtr(tensors[i].attr(data_ptr_)().ptr());
      arrays.push_back(Array::view(kernel_.parameters()[i].stored_dtype(), signature->shapes[i], data,
                                   Location::unknown()));
    }
    without_the_gil([&] { kernel_(arrays, {}, Location::unknown()); });
    if (signature->makers.size() == 1) return tensors.back();
    nb::list outputs;
    for (size_t i = inputs.size(); i < tensors.size(); ++i) outputs.append(tensors[i]);
    return nb::tuple(outputs);
  }

 private:
  std::shared_ptr<const Signature> signature_of(const nb::args& inputs) {
    std::vector<nb::object> types;
    types.reserve(2 * inputs.size());
    for (const nb::handle input : inputs) types.insert(types.end(), {input.attr(dtype_), input.attr(shape_)});
    if (last_ &&
        std::ranges::equal(types, last_->types, [](nb::handle a, nb::handle b) { return a.equal(b); })) {
      return last_;
    }
    const nb::object prepared = prepare_(*nb::cast(types));
    return last_ = std::make_shared<Signature>(
               Signature{types, nb::cast<std::vector<std::vector<int64_t>>>(prepared[0]),
                         nb::cast<std::vector<nb::object>>(prepared[1])});
  }

  static nb::object interned(const char* name) { return nb::steal(PyUnicode_InternFromString(name)); }

  Kernel kernel_;
  nb::object prepare_;
  std::shared_ptr<const Signature> last_;  // The GIL guards it.
  nb::object dtype_ = interned("dtype");
  nb::object shape_ = interned("shape");
  nb::object contiguous_ = interned("contiguous");
  nb::object data_ptr_ = interned("data_ptr");
};

/// What tells that any of `tensors` at those positions has changed. PyTorch counts a tensor's changes, but
/// not those through `.data`, so the first and the last of its `bytes` are looked at too.
nb::bytes state_of(const nb::tuple& tensors,
                   const std::vector<std::pair<size_t, size_t>>& positions_and_bytes) {
  constexpr size_t sample_bytes = 16;
  const nb::str data_ptr("data_ptr");
  const nb::str version("_version");
  std::string state;
  for (const auto& [position, bytes] : positions_and_bytes) {
    const nb::handle tensor = tensors[position];
    const auto* const data = static_cast<const char*>(PyLong_AsVoidPtr(tensor.attr(data_ptr)().ptr()));
    // A tensor from inference mode has no count.
    const int64_t numbers[] = {reinterpret_cast<intptr_t>(data),
                               nb::cast<int64_t>(nb::getattr(tensor, version, nb::int_(0)))};
    const size_t count = std::min(bytes, sample_bytes);
    state.append(reinterpret_cast<const char*>(numbers), sizeof numbers)
        .append(data, count)
        .append(data + (bytes - count), count);
  }
  return nb::bytes(state.data(), state.size());
}

}  // namespace

void bind_torch_call(nb::module_& module) {
  module.def("state_of", state_of);
  module.def("output_shapes", output_shapes);
  nb::class_<TorchCall>(module, "TorchCall")
      .def(nb::init<nb::handle, nb::object>())
      .def("__call__", &TorchCall::operator());
}

}  // namespace opsmith::python
