// A kernel call with its types worked out beforehand, which costs far less than one that converts arrays.

#include <nanobind/stl/vector.h>

#include "opsmith/runtime/kernel_state.h"
#include "values.h"

namespace opsmith::python {
namespace {

class PreparedCall {
 public:
  /// `types` has a dtype and a shape for each input.
  PreparedCall(nb::handle kernel, nb::handle types) : kernel_(from_python<Kernel>(kernel)) {
    static constexpr int64_t unread = 0;
    std::vector<Array> inputs;
    for (const auto& [dtype, shape] :
         from_python<std::vector<std::pair<DType, std::vector<int64_t>>>>(types)) {
      inputs.push_back(Array::view(dtype, shape, &unread, Location::unknown()));
      shapes_.push_back(shape);
    }
    output_shapes = detail::KernelState::output_shapes(kernel_, inputs);
    shapes_.insert(shapes_.end(), output_shapes.begin(), output_shapes.end());
  }

  /// It takes the address of each parameter's contiguous elements.
  void run(const nb::list& addresses) const {
    std::vector<Array> arrays;
    arrays.reserve(shapes_.size());
    for (size_t i = 0; i < shapes_.size(); ++i) {
      arrays.push_back(Array::view(kernel_.parameters()[i].stored_dtype(), shapes_[i],
                                   PyLong_AsVoidPtr(addresses[i].ptr()), Location::unknown()));
    }
    without_the_gil([&] { kernel_(arrays, {}, Location::unknown()); });
  }

  std::vector<std::vector<int64_t>> output_shapes;

 private:
  Kernel kernel_;
  std::vector<std::vector<int64_t>> shapes_;
};

}  // namespace

void bind_prepared_call(nb::module_& module) {
  nb::class_<PreparedCall>(module, "PreparedCall")
      .def(nb::init<nb::handle, nb::handle>())
      .def_ro("output_shapes", &PreparedCall::output_shapes)
      .def("run", &PreparedCall::run);
}

}  // namespace opsmith::python
