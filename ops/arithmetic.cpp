#include "opsmith/dsl/elementwise.h"
#include "opsmith/dsl/registry.h"
#include "opsmith/dsl/shape_util.h"
#include "opsmith/dsl/views.h"

namespace opsmith {
namespace {

Tensor add(const Tensor& x, const Tensor& y) {
  const Shape shape = shape_util::broadcast_shapes(x.shape(), y.shape()).result;
  return vadd(broadcast(x, shape), broadcast(y, shape));
}
const auto add_op = register_op_compute("Add", add, {"x", "y"},
                                        {.doc = "x + y, broadcast as NumPy does", .domain = builtin_domain});

Tensor square_root(const Tensor& x) { return vsqrt(x); }
const auto sqrt_op = register_op_compute(
    "Sqrt", square_root, {"x"}, {.doc = "The square root, correctly rounded", .domain = builtin_domain});

}  // namespace
}  // namespace opsmith
