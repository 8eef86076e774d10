// Support vector machines, as libsvm has them. A classifier has a machine for each pair of classes i < j, in
// the order (0, 1), (0, 2), ... (1, 2), ..., and each of those votes.

#include "opsmith/dsl/matmul.h"
#include "opsmith/dsl/recurrence.h"
#include "opsmith/ops/ml/scores.h"

namespace opsmith::ops::onnx {
namespace {

enum class SvmKernel : uint8_t { LINEAR, POLY, RBF, SIGMOID };
using KernelParameters = std::optional<std::vector<float>>;  // gamma, coef0 and degree.

/// [samples, vectors]
Tensor similarities(const Tensor& x, const Tensor& support_vectors, int64_t count, SvmKernel kernel,
                    const KernelParameters& given) {
  const std::vector<float> parameters = given.value_or(std::vector<float>(3));
  expect_count(parameters.size(), "kernel_params", 3);
  expect_positive(count, "the number of support vectors");
  const Tensor vectors = reshape(support_vectors, {count, -1});
  const Tensor given_samples = as_samples(x);
  const Tensor samples = reshape(given_samples, {given_samples.shape()[0], vectors.shape()[1]});
  if (kernel == SvmKernel::RBF) {
    return compute({samples.shape()[0], count}, [&](const Index& n, const Index& v) {
      const Axis k = reduce_axis(vectors.shape()[1]);
      const Expr gap = samples(n, k) - vectors(v, k);
      return exp(-parameters[0] * sum(gap * gap, k));
    });
  }
  Tensor products = matmul(samples, vectors, {.trans_b = true});
  if (kernel == SvmKernel::LINEAR) return products;
  return each((parameters[0] * products) + parameters[1],
              [&](const Expr& y) { return kernel == SvmKernel::POLY ? pow(y, parameters[2]) : tanh(y); });
}

Tensor svm_regressor(const Tensor& x, const Tensor& coefficients, const Tensor& rho, const Optional& vectors,
                     int64_t count, SvmKernel kernel, const KernelParameters& parameters, bool is_one_class,
                     PostTransform transform) {
  const Tensor features =
      count > 0 && vectors ? similarities(x, *vectors, count, kernel, parameters) : as_samples(x);
  const Tensor scores = matmul(features, reshape(coefficients, {-1, 1})) + flat(rho)(0);
  return is_one_class ? where(scores > 0, constant(1, f32), -1) : post_transformed(scores, transform);
}
const auto svm_regressor_op = define_ml("SVMRegressor", svm_regressor,
                                        {"X",
                                         "coefficients",
                                         "rho",
                                         "support_vectors",
                                         {"n_supports", 0},
                                         {"kernel_type", "LINEAR"},
                                         "kernel_params",
                                         {"one_class", false},
                                         {"post_transform", "NONE"}});

/// The number of the machine for two classes, in either order.
Expr pair_number(const Index& a, const Index& b, int64_t classes) {
  const Expr i = min(a, b);
  return (i * ((2 * classes) - i - 1) / 2) + max(a, b) - i - 1;
}

/// The decision of each machine, and each class's votes. A class's vectors have a row of `coefficients` for
/// each other class.
Tensors svm_decisions(const Tensor& x, const Tensor& vectors, const Tensor& coefficients, const Tensor& rho,
                      const Integers& counts, SvmKernel kernel, const KernelParameters& parameters) {
  const int64_t classes = std::ssize(counts);
  if (classes < 2) refuse("vectors_per_class", std::to_string(classes) + " entries", "at least 2");
  const int64_t count = std::reduce(counts.begin(), counts.end());
  const Tensors features = split(similarities(x, vectors, count, kernel, parameters), 1, counts);
  const Tensors weights = split(reshape(coefficients, {classes - 1, count}), 1, counts);
  Tensors own;
  std::vector<Number> firsts;
  std::vector<Number> seconds;
  for (int64_t i = 0; i < classes; ++i) {
    own.push_back(matmul(features[i], weights[i], {.trans_b = true}));
    for (int64_t j = i + 1; j < classes; ++j) {
      firsts.push_back((i * (classes - 1)) + j - 1);
      seconds.push_back((j * (classes - 1)) + i);
    }
  }
  const auto half = [sums = concat(own, 1)](const std::vector<Number>& columns) {
    return gather(sums, constant(Array::of(i32, {std::ssize(columns)}, columns)), 1);
  };
  const Tensor decisions = half(firsts) + half(seconds) + reshape(rho, {std::ssize(firsts)});
  const Tensor votes = compute({decisions.shape()[0], classes}, [&](const Index& n, const Index& i) {
    const Axis j = reduce_axis(classes);
    return sum(cast(i != j && (decisions(n, pair_number(i, j, classes)) > 0) == (i < j), i32), j);
  });
  return {decisions, votes};
}
const auto svm_decisions_op = define_step("SvmDecisions", svm_decisions,
                                          {"X",
                                           "support_vectors",
                                           "coefficients",
                                           "rho",
                                           "vectors_per_class",
                                           {"kernel_type", "LINEAR"},
                                           "kernel_params"},
                                          "The decision for each pair of classes, and each class's votes");

// The classes' probabilities p minimise p Q p, where Q comes from those of the pairs: the second method of
// Wu, Lin and Weng, "Probability estimates for multi-class classification by pairwise coupling".

/// Q, and the p to start from.
Tensors coupling_problem(const Tensor& decisions, const Tensor& slopes, const Tensor& offsets,
                         int64_t classes) {
  constexpr float least = 1e-7f;
  const Tensor wins = clip(vsigmoid(-((decisions * slopes) + offsets)), 1 - least, least);
  const Shape shape = {decisions.shape()[0], classes, classes};
  const Tensor beats = compute(shape, [&](const Index& n, const Index& i, const Index& j) {
    const Expr first_wins = wins(n, pair_number(i, j, classes));
    return select(i == j, 0, select(i < j, first_wins, 1 - first_wins));
  });
  const Tensor losses = reduce_sum(beats * beats, 1);
  return {compute(shape,
                  [&](const Index& n, const Index& i, const Index& j) {
                    return select(i == j, losses(n, i), -beats(n, i, j) * beats(n, j, i));
                  }),
          broadcast(1.0 / static_cast<double>(classes), losses.shape(), f32)};
}
const auto coupling_problem_op =
    define_step("CouplingProblem", coupling_problem, {"decisions", "prob_a", "prob_b", "classes"},
                "The quadratic form that an SVM's probabilities minimise, and a start");

/// Whether any sample was still unsettled, and the next p. It improves each class in turn.
Tensors coupling_sweep(const Tensor& q, const Tensor& p) {
  const Dim classes = p.shape()[1];
  const auto mean_under = [](const Tensor& weights, const Tensor& x) {
    return reduce_sum(weights * x, 1, /*keepdims=*/true);
  };
  const Tensor slopes = reduce_sum(q * reshape(p, {p.shape()[0], 1, classes}), 2);
  const double tolerance = 0.005 / static_cast<double>(as_constant(classes));
  const Tensor is_unsettled =
      reduce_max(vabs(slopes - mean_under(p, slopes)), 1, /*keepdims=*/true) >= tolerance;
  const Tensor numbers = compute({classes}, [](const Index& i) { return i; });
  const auto improve = [&](const Tensors& state, const Tensors& slices) {
    const Tensor is_own = cast_to(numbers == slices[1], f32);
    const Tensor change =
        (mean_under(state[0], state[1]) - mean_under(is_own, state[1])) / mean_under(is_own, slices[0]);
    return Scanned{
        {(state[0] + (change * is_own)) / (1 + change), (state[1] + (change * slices[0])) / (1 + change)},
        {}};
  };
  const Tensor next = scan(improve, Tensors{p, slopes}, Tensors{transpose(q, {1, 0, 2}), numbers}).state[0];
  return {reduce_any(is_unsettled, {0, 1}), where(is_unsettled, next, p)};
}
const auto coupling_sweep_op =
    define_step("CouplingSweep", coupling_sweep, {"q", "p"}, "One sweep toward an SVM's probabilities");

}  // namespace
}  // namespace opsmith::ops::onnx
