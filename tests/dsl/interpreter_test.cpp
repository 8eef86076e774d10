// The interpreter is what kernels are held to, so here it is held to values that were worked out without it.

#include <cmath>

#include "support/kernels.h"
#include "support/process.h"

namespace opsmith::testing {
namespace {

using Numbers = std::vector<Number>;
constexpr Number inf = INFINITY;
constexpr Number nan = NAN;

class Interpreter : public ::testing::Test {
 protected:
  Tensor given(DType dtype, const Numbers& values, std::vector<int64_t> shape = {}) {
    if (shape.empty()) shape = {std::ssize(values)};
    feeds_.push_back({placeholder(shape, dtype), Array::of(dtype, shape, values)});
    return feeds_.back().placeholder;
  }

  void expect(const Tensor& result, const std::string& type, const Numbers& values) {
    SCOPED_TRACE(to_string(result.location()));
    EXPECT_EQ(to_string(result), type);
    const Numbers got = values_of(interpret(result, feeds_));
    const auto is_same = [&](Number a, Number b) {
      return a == convert(b, result.dtype()) || (std::isnan(a) && std::isnan(b));
    };
    EXPECT_TRUE(std::ranges::equal(got, values, is_same)) << ::testing::PrintToString(got);
  }

 private:
  std::vector<Feed> feeds_;
};

TEST_F(Interpreter, FloatArithmetic) {
  const Tensor a = given(f32, {7, -7, 1, nan, 2});
  const Tensor b = given(f32, {2, 2, 0, 1, nan});
  expect(vadd(a, b), "f32[5]", {9, -5, 1, nan, nan});
  expect(vsub(a, b), "f32[5]", {5, -9, 1, nan, nan});
  expect(vmul(a, b), "f32[5]", {14, -14, 0, nan, nan});
  expect(vdiv(a, b), "f32[5]", {3.5, -3.5, inf, nan, nan});
  expect(vmod(a, b), "f32[5]", {1, 1, nan, nan, nan});
  expect(vmax(a, b), "f32[5]", {7, 2, 1, nan, nan});
  expect(vmin(a, b), "f32[5]", {2, -7, 0, nan, nan});
  expect(vrelu(a), "f32[5]", {7, 0, 1, nan, 2});
  expect(vlrelu(a, 0.5), "f32[5]", {7, -3.5, 1, nan, 2});
  expect(clip(given(f32, {inf, -inf, 2, nan}), 3, 1), "f32[4]", {3, 1, 2, nan});
  expect(vsignbit(given(f16, {-0.0, 0, -3})), "f16[3]", {1, 0, 1});
  expect(given(f32, {16777216}) + 1, "f32[1]", {16777216});
  expect(given(f16, {2048, 2050, 65504}) + 1, "f16[3]", {2048, 2052, 65504});
  expect(given(f64, {0.1}) + 0.2, "f64[1]", {0.30000000000000004});
}

TEST_F(Interpreter, CompoundCalls) {
  const Tensor x = given(f32, {2, -2});
  const Tensor y = given(f32, {3, 3});
  const Tensor z = given(f32, {5, 5});
  expect(vaxpy(x, y, 10), "f32[2]", {23, -17});
  expect(vmla(x, y, z), "f32[2]", {11, -1});
  expect(vmadd(x, y, z), "f32[2]", {13, -7});
  expect(vmaddrelu(x, y, z), "f32[2]", {13, 0});
  expect(vaddrelu(x, x), "f32[2]", {4, 0});
  expect(vsubrelu(y, x), "f32[2]", {1, 5});
  expect(vadds(x, z(1)), "f32[2]", {7, 3});
  expect(vmuls(x, x.shape()[0]), "f32[2]", {4, -4});
  expect(vmins(vmaxs(x, -1), 1), "f32[2]", {1, -1});
  const Tensor large = given(f16, {300, 1});
  expect(vmla(large, large, z), "f32[2]", {90005, 6});
}

TEST_F(Interpreter, MathFunctions) {
  const Tensor x = given(f32, {0.5, 4});
  expect(vexp(x), "f32[2]", {1.6487212707, 54.5981500331});
  expect(vlog(x), "f32[2]", {-0.69314718056, 1.38629436112});
  expect(vsqrt(x), "f32[2]", {0.70710678119, 2});
  expect(vrsqrt(x), "f32[2]", {1.41421356237, 0.5});
  expect(vrec(x), "f32[2]", {2, 0.25});
  expect(vtanh(x), "f32[2]", {0.46211715726, 0.99932929974});
  expect(vsigmoid(x), "f32[2]", {0.62245933120, 0.98201379004});
  expect(verf(x), "f32[2]", {0.52049987781, 0.99999998458});
}

TEST_F(Interpreter, Integers) {
  const Tensor a = given(i8, {7, -7, 7, -128, 5, 100});
  const Tensor b = given(i8, {2, 2, -2, -1, 0, 100});
  expect(vadd(a, b), "i8[6]", {9, -5, 5, 127, 5, -56});
  expect(vmul(a, b), "i8[6]", {14, -14, -14, -128, 0, 16});
  expect(vdiv(a, b), "i8[6]", {3, -4, -4, -128, 0, 1});
  expect(vmod(a, b), "i8[6]", {1, 1, -1, 0, 0, 0});
  expect(vabs(a), "i8[6]", {7, 7, 7, -128, 5, 100});
  expect(vand(a, b), "i8[6]", {2, 0, 6, -128, 0, 100});
  expect(vor(a, b), "i8[6]", {7, -5, -1, -1, 5, 100});
  expect(vnot(b), "i8[6]", {-3, -3, 1, 0, -1, -101});
  expect(vgcd(given(i32, {12, -12, 0, 0}), given(i32, {18, 8, -5, 0})), "i32[4]", {6, 4, 5, 0});
  expect(powi(given(i32, {3, -2, 2, -1, 0, 2}), given(i32, {4, 3, -1, -3, 0, 32})), "i32[6]",
         {81, -8, 0, -1, 1, 0});
  expect(given(i64, {9007199254740993LL}) + 2, "i64[1]", {9007199254740995LL});
  expect(given(u64, {0}) - 1, "u64[1]", {18446744073709551615ULL});
}

TEST_F(Interpreter, ComparisonsAndSelections) {
  const Tensor x = given(f32, {1, 2, 3, nan});
  expect(vcmp(x, 2), "boolean[4]", {1, 0, 0, 0});
  expect(vcmp(x, 2, Compare::le), "boolean[4]", {1, 1, 0, 0});
  expect(vcmp(x, 2, Compare::gt), "boolean[4]", {0, 0, 1, 0});
  expect(vcmp(x, 2, Compare::ge), "boolean[4]", {0, 1, 1, 0});
  expect(vcmp(x, 2, Compare::eq), "boolean[4]", {0, 1, 0, 0});
  expect(vcmp(x, 2, Compare::ne), "boolean[4]", {1, 0, 1, 1});
  expect(vlogic(x > 1, x < 3), "boolean[4]", {0, 1, 0, 0});
  expect(vlogic(x > 2, x < 2, Logic::logic_or), "boolean[4]", {1, 0, 1, 0});
  expect(vlogic(x > 1, {}, Logic::logic_not), "boolean[4]", {1, 0, 0, 1});
  expect(vsel(x > 1, 5.0, 0), "f32[4]", {0, 5, 5, 0});
  expect(vcmpsel(x), "f32[4]", {1, 0, 0, 0});
  expect(vcmpsel(x, given(f32, {0, 5, 1, 7})), "f32[4]", {0, 2, 1, 7});
  expect(vcmpsel(x, 2, Compare::ge, 10, x), "f32[4]", {1, 10, 10, nan});

  Numbers one_hot(48);
  one_hot[43] = 1;
  expect(vcmp(given(f32, one_hot), 0, Compare::gt, CompareMode::bit), "u8[6]", {0, 0, 0, 0, 0, 8});
  expect(vcmp(given(i32, {1, 0, 1, 0, 1, 1}, {2, 3}), 1, Compare::eq, CompareMode::bit), "u8[2, 1]", {5, 6});
  expect(vsel(given(u8, {0x83}), 1, 0), "i32[8]", {1, 1, 0, 0, 0, 0, 0, 1});
}

TEST_F(Interpreter, ConversionsAndRounding) {
  const Tensor x = given(f32, {2.5, 3.5, -2.5, -0.5, 0.49999997});
  expect(ceil(x), "i32[5]", {3, 4, -2, 0, 1});
  expect(floor(x), "i32[5]", {2, 3, -3, -1, 0});
  expect(trunc(x), "i32[5]", {2, 3, -2, 0, 0});
  expect(round(x), "i32[5]", {2, 4, -2, 0, 0});
  expect(round_half_up(x, f32), "f32[5]", {3, 4, -3, -1, 0});
  expect(round(given(f32, {1.2345, 1250}), f32, 2), "f32[2]", {1.23, 1250});
  expect(round(given(f32, {1.2345, 1250}), f32, -2), "f32[2]", {0, 1200});

  const Tensor between = given(f32, {2049, -2049, 2049.5, 1e6, 1e-10});  // f16 counts in twos from 2048.
  expect(ceil(between, f16), "f16[5]", {2050, -2048, 2050, inf, 0x1p-24});
  expect(floor(between, f16), "f16[5]", {2048, -2050, 2048, 65504, 0});
  expect(trunc(between, f16), "f16[5]", {2048, -2048, 2048, 65504, 0});
  expect(round(between, f16), "f16[5]", {2048, -2048, 2050, inf, 0});
  expect(round_half_up(between, f16), "f16[5]", {2050, -2050, 2050, inf, 0});

  const Tensor wild = given(f32, {-1.9, 300, -inf, nan, 0});
  expect(cast_to(wild, i8), "i8[5]", {-1, 127, -128, 0, 0});
  expect(cast_to(wild, u8), "u8[5]", {0, 255, 0, 0, 0});
  expect(cast_to(wild, boolean), "boolean[5]", {1, 1, 1, 1, 0});
  expect(cast_to(given(i32, {300, -1, 256}), u8), "u8[3]", {44, 255, 0});
  expect(cast_to(given(f64, {2049.0000001}), f16), "f16[1]", {2050});
}

TEST_F(Interpreter, Reductions) {
  const Tensor x = given(f32, {1, 2, 3, 4, 5, 6}, {2, 3});
  expect(reduce_sum(x, 0), "f32[3]", {5, 7, 9});
  expect(reduce_sum(x, {-1, 1}, true), "f32[2, 1]", {6, 15});
  expect(reduce_sum(x, {1, 0}), "f32[]", {21});
  expect(reduce_sum(x, {}), "f32[2, 3]", {1, 2, 3, 4, 5, 6});
  expect(reduce_prod(x, 1), "f32[2]", {6, 120});
  expect(reduce_max(x, 1), "f32[2]", {3, 6});
  expect(reduce_min(x, 0), "f32[3]", {1, 2, 3});
  expect(reduce_mean(x, 1), "f32[2]", {2, 5});
  expect(reduce_all(x > 2, 1), "boolean[2]", {0, 1});
  expect(reduce_any(x > 5, 0), "boolean[3]", {0, 0, 1});
  expect(tuple_sum({x, x * x}, 1)[1], "f32[2]", {14, 77});
  expect(reduce_sum(given(f16, {2048, 1, 1}), 0), "f16[]", {2050});
  expect(reduce_sum(given(u8, {200, 100}), 0), "u8[]", {44});
  expect(reduce_mean(given(u8, {200, 101}), 0), "u8[]", {150});

  const Tensor none = given(f32, {}, {0, 1});
  expect(reduce_sum(none, 0), "f32[1]", {0});
  expect(reduce_prod(none, 0), "f32[1]", {1});
  expect(reduce_max(none, 0), "f32[1]", {-inf});
  expect(reduce_min(cast_to(none, i16), 0), "i16[1]", {32767});
  expect(reduce_mean(none, 0), "f32[1]", {nan});
  expect(reduce_all(none > 0, 0), "boolean[1]", {1});
}

TEST_F(Interpreter, MoreElementwiseCallsAndPositions) {
  const Tensor x = given(f32, {0.5, 4});
  expect(vexpm1(x), "f32[2]", {0.6487212707, 53.5981500331});
  expect(vlog1p(x), "f32[2]", {0.40546510811, 1.60943791243});
  expect(vsin(x), "f32[2]", {0.47942553860, -0.75680249531});
  expect(vcos(x), "f32[2]", {0.87758256189, -0.65364362086});
  expect(vpow(x, given(f32, {-3, 1.5})), "f32[2]", {8, 8});
  const Tensor bits = given(i8, {5, -8, -8, 1});
  const Tensor counts = given(i8, {1, 2, 8, -1});
  expect(vshl(bits, counts), "i8[4]", {10, -32, 0, 0});
  expect(vshr(bits, counts), "i8[4]", {2, -2, -1, 0});
  expect(vxor(bits, counts), "i8[4]", {4, -6, -16, -2});
  const Tensor rows = given(f32, {1, 7, 7, 9, nan, nan}, {2, 3});
  expect(argmax(rows, -1), "i64[2]", {1, 1});
  expect(argmin(rows, 0, true), "i64[1, 3]", {0, 1, 1});
}

TEST_F(Interpreter, Movement) {
  const Tensor x = given(i32, {1, 2, 3, 4, 5, 6}, {2, 3});
  expect(transpose(x, {1, 0}), "i32[3, 2]", {1, 4, 2, 5, 3, 6});
  expect(transpose(reshape(x, {1, 2, 3}), {2, 0, 1}), "i32[3, 1, 2]", {1, 4, 2, 5, 3, 6});
  expect(concat({x, given(i32, {}, {2, 0}), given(i32, {7, 8}, {2, 1})}, -1), "i32[2, 4]",
         {1, 2, 3, 7, 4, 5, 6, 8});
  expect(split(x, 1, {1, 2})[1], "i32[2, 2]", {2, 3, 5, 6});
  expect(slice(x, {1, 0}, {-1, 3}, {-1, 2}), "i32[2, 2]", {4, 6, 1, 3});
  expect(pad(x, {0, 1}, {1, 0}, 9), "i32[3, 4]", {9, 1, 2, 3, 9, 4, 5, 6, 9, 9, 9, 9});
  expect(dilation(x, {1, 2}), "i32[2, 5]", {1, 0, 2, 0, 3, 4, 0, 5, 0, 6});
  expect(set_value(x, [](const Indices& i) { return i[1] > i[0]; }, 0), "i32[2, 3]", {1, 0, 0, 4, 5, 0});
  const Tensor ids = given(i64, {2, -1, 3});
  expect(gather(x, ids, 1), "i32[2, 3]", {3, 0, 0, 6, 0, 0});
  expect(gather(x, ids, 1, 0, true), "i32[2, 3]", {3, 3, 1, 6, 6, 4});
  expect(gather(x, given(i32, {2, 0}), {}, 1), "i32[2]", {3, 4});
  expect(gather_nd(x, given(i32, {1, 2, 0, 1, 2, 0}, {3, 2})), "i32[3]", {6, 2, 0});
  expect(gather_nd(x, given(i32, {1}, {1, 1})), "i32[1, 3]", {4, 5, 6});
}

TEST_F(Interpreter, ProductsAndWindows) {
  const Tensor x = given(f32, {1, 2, 3, 4, 5, 6}, {2, 3});
  const Tensor bias = given(f32, {100, 200});
  expect(matmul(x, x, {.trans_b = true, .tensor_bias = bias}), "f32[2, 2]", {114, 232, 132, 277});
  expect(matmul(given(f32, {1, 0, 0, 2}, {2, 2, 1}), x, true, false), "f32[2, 1, 3]", {1, 2, 3, 8, 10, 12});
  expect(gemm(x, x, {.alpha = 2, .beta = -1, .tensor_c = bias, .trans_b = true}), "f32[2, 2]",
         {-72, -136, -36, -46});
  const Tensor bytes = given(i8, {100, 100}, {1, 2});
  expect(matmul(bytes, bytes, {.trans_b = true, .dst_dtype = i32}), "i32[1, 1]", {20000});

  const Tensor line = given(f32, {1, 2, 3, 4, 5}, {1, 1, 5});
  const Tensor taps = given(f32, {1, 10}, {1, 1, 2});
  expect(conv(line, taps), "f32[1, 1, 4]", {21, 32, 43, 54});
  expect(conv(line, taps, {{.strides = {2}, .dilations = {2}, .pads = {1, 1}}}), "f32[1, 1, 3]", {20, 42, 4});
  expect(conv(line, taps, {{.padding_mode = PaddingMode::same}}), "f32[1, 1, 5]", {21, 32, 43, 54, 5});
  expect(conv(reshape(x, {1, 2, 3}), given(f32, {1, 1, 1, -1}, {2, 1, 2}), {.group = 2, .bias_tensor = bias}),
         "f32[1, 2, 2]", {103, 105, 199, 199});
  expect(max_pool(-line, {2}, {.strides = {2}, .ceil_mode = true}), "f32[1, 1, 3]", {-1, -3, -5});
  expect(max_pool(line, {2}, {.strides = {3}, .pads = {1, 1}, .ceil_mode = true}), "f32[1, 1, 2]", {1, 4});
  expect(average_pool(line, {3}, {.strides = {2}, .pads = {1, 1}}), "f32[1, 1, 3]", {1.5, 3, 4.5});
  expect(average_pool(line, {3}, {.strides = {2}, .pads = {1, 1}}, true), "f32[1, 1, 3]", {1, 3, 3});
  expect(average_pool(reshape(x, {1, 1, 2, 3}), {2, 2}), "f32[1, 1, 1, 2]", {3, 4});
}

TEST_F(Interpreter, ViewsAndFormulas) {
  const Tensor x = given(f32, {1, 2, 3, 4, 5, 6}, {2, 3});
  expect(x + given(f32, {10, 20}, {2, 1}), "f32[2, 3]", {11, 12, 13, 24, 25, 26});
  expect(12 / x, "f32[2, 3]", {12, 6, 4, 3, 2.4, 2});
  expect(broadcast(given(f32, {1, 2}), {2, 2}), "f32[2, 2]", {1, 2, 1, 2});
  expect(broadcast(7, {2}), "i32[2]", {7, 7});
  expect(broadcast(0.1, {1}, f64), "f64[1]", {0.1});
  expect(reduce_sum(reshape(x, {-1, 2}), 1), "f32[3]", {3, 7, 11});
  expect(compute({3, 2}, [&](const Index& i, const Index& j) { return x(j, i); }), "f32[3, 2]",
         {1, 4, 2, 5, 3, 6});
  expect(compute({5}, [&](const Indices& i) { return x(1, i[0] - 1); }), "f32[5]", {4, 4, 5, 6, 6});
  expect(compute({}, [&] { return x(0, 1); }), "f32[]", {2});
  const Axis k = reduce_axis(3);
  expect(compute({2, 2}, [&](const Index& i, const Index& j) { return sum(x(i, k) * x(j, k), k); }),
         "f32[2, 2]", {14, 32, 32, 77});
}

}  // namespace
}  // namespace opsmith::testing
