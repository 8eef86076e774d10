// Each updates its variable and its state in place. Rates are tensors of one element, passed at launch.

#include "opsmith/dsl/storage.h"
#include "opsmith/ops/common.h"

namespace opsmith::ops {
namespace {

Expr scalar(const Tensor& rate, const std::string& name, const Tensor& var) {
  para_check::check_shape(rate.shape(), name, {.min_size = 1, .max_size = 1});
  return reshape(widened_like(rate, name, var), {})();
}

Tensor updated(const Tensor& state, const Tensor& wide) {
  return in_place(state, cast_to(wide, state.dtype()));
}

Tensor gradient_descent(const Tensor& var, const Tensor& lr, const Tensor& grad) {
  return updated(var,
                 vsub(widened(var, "var"), vmuls(widened_like(grad, "grad", var), scalar(lr, "lr", var))));
}
const auto gradient_descent_op = register_op_compute("ApplyGradientDescent", gradient_descent,
                                                     {"var", "lr", "grad"}, builtin("var -= lr * grad"));

std::vector<Tensor> with_momentum(const Tensor& var, const Tensor& accum, const Tensor& lr,
                                  const Tensor& grad, const Tensor& momentum, bool use_nesterov) {
  const Tensor gradient = widened_like(grad, "grad", var);
  const Expr decay = scalar(momentum, "momentum", var);
  const Tensor velocity = vaxpy(widened_like(accum, "accum", var), gradient, decay);
  const Tensor step = use_nesterov ? vaxpy(velocity, gradient, decay) : velocity;
  return {gradient_descent(var, lr, step), updated(accum, velocity)};
}
const auto momentum_op = register_op_compute(
    "ApplyMomentum", with_momentum, {"var", "accum", "lr", "grad", "momentum", {"use_nesterov", false}},
    builtin("accum = accum * momentum + grad; var -= lr * accum"));

std::vector<Tensor> adagrad(const Tensor& var, const Tensor& accum, const Tensor& lr, const Tensor& grad,
                            double epsilon) {
  const Tensor gradient = widened_like(grad, "grad", var);
  const Tensor squares = vmla(gradient, gradient, widened_like(accum, "accum", var));
  return {gradient_descent(var, lr, gradient / (vsqrt(squares) + epsilon)), updated(accum, squares)};
}
const auto adagrad_op =
    register_op_compute("ApplyAdagrad", adagrad, {"var", "accum", "lr", "grad", {"epsilon", 1e-10}},
                        builtin("accum += grad * grad; var -= lr * grad / (sqrt(accum) + epsilon)"));

std::vector<Tensor> adam(const Tensor& var, const Tensor& m, const Tensor& v, const Tensor& beta1_power,
                         const Tensor& beta2_power, const Tensor& lr, const Tensor& beta1,
                         const Tensor& beta2, const Tensor& epsilon, const Tensor& grad, bool use_nesterov) {
  const auto moving_average = [&](const Tensor& old, const Tensor& latest, const Expr& decay) {
    return vaxpy(vsub(latest, old), old, 1 - decay);
  };
  const Tensor gradient = widened_like(grad, "grad", var);
  const Expr decay = scalar(beta1, "beta1", var);
  const Tensor mean = moving_average(widened_like(m, "m", var), gradient, decay);
  const Tensor square =
      moving_average(widened_like(v, "v", var), gradient * gradient, scalar(beta2, "beta2", var));
  const Expr rate = scalar(lr, "lr", var) * sqrt(1 - scalar(beta2_power, "beta2_power", var)) /
                    (1 - scalar(beta1_power, "beta1_power", var));
  const Tensor step = vmuls(use_nesterov ? moving_average(mean, gradient, decay) : mean, rate) /
                      vadds(vsqrt(square), scalar(epsilon, "epsilon", var));
  return {updated(var, vsub(widened(var, "var"), step)), updated(m, mean), updated(v, square)};
}
const auto adam_op = register_op_compute("ApplyAdam", adam,
                                         {"var",
                                          "m",
                                          "v",
                                          "beta1_power",
                                          "beta2_power",
                                          "lr",
                                          "beta1",
                                          "beta2",
                                          "epsilon",
                                          "grad",
                                          {"use_nesterov", false}},
                                         builtin("One step of Adam, which gives the new var, m and v"));

}  // namespace
}  // namespace opsmith::ops
