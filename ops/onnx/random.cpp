// A random number is a hash of its position, the run, and `stream`, which the importer makes from the node's
// seed or else its place, and the turns of the loops around it. So it does not depend on threads or on
// fusion.

#include <numbers>

#include "opsmith/dsl/order.h"
#include "opsmith/ops/onnx/common.h"

namespace opsmith::ops::onnx {
namespace {

using Seed = std::optional<double>;

/// One step of SplitMix64 from `state`, `count` steps on.
Expr mixed(const Expr& state, const Expr& count) {
  Expr z = cast(state, u64) + ((cast(count, u64) + 1) * constant(0x9e3779b97f4a7c15, u64));
  z = (z ^ (z >> 30)) * constant(0xbf58476d1ce4e5b9, u64);
  z = (z ^ (z >> 27)) * constant(0x94d049bb133111eb, u64);
  return z ^ (z >> 31);
}

/// A node's own seed is part of `stream` already, and gives each new session the same series.
Tensor for_this_run(const Tensor& stream, Seed seed) {
  return each(stream,
              [&](const Expr& node) { return mixed(mixed(node, 0), seed ? run_number() : random_seed()); });
}

/// Evenly in [0, 1). Each `draw` is independent of the others.
Tensor uniform(const Tensor& stream, const Shape& shape, DType dtype = f32, int draw = 0) {
  const int bits = dtype == f64 ? 53 : 24;
  const Tensor key = each(stream, [&](const Expr& seed) { return mixed(seed, draw); });
  const Tensor values = compute({count_of(shape)}, [&](const Index& i) {
    return cast(cast(mixed(scalar(key), i) >> (64 - bits), i64), dtype == f64 ? f64 : f32) /
           (int64_t{1} << bits);
  });
  return reshape(values, shape);
}

Tensor between(const Tensor& stream, const Shape& shape, DType dtype, float low, float high) {
  return cast_to(low + (uniform(stream, shape, dtype) * (high - low)), dtype);
}

/// By the transform of Box and Muller.
Tensor normal(const Tensor& stream, const Shape& shape, DType dtype, float mean, float scale) {
  const Tensor radius = vsqrt(-2 * vlog(1 - uniform(stream, shape, dtype)));
  return cast_to(mean + (scale * radius * vcos(2 * std::numbers::pi * uniform(stream, shape, dtype, 1))),
                 dtype);
}

using Distribution = Tensor (*)(const Tensor& stream, const Shape& shape, DType dtype, float first,
                                float second);

Registration define_distribution(const std::string& name, Distribution draw, const char* first,
                                 const char* second) {
  const auto of_shape = [draw](const Tensor& stream, const Integers& shape, int64_t dtype, float a, float b,
                               Seed seed) {
    return draw(for_this_run(stream, seed), shape, dtype_from(dtype), a, b);
  };
  const auto like = [draw](const Tensor& x, const Tensor& stream, std::optional<int64_t> dtype, float a,
                           float b, Seed seed) {
    return draw(for_this_run(stream, seed), x.shape(), dtype ? dtype_from(*dtype) : x.dtype(), a, b);
  };
  define(name, of_shape, {"stream", "shape", {"dtype", 1}, {first, 0}, {second, 1}, "seed"});
  return define(name + "Like", like, {"input", "stream", "dtype", {first, 0}, {second, 1}, "seed"});
}
const auto uniform_ops = define_distribution("RandomUniform", between, "low", "high");
const auto normal_ops = define_distribution("RandomNormal", normal, "mean", "scale");

Tensor bernoulli(const Tensor& p, const Tensor& stream, std::optional<int64_t> dtype, Seed seed) {
  return cast_to(uniform(for_this_run(stream, seed), p.shape(), p.dtype()) < widened(p),
                 dtype ? dtype_from(*dtype) : p.dtype());
}
const auto bernoulli_op = define("Bernoulli", bernoulli, {"input", "stream", "dtype", "seed"});

Tensor multinomial(const Tensor& logits, const Tensor& stream, int64_t dtype, int64_t samples, Seed seed) {
  expect_rank(logits, "input", 2, 2);
  const Dim& classes = logits.shape()[1];
  const Tensor totals = cumsum(library("Softmax", {cast_to(logits, f64)}, {{"axis", 1}}), 1);
  const Tensor draws = uniform(for_this_run(stream, seed), {logits.shape()[0], samples}, f64);
  return compute(draws.shape(), [&](const Index& row, const Index& i) {
    const Axis kind = reduce_axis(classes);
    return cast(sum(cast(totals(row, kind) <= draws(row, i) * totals(row, classes - 1), i64), kind),
                dtype_from(dtype));
  });
}
const auto multinomial_op =
    define("Multinomial", multinomial, {"input", "stream", {"dtype", 6}, {"sample_size", 1}, "seed"});

Tensors dropout(const Tensor& x, const Optional& ratio, const Optional& training, const Tensor& stream,
                bool /*is_test*/, Seed seed) {
  const std::optional<Array> known = training ? known_constant(*training) : std::nullopt;
  if (!training || (known && known->get(0) == 0)) return {x, broadcast(true, x.shape())};
  const Tensor wide = widened(x);
  const Expr share = select(scalar(*training), cast(ratio ? scalar(*ratio) : 0.5, wide.dtype()), 0);
  const Tensor is_kept = uniform(for_this_run(stream, seed), x.shape(), wide.dtype()) >= share;
  return {cast_to(vsel(is_kept, wide / (1 - share), 0), x.dtype()), is_kept};
}
const auto dropout_op =
    define("Dropout", dropout, {"data", "ratio", "training_mode", "stream", {"is_test", true}, "seed"});

}  // namespace
}  // namespace opsmith::ops::onnx
