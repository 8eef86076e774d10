// The error bounds of docs/reference/numerics.md, against the C library in extended precision.
// For a long sweep, OPSMITH_TEST_SAMPLES raises the number of arguments, and OPSMITH_TEST_STRIDE=1 takes each
// f32.

#include <bit>
#include <cfloat>
#include <cmath>
#include <random>

#include "opsmith/base/bits.h"
#include "support/kernels.h"

namespace opsmith::testing {
namespace {

struct Function {
  const char* name;
  Expr (*formula)(const Expr&, const Expr&);
  Number (*exact)(Number, Number);
  double (*wide)(double) = nullptr;  // Of one argument: exact enough for f32, and much faster.
};

void PrintTo(const Function& function, std::ostream* out) {
  *out << function.name;
}  // NOLINT: GoogleTest's name.

/// glibc's powl errs on (-inf, -2^63), and its pow does not.
Number exact_power(Number x, Number y) {
  return std::isinf(x) ? std::pow(static_cast<double>(x), static_cast<double>(y)) : std::pow(x, y);
}

#define UNARY(name, exact)                                                                            \
  {#name, [](const Expr& x, const Expr&) { return name(x); }, [](Number x, Number) { return exact; }, \
   [](double x) { return exact; }}
const Function functions[] = {UNARY(exp, std::exp(x)),
                              UNARY(expm1, std::expm1(x)),
                              UNARY(log, std::log(x)),
                              UNARY(log1p, std::log1p(x)),
                              UNARY(tanh, std::tanh(x)),
                              UNARY(erf, std::erf(x)),
                              UNARY(sin, std::sin(x)),
                              UNARY(cos, std::cos(x)),
                              UNARY(tan, std::tan(x)),
                              UNARY(asin, std::asin(x)),
                              UNARY(acos, std::acos(x)),
                              UNARY(atan, std::atan(x)),
                              UNARY(sinh, std::sinh(x)),
                              UNARY(cosh, std::cosh(x)),
                              UNARY(asinh, std::asinh(x)),
                              UNARY(acosh, std::acosh(x)),
                              UNARY(atanh, std::atanh(x)),
                              {"atan2", [](const Expr& y, const Expr& x) { return atan2(y, x); },
                               [](Number y, Number x) { return std::atan2(y, x); }},
                              UNARY(rsqrt, 1 / std::sqrt(x)),
                              UNARY(sigmoid, 1 / (1 + std::exp(-x))),
                              {"pow", [](const Expr& x, const Expr& y) { return pow(x, y); }, exact_power}};

/// Special values, random bits, every scale at which the functions bend, and the edges of their ranges.
Array arguments(DType dtype, int64_t count, uint64_t seed) {
  Array array = make_data(dtype, {count}, Data::awkward, seed);
  std::mt19937_64 random(seed);
  std::uniform_real_distribution<double> unit(-1, 1);
  const Number edges[] = {std::log(Number{FLT_MAX}),
                          std::log(Number{FLT_MIN}),
                          std::log(Number{DBL_MAX}),
                          std::log(Number{DBL_MIN}),
                          1,
                          -1,
                          4,
                          0x1p20};
  for (int64_t i = count / 8; i < count; ++i) {
    const int scale = static_cast<int>(random() % 14) - 3;
    Number value = std::ldexp(unit(random), scale);
    if (i % 16 == 0) value = convert(std::round(value * 4096) * M_PI_2l, dtype);
    if (i % 16 == 1) {
      value = edges[random() % std::size(edges)] *
              (1 + std::ldexp(unit(random), 4 - detail::fraction_bits(dtype)));
    }
    array.set(i, value);
  }
  return array;
}

class Math : public ::testing::TestWithParam<Function> {
 protected:
  static void expect_within(DType dtype, ImplMode mode, double limit) {
    const char* samples = std::getenv("OPSMITH_TEST_SAMPLES");
    const int64_t count = 200003;
    const Tensor x = placeholder({count}, dtype, "x");
    const Tensor y = placeholder({count}, dtype, "y");
    const TestKernel kernel(
        {x, y}, {compute({count}, [&](const Index& i) { return GetParam().formula(x(i), y(i)); })},
        {.impl_mode = mode});
    const bool may_flush = dtype != f64 && mode == ImplMode::high_performance;
    double worst = 0;
    for (int64_t round = 0; round * count < (samples != nullptr ? std::stoll(samples) : 1); ++round) {
      const Array xs = arguments(dtype, count, (2 * round) + 1);
      const Array ys = arguments(dtype, count, (2 * round) + 2);
      const Array results = kernel.run({xs, ys})[0];
      for (int64_t i = 0; i < count; ++i) {
        const Number got = results.get(i);
        const Number exact = GetParam().exact(xs.get(i), ys.get(i));
        const Number nearest = convert(exact, dtype);
        const bool is_special = exact == 0 || !std::isfinite(nearest);
        const bool is_flushed = may_flush && got == 0 && std::abs(exact) < FLT_MIN;
        const double error = is_special || is_flushed ? 0 : ulps_between(got, exact, dtype);
        const bool is_right = std::isnan(exact) ? std::isnan(got)
                              : is_special      ? got == nearest && std::signbit(got) == std::signbit(nearest)
                                                : error <= limit;
        ASSERT_TRUE(is_right) << std::hexfloat << "x = " << static_cast<double>(xs.get(i))
                              << ", y = " << static_cast<double>(ys.get(i)) << ": got "
                              << static_cast<double>(got) << ", expected " << static_cast<double>(nearest)
                              << std::defaultfloat << ", " << error << " ULP";
        worst = std::max(worst, error);
      }
    }
    std::cout << GetParam().name << " " << to_string(dtype) << " " << to_string(mode) << ": " << worst
              << " ULP\n";
  }
};

TEST_P(Math, HighPerformanceIsWithinFourUlp) { expect_within(f32, ImplMode::high_performance, 4); }
TEST_P(Math, HighPrecisionIsWithinOneUlp) { expect_within(f32, ImplMode::high_precision, 1); }
TEST_P(Math, F64IsWithinFourUlp) { expect_within(f64, ImplMode::high_performance, 4); }

TEST_P(Math, SixteenBitFloatsAreWithinOneUlp) {
  expect_within(f16, ImplMode::high_performance, 1);
  expect_within(bf16, ImplMode::high_performance, 1);
}

INSTANTIATE_TEST_SUITE_P(Functions, Math, ::testing::ValuesIn(functions));

class UnaryMath : public Math {};

/// In ULP. Where the exact result is 0, too large or no number, a result is right or infinitely wrong.
double error_of(float got, double exact, bool may_flush) {
  const auto nearest = static_cast<float>(exact);
  if (std::isnan(exact)) return std::isnan(got) ? 0 : INFINITY;
  if (exact == 0 || std::isinf(nearest)) {
    return std::bit_cast<uint32_t>(got) == std::bit_cast<uint32_t>(nearest) ? 0 : INFINITY;
  }
  if (may_flush && got == 0 && std::abs(exact) < FLT_MIN) return 0;
  const auto binade = std::bit_cast<double>(std::bit_cast<uint64_t>(exact) & 0x7ff0000000000000);
  return std::isnan(got) ? INFINITY
                         : std::abs(got - exact) / (std::max<double>(binade, FLT_MIN) * FLT_EPSILON);
}

TEST_P(UnaryMath, IsWithinItsBoundAcrossAllOfF32) {
  const char* const wanted = std::getenv("OPSMITH_TEST_STRIDE");
  const uint64_t stride = wanted != nullptr ? std::stoull(wanted) : 4099;
  constexpr int64_t count = 1 << 14;
  const Tensor x = placeholder({count}, f32, "x");
  const Tensor y = compute({count}, [&](const Index& i) { return GetParam().formula(x(i), x(i)); });
  struct Sweep {
    ImplMode mode;
    TestKernel kernel;
    double worst = 0;
    float at = 0;
  };
  const auto sweep_in = [&](ImplMode mode) { return Sweep{mode, TestKernel({x}, {y}, {.impl_mode = mode})}; };
  Sweep sweeps[] = {sweep_in(ImplMode::high_performance), sweep_in(ImplMode::high_precision)};
  const auto wide = GetParam().wide;
  std::vector<float> xs(count);
  std::vector<double> exact(count);
  const std::vector<Array> inputs = {Array::view(f32, {count}, static_cast<void*>(xs.data()))};
  for (uint64_t bits = 0; bits <= UINT32_MAX;) {
    for (int64_t i = 0; i < count; ++i, bits += stride) {
      xs[i] = std::bit_cast<float>(static_cast<uint32_t>(bits));
      exact[i] = wide(xs[i]);
    }
    for (Sweep& sweep : sweeps) {
      const Kernel& kernel = sweep.kernel.kernel();
      const Array results = (runs_here(kernel.target()) ? kernel.run(inputs) : sweep.kernel.run(inputs))[0];
      const float* const got = results.data<float>();
      for (int64_t i = 0; i < count; ++i) {
        const double error = error_of(got[i], exact[i], sweep.mode == ImplMode::high_performance);
        if (error > sweep.worst) std::tie(sweep.worst, sweep.at) = std::pair(error, xs[i]);
      }
    }
  }
  for (const Sweep& sweep : sweeps) {
    EXPECT_LE(sweep.worst, sweep.mode == ImplMode::high_performance ? 4 : 1);
    std::cout << GetParam().name << " f32 " << to_string(sweep.mode) << ", in steps of " << stride << ": "
              << sweep.worst << " ULP at " << std::hexfloat << sweep.at << std::defaultfloat << "\n";
  }
}

std::vector<Function> unary_functions() {
  std::vector<Function> unary(std::begin(functions), std::end(functions));
  std::erase_if(unary, [](const Function& function) { return function.wide == nullptr; });
  return unary;
}

INSTANTIATE_TEST_SUITE_P(Functions, UnaryMath, ::testing::ValuesIn(unary_functions()));

TEST(ImplMode, ACallKeepsTheModeThatItNames) {
  const Tensor x = placeholder({1}, f32, "x");
  const std::vector<Tensor> results = {vexp(x), vexp(x, ImplMode::high_precision),
                                       vexp(x, ImplMode::high_performance)};
  const Array subnormal_result = Array::of(f32, {1}, {-100});
  for (const ImplMode mode : {ImplMode::high_performance, ImplMode::high_precision}) {
    const std::vector<Array> got = TestKernel({x}, results, {.impl_mode = mode}).run({subnormal_result});
    EXPECT_EQ(got[0].get(0) > 0, mode == ImplMode::high_precision);
    EXPECT_GT(got[1].get(0), 0);
    EXPECT_EQ(got[2].get(0), 0);
  }
}

}  // namespace
}  // namespace opsmith::testing
