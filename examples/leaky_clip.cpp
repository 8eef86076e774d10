#include <opsmith/opsmith.h>
using namespace opsmith;

// The compute function only builds a formula. Registered, it is a graph operator that fuses like a built-in
// one.
Tensor leaky_clip_compute(const Tensor& x, const Tensor& limit, float alpha) {
  para_check::check_dtype(x.dtype(), {f16, f32}, "x");
  const Shape shape = shape_util::broadcast_shapes(x.shape(), limit.shape()).result;
  const Tensor wide = broadcast(cast_to(x, f32), shape);
  const Tensor leaky = vsel(vcmp(wide, 0.0f, Compare::gt), wide, vmuls(wide, alpha));
  return cast_to(vmin(leaky, broadcast(cast_to(limit, f32), shape)), x.dtype());
}
const auto leaky_clip_op =
    register_op_compute("LeakyClip", leaky_clip_compute, {"x", "limit", {"alpha", 0.01f}});

// The definition function checks its arguments, makes placeholders, schedules and builds.
void leaky_clip(const TensorDesc& x, const TensorDesc& limit, const TensorDesc& y, float alpha,
                const std::string& kernel_name = "leaky_clip",
                ImplMode impl_mode = ImplMode::high_performance) {
  para_check::check_shape(x.shape, "x");
  const Tensor data_x = placeholder(x.shape, x.dtype, "x");
  const Tensor data_limit = placeholder(limit.shape, limit.dtype, "limit");
  const Tensor result = leaky_clip_compute(data_x, data_limit, alpha);
  para_check::check_output(y, result, "y");
  build(auto_schedule(result), {.name = kernel_name,
                                .tensor_list = {data_x, data_limit, result},
                                .impl_mode = impl_mode,
                                .bool_storage_as_1bit = false});
}
const auto leaky_clip_definition = register_operator("LeakyClip", leaky_clip);
