#include "calls.h"

#include <nanobind/stl/string.h>

#include "opsmith/dsl/contents.h"
#include "opsmith/dsl/convert.h"
#include "opsmith/dsl/fft.h"
#include "opsmith/dsl/gradient.h"
#include "opsmith/dsl/order.h"
#include "opsmith/dsl/pooling.h"
#include "opsmith/dsl/recurrence.h"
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
      NAMED(reduce_all), NAMED(reduce_any), NAMED(argmax), NAMED(argmin), NAMED(tuple_sum), NAMED(sum),
      NAMED(product), NAMED(maximum), NAMED(minimum), NAMED(sort), NAMED(topk), NAMED(argsort_rows),
      NAMED(non_max_suppression), NAMED(cumsum), NAMED(cumprod));
  add(calls, NAMED(broadcast), NAMED(reshape), NAMED(transpose), NAMED(concat), NAMED(split), NAMED(slice),
      NAMED(pad), NAMED(dilation), NAMED(gather), NAMED(gather_nd), NAMED(with_format), NAMED(in_place),
      NAMED(transdata), NAMED(scatter), NAMED(scatter_nd), NAMED(inplace_add), NAMED(inplace_sub),
      NAMED(inplace_update), NAMED(segment), NAMED(unsorted_segment_sum), NAMED(unsorted_segment_mean),
      NAMED(unsorted_segment_prod), NAMED(unsorted_segment_min), NAMED(unsorted_segment_max));
  add(calls, NAMED(gemm), NAMED(conv), NAMED(depthwise_conv2d), NAMED(conv_backprop_input),
      NAMED(conv_backprop_filter), NAMED(conv3d), NAMED(conv2d_backprop_input), NAMED(conv2d_backprop_filter),
      NAMED(conv3d_backprop_input), NAMED(conv3d_backprop_filter), NAMED(max_pool), NAMED(average_pool),
      NAMED(pooling2d), NAMED(pooling3d), NAMED(reduce_window), NAMED(max_pooling3d_grad_grad));
  add(calls, NAMED(fft), NAMED(ifft), NAMED(rfft), NAMED(irfft), NAMED(var), NAMED(require),
      NAMED(known_dims), NAMED(known_constant), NAMED(as_dims), NAMED(run_number), NAMED(random_seed),
      NAMED(call_op));

  calls.add("_ceil", taking<const Tensor&, DType>(ceil));
  calls.add("_floor", taking<const Tensor&, DType>(floor));
  calls.add("_trunc", taking<const Tensor&, DType>(trunc));
  calls.add("_round", taking<const Tensor&, DType, int>(round));
  calls.add("matmul", taking<const Tensor&, const Tensor&, const MatmulOptions&>(matmul));
  calls.add("set_value", [](const Tensor& x, const ElementFormula& condition, const ElementFormula& value,
                            Location caller) { return set_value(x, condition, value, caller); });
  calls.add("_placeholder", taking<const Shape&, DType, const std::string&>(placeholder));
  calls.add("_described_placeholder", taking<const TensorDesc&, const std::string&>(placeholder));
  calls.add("_constant", static_cast<Expr (*)(Number, DType)>(constant));
  calls.add("_table", table_of);
  add(calls, NAMED(vjp), NAMED(grad), NAMED(stop_gradient));
  calls.add("_where", [](const Operand& condition, nb::handle a, nb::handle b, Location caller) {
    return where(condition, operand_beside(a, b), operand_beside(b, a), caller);
  });
  calls.add("api_check_support", [](const std::string& call, DType dtype, Location caller) {
    return api_check_support(call, dtype, caller);
  });
  calls.add("as_constant", [](nb::handle value, Location caller) {
    if (const auto* tensor = held_by<Tensor>(value)) return to_python(as_constant(*tensor, caller));
    return to_python(as_constant(from_python<Dim>(value), caller));
  });
}

/// The calls that take a function of the user's.
void add_formula_calls(Calls& calls) {
  using Tensors = std::vector<Tensor>;
  calls.add("_compute",
            [](const Shape& shape, nb::handle formula, int arity, const std::string& name, Location caller) {
              bool is_tuple = false;
              const auto values = [&](const Indices& indices) {
                const nb::object result =
                    PyCallable_Check(formula.ptr()) != 0 ? formula(*to_python(indices)) : nb::borrow(formula);
                is_tuple = nb::isinstance<nb::tuple>(result) || nb::isinstance<nb::list>(result);
                return is_tuple ? from_python<Indices>(result, "the formula's result")
                                : Indices{from_python<Expr>(result, "the formula's result")};
              };
              const Tensors tensors = detail::compute(shape, values, arity, name, caller);
              return is_tuple ? nb::object(nb::tuple(to_python(tensors))) : to_python(tensors[0]);
            });
  calls.add("_reduce_axis", [](nb::handle extent, Location caller) {
    const auto bound = [](nb::handle given) {
      return nb::isinstance<nb::str>(given) ? Expr(from_python<Dim>(given, "extent"))
                                            : from_python<Expr>(given, "extent");
    };
    if (!nb::isinstance<nb::tuple>(extent) && !nb::isinstance<nb::list>(extent)) {
      return reduce_axis(bound(extent), caller);
    }
    if (nb::len(extent) != 2) refuse(extent, "an extent, or a pair of bounds");
    return reduce_axis(bound(extent[0]), bound(extent[1]), caller);
  });
  calls.add("_reducer", [](nb::handle combine, const Indices& identity, const Indices& values,
                           const ReduceAxes& axes, Location caller) {
    const auto on_lists = [&](const Indices& a, const Indices& b) {
      return from_python<Indices>(combine(to_python(a), to_python(b)), "the result of `combine`");
    };
    return reducer(on_lists, identity)(values, axes, caller);
  });
  calls.add("_scan", [](nb::handle step, const Tensors& init, const Tensors& xs, int axis, bool reverse,
                        Location caller) {
    const auto on_lists = [&](const Tensors& state, const Tensors& x) {
      const auto [next, ys] = from_python<std::pair<Tensors, Tensors>>(step(to_python(state), to_python(x)));
      return Scanned{next, ys};
    };
    const Scanned all = scan(on_lists, init, xs, axis, reverse, caller);
    return tuple_of(all.state, all.ys);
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
    for (const auto add_some : {add_tensor_calls, add_formula_calls, add_properties, add_para_check,
                                add_shape_util, add_arithmetic, add_building, add_graphs}) {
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
