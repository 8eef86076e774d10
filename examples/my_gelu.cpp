// The operator that minilm.py puts into a model.

#include <opsmith/opsmith.h>

#include <numbers>

using namespace opsmith;

Tensor my_gelu(const Tensor& x) { return 0.5 * x * (1 + verf(x / std::numbers::sqrt2)); }
const auto my_gelu_op = register_op_compute("MyGelu", my_gelu, {"x"});
