#include "calls.h"

#include <nanobind/stl/string.h>

#include "opsmith/dsl/contents.h"
#include "opsmith/dsl/convert.h"
#include "opsmith/dsl/order.h"
#include "opsmith/dsl/pooling.h"
#include "opsmith/dsl/require.h"
#include "opsmith/dsl/select.h"
#include "opsmith/dsl/shape_util.h"
#include "opsmith/dsl/support.h"
#include "opsmith/dsl/views.h"

namespace opsmith::python {
namespace {

#define NAMED(function) std::pair(#function, &(function))

template <class... Function>
void add(Calls& calls, const std::pair<const char*, Function>&... functions) {
  (calls.add(functions.first, functions.second), ...);
}

/// Picks one of several overloads.
template <class... Parameters>
constexpr auto taking = []<class Result>(Result (*function)(Parameters..., Location)) { return function; };

void add_tensor_calls(Calls& calls) {
  add(calls, NAMED(vadd), NAMED(vsub), NAMED(vmul), NAMED(vdiv), NAMED(vmod), NAMED(vmax), NAMED(vmin),
      NAMED(vgcd), NAMED(powi), NAMED(vadds), NAMED(vmuls), NAMED(vmaxs), NAMED(vmins), NAMED(vabs),
      NAMED(vsignbit), NAMED(vexp), NAMED(vlog), NAMED(vsqrt), NAMED(vrsqrt), NAMED(vrec), NAMED(vtanh),
      NAMED(vsigmoid), NAMED(verf), NAMED(vexpm1), NAMED(vlog1p), NAMED(vsin), NAMED(vcos), NAMED(vtan),
      NAMED(vasin), NAMED(vacos), NAMED(vatan), NAMED(vsinh), NAMED(vcosh), NAMED(vasinh), NAMED(vacosh),
      NAMED(vatanh), NAMED(vatan2), NAMED(vpow), NAMED(vshl), NAMED(vshr), NAMED(vand), NAMED(vor),
      NAMED(vxor), NAMED(vnot), NAMED(vlogic), NAMED(vaxpy), NAMED(vmla), NAMED(vmadd), NAMED(vmaddrelu),
      NAMED(vrelu), NAMED(vaddrelu), NAMED(vsubrelu), NAMED(vlrelu), NAMED(clip), NAMED(vcmp), NAMED(vsel),
      NAMED(vcmpsel), NAMED(cast_to), NAMED(round_half_up));
  add(calls, NAMED(reduce_sum), NAMED(reduce_prod), NAMED(reduce_max), NAMED(reduce_min), NAMED(reduce_mean),
      NAMED(reduce_all), NAMED(reduce_any), NAMED(argmax), NAMED(argmin), NAMED(tuple_sum),
      NAMED(reduce_axis), NAMED(sum), NAMED(product), NAMED(maximum), NAMED(minimum), NAMED(sort),
      NAMED(topk), NAMED(argsort_rows), NAMED(non_max_suppression), NAMED(cumsum), NAMED(cumprod));
  add(calls, NAMED(broadcast), NAMED(reshape), NAMED(transpose), NAMED(concat), NAMED(split), NAMED(slice),
      NAMED(pad), NAMED(dilation), NAMED(gather), NAMED(gather_nd), NAMED(with_format), NAMED(in_place),
      NAMED(transdata), NAMED(scatter), NAMED(scatter_nd), NAMED(inplace_add), NAMED(inplace_sub),
      NAMED(inplace_update), NAMED(segment), NAMED(unsorted_segment_sum), NAMED(unsorted_segment_mean),
      NAMED(unsorted_segment_prod), NAMED(unsorted_segment_min), NAMED(unsorted_segment_max));
  add(calls, NAMED(gemm), NAMED(conv), NAMED(depthwise_conv2d), NAMED(conv_backprop_input),
      NAMED(conv_backprop_filter), NAMED(conv3d), NAMED(conv2d_backprop_input), NAMED(conv2d_backprop_filter),
      NAMED(conv3d_backprop_input), NAMED(conv3d_backprop_filter), NAMED(max_pool), NAMED(average_pool),
      NAMED(pooling2d), NAMED(pooling3d), NAMED(reduce_window), NAMED(max_pooling3d_grad_grad));
  add(calls, NAMED(var), NAMED(constant), NAMED(require), NAMED(known_dims), NAMED(known_constant),
      NAMED(as_dims), NAMED(run_number), NAMED(random_seed), NAMED(call_op));

  calls.add("_ceil", taking<const Tensor&, DType>(ceil));
  calls.add("_floor", taking<const Tensor&, DType>(floor));
  calls.add("_trunc", taking<const Tensor&, DType>(trunc));
  calls.add("_round", taking<const Tensor&, DType, int>(round));
  calls.add("matmul", taking<const Tensor&, const Tensor&, const MatmulOptions&>(matmul));
  calls.add("set_value", [](const Tensor& x, const ElementFormula& condition, const ElementFormula& value,
                            Location caller) { return set_value(x, condition, value, caller); });
  calls.add("_placeholder", taking<const Shape&, DType, const std::string&>(placeholder));
  calls.add("_described_placeholder", taking<const TensorDesc&, const std::string&>(placeholder));
  calls.add("_compute", detail::compute);
  calls.add("api_check_support", [](const std::string& call, DType dtype, Location caller) {
    return api_check_support(call, dtype, caller);
  });
  calls.add("as_constant", [](nb::handle value, Location caller) {
    if (const auto* tensor = held_by<Tensor>(value)) return to_python(as_constant(*tensor, caller));
    return to_python(as_constant(from_python<Dim>(value), caller));
  });
}

void add_properties(Calls& calls) {
  calls.add("Tensor.shape", [](const Tensor& x) { return x.shape(); });
  calls.add("Tensor.stored_shape", [](const Tensor& x) { return x.stored_shape(); });
  calls.add("Tensor.dtype", [](const Tensor& x) { return x.dtype(); });
  calls.add("Tensor.format", [](const Tensor& x) { return x.format(); });
  calls.add("Tensor.ori_format", [](const Tensor& x) { return x.ori_format(); });
  calls.add("Tensor.name", [](const Tensor& x) { return x.name(); });
  calls.add("Tensor.__str__", [](const Tensor& x) { return to_string(x); });
  calls.add("Tensor.__getitem__",
            [](const Tensor& x, const Indices& at, Location caller) { return x(at, caller); });
  calls.add("Expr.dtype", [](const Expr& x) { return x.dtype(); });
  calls.add("Expr.__str__", [](const Expr& x) { return to_string(x); });
  calls.add("_symbol", [](const std::string& name) { return Dim(name); });
  calls.add("Dim.__str__", [](const Dim& size) { return to_string(size); });
  calls.add("Dim.evaluate", [](const Dim& size, const Sizes& sizes) { return size.evaluate(sizes); });
  calls.add("Dim.symbols", [](const Dim& size) { return size.symbols(); });
}

void add_para_check(Calls& calls) {
  using namespace para_check;
  add(calls, NAMED(check_shape), NAMED(check_shape_rule), NAMED(check_shape_size), NAMED(check_dtype),
      NAMED(check_dtype_rule), NAMED(check_format), NAMED(check_kernel_name), NAMED(check_desc),
      NAMED(check_elewise_shape_range), NAMED(check_output), NAMED(is_scalar));
}

void add_shape_util(Calls& calls) {
  using namespace shape_util;
  add(calls, NAMED(unify_broadcast_shapes), NAMED(wrap_axes_to_positive), NAMED(scalar2tensor_one),
      NAMED(get_shape_size), NAMED(refine_axis), NAMED(squeeze_shape), NAMED(axis_transform_5d),
      NAMED(compare_tensor_dict_key), NAMED(variable_shape));
  calls.add("broadcast_shapes", [](const Shape& first, const Shape& second, Location caller) {
    const BroadcastShapes shapes = broadcast_shapes(first, second, caller);
    return tuple_of(shapes.first, shapes.second, shapes.result);
  });
  calls.add("refine_shapes_for_broadcast", [](const Shape& first, const Shape& second, Location caller) {
    const auto shapes = refine_shapes_for_broadcast(first, second, caller);
    return tuple_of(shapes.first, shapes.second);
  });
  calls.add("_axis_check",
            [](int rank, const Axes& axes, Location caller) { return axis_check(rank, axes, caller); });
  calls.add("_shape_refine", [](const Shape& shape, const Axes& axes, bool keep_dims, Location caller) {
    const ShapeAndAxes refined = shape_refine(shape, axes, keep_dims, caller);
    return tuple_of(refined.shape, refined.axes);
  });
  for (const auto& [name, refine] : {NAMED(simplify_axis_shape), NAMED(refine_shape_axes)}) {
    calls.add(name, [refine](const Shape& shape, const Axes& axes, Location caller) {
      const ShapeAndAxes refined = refine(shape, axes, caller);
      return tuple_of(refined.shape, refined.axes);
    });
  }
}

const Calls& all_calls() {
  static const Calls all = [] {
    Calls calls;
    for (const auto add_some :
         {add_tensor_calls, add_properties, add_para_check, add_shape_util, add_arithmetic, add_building}) {
      add_some(calls);
    }
    return calls;
  }();
  return all;
}

nb::object call(const std::string& name, const nb::dict& named, const std::string& file, int line) {
  const Location caller = location_at(file, line);
  return detail::called_from(caller, [&] {
    Arguments arguments(named, caller);
    return all_calls().bodies.at(name)(arguments);
  });
}

}  // namespace

void bind_calls(nb::module_& module) {
  const nb::class_<Opaque> opaque(module, "Opaque");
  module.def("call", call);
}

}  // namespace opsmith::python
