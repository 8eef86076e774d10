#include "support/kernels.h"

namespace opsmith::testing {
namespace {

TEST(Maps, TransposeEveryWidthAndSize) {
  std::vector<Sizes> sizes = every_length("n", {{"m", 19}}, 36);
  for (const Sizes& more : every_length("m", {{"n", 19}}, 36)) sizes.push_back(more);
  sizes.push_back({{"m", 70}, {"n", 530}});
  for (const DType dtype : {boolean, u8, f16, f32, i64}) {
    const Tensor x = input({Dim("m"), 2, Dim("n")}, dtype);
    EXPECT_TRUE(agrees_with_interpreter(
        {vmax(transpose(x, {2, 1, 0}), input({Dim("n"), 2, Dim("m")}, dtype))}, {sizes, Data::awkward}))
        << to_string(dtype);
    EXPECT_TRUE(agrees_with_interpreter({transpose(input({45, 531}, dtype), {1, 0})})) << to_string(dtype);
  }
}

TEST(Maps, JoinManyPiecesOneByOne) {
  const Dim n("n");
  std::vector<Tensor> pieces;
  std::vector<Number> expected;
  for (int i = 0; i < 40; ++i) {
    pieces.push_back(input({2, i % 4 == 3 ? n : i % 4, 3}) + i);
    if (i < 10) expected.push_back(i);
  }
  EXPECT_TRUE(agrees_with_interpreter({vrelu(concat(pieces, 1))},
                                      {.sizes = every_length("n", {}, 3), .launches = 31}));
  pieces.clear();
  for (const Number value : expected) pieces.push_back(broadcast(constant(value, i8), {1}));
  EXPECT_EQ(values_of(interpret(concat(pieces, 0), {})), expected);
}

TEST(Maps, HandleEveryConstantLength) {
  for (int length = 0; length <= 70; ++length) {
    EXPECT_TRUE(agrees_with_interpreter({(input({19, length}) * input({19, 1})) + input({length})}))
        << length;
  }
}

TEST(Maps, BroadcastInOneLoop) {
  const std::pair<Shape, Shape> cases[] = {{{}, {}},
                                           {{1}, {}},
                                           {{100003}, {1}},
                                           {{7, 1}, {1, 9}},
                                           {{3, 50001}, {3, 1}},
                                           {{20011, 3}, {3}},
                                           {{20011, 3}, {20011, 1}},
                                           {{999, 2, 3}, {2, 1}},
                                           {{5, 1, 7, 1}, {6, 1, 8}},
                                           {{2, 3, 4, 5, 6}, {3, 1, 5, 1}},
                                           {{8, 3, 33, 65}, {3, 1, 1}}};
  for (const auto& [a, b] : cases) {
    for (const DType dtype : {f32, u8, f64}) {
      EXPECT_TRUE(agrees_with_interpreter({input(a, dtype) - input(b, dtype)}, {.launches = 1}))
          << to_string(a) << to_string(b);
    }
  }
}

TEST(Maps, ServeEverySymbolicSize) {
  const Dim m("m");
  const Dim n("n");
  std::vector<Sizes> sizes = every_length("n", {{"m", 5}});
  sizes.insert(
      sizes.end(),
      {{{"m", 0}, {"n", 9}}, {{"m", 1}, {"n", 70001}}, {{"m", 30011}, {"n", 2}}, {{"m", 211}, {"n", 307}}});
  EXPECT_TRUE(agrees_with_interpreter({(input({m, n}) * input({m, 1})) + input({n})},
                                      {.sizes = sizes, .launches = 1}));
  EXPECT_TRUE(
      agrees_with_interpreter({input({n, 3}, i16) + input({3}, i16)}, {.sizes = sizes, .launches = 1}));
}

TEST(Maps, BroadcastSymbolsThatAreEqualOrOne) {
  std::vector<Sizes> sizes;
  for (const int length : {0, 1, 5, 37}) {
    for (int ones = 0; ones < 16; ++ones) {
      const auto size = [&](int bit, int otherwise) { return (ones >> bit) % 2 == 1 ? 1 : otherwise; };
      sizes.push_back({{"a", size(0, 3)}, {"b", size(1, length)}, {"c", size(2, 3)}, {"d", size(3, length)}});
    }
  }
  const Tensor left = input({Dim("a"), Dim("b")});
  EXPECT_TRUE(agrees_with_interpreter({(left - input({Dim("c"), Dim("d")})) * left},
                                      {.sizes = sizes, .launches = 1}));
}

TEST(Maps, FuseThroughViews) {
  const Dim n("n");
  const Trial trial{.sizes = every_length("n", {}, 12), .launches = 1};
  const Tensor biased = reshape(input({n, 96}) + input({96}), {n, 4, -1});
  EXPECT_TRUE(agrees_with_interpreter(
      {compute({4, n, 24}, [&](const Index& h, const Index& s, const Index& d) { return biased(s, h, d); })},
      trial));
  EXPECT_TRUE(agrees_with_interpreter({reshape(input({n, 6, 4}) * input({4}), {-1, 3}) + input({3})}, trial));
  EXPECT_TRUE(agrees_with_interpreter({reshape(input({7, n}) * input({n}), {n, 7}) + input({7})}, trial));
  EXPECT_TRUE(agrees_with_interpreter({reshape(input({n + 1, n + 2}) * input({n + 2}), {-1})}, trial));
}

TEST(Maps, ShareALoopBetweenResults) {
  const Tensor x = input({1001});
  const Tensor mean = (0.9 * input({1001})) + (0.1 * x);
  EXPECT_TRUE(agrees_with_interpreter({mean, x - vsqrt(vabs(mean)), x * x, x, mean}, {.launches = 1}));
  EXPECT_TRUE(agrees_with_interpreter({mean, input({3, 1001}) + mean, input({5}) * 2}, {.launches = 3}));
}

TEST(Maps, ComputeACostlyBroadcastOperandOnce) {
  EXPECT_TRUE(agrees_with_interpreter({input({40, 50}) * vsqrt(vabs(input({50})))}, {.launches = 2}));
}

TEST(Formulas, ReadAnywhereWithoutLeavingTheTensor) {
  const Dim m("m");
  const Dim n("n");
  std::vector<Sizes> sizes = every_length("n", {{"m", 4}});
  sizes.insert(sizes.end(), {{{"m", 0}, {"n", 9}}, {{"m", 1}, {"n", 1}}, {{"m", 131}, {"n", 257}}});
  const Tensor x = input({m, n});
  const Tensor y = vsqrt(vabs(input({n, m})));
  const Tensor ids = input({n}, i64);
  const std::function<Expr(Index, Index)> formulas[] = {
      [&](const Index& i, const Index& j) { return y(j, i); },
      [&](const Index& i, const Index& j) { return x(i, n - 1 - j); },
      [&](const Index& i, const Index& j) {
        return x(i - 1, j) + x(i, j - 1) + x(i, j + 1) + y(j + 1, i + 1);
      },
      [&](const Index& i, const Index& j) {
        return select(j < n / 2, -x(i, j + (n / 2)), x(i, j - (n / 2)));
      },
      [&](const Index& i, const Index& j) { return x(i / 2, j / 3) + x(i, j % 5) + x(i, (j - 7) / 2); },
      [&](const Index& i, const Index& j) { return x(i, 2 * j) * x(0 * i, 0 * j) * x(i * j, j * j); },
      [&](const Index& i, const Index& j) {
        return x(i, ids(j)) + x(ids(i + 0), j) + y(ids(j) / ids(i + 0), (0 * i) + 1);
      },
      [&](const Index& i, const Index& j) {
        return select(i == j || j > 2 * i, cast(i - j, f32) / n, 0.5 * j);
      },
  };
  for (const auto& formula : formulas) {
    SCOPED_TRACE(&formula - formulas);
    EXPECT_TRUE(agrees_with_interpreter({compute({m, n}, formula)}, {.sizes = sizes}));
    // Bare indices may not be longer than their axes, but computed ones are clamped.
    const auto clamped = [&](const Index& i, const Index& j) { return formula(i + 0, j + 0); };
    EXPECT_TRUE(
        agrees_with_interpreter({compute({5, 37}, clamped)}, {.sizes = sizes, .data = Data::awkward}));
  }
}

TEST(Formulas, WithConstantStridesAndBorders) {
  const Tensor x = input({9, 64});
  for (const int stride : {-3, -1, 2, 3, 4, 7}) {
    const int first = stride < 0 ? 63 : 0;
    EXPECT_TRUE(
        agrees_with_interpreter({compute({9, 64 / std::abs(stride)}, [&](const Index& i, const Index& j) {
          return x(i, first + (stride * j));
        })}));
  }
  for (const int border : {1, 5, 32, 63}) {
    const auto rotated = [&](const Index& i, const Index& j) {
      return select(j < border, -x(i, j + 64 - border), x(i, j - border)) * x(i, j);
    };
    EXPECT_TRUE(agrees_with_interpreter({compute(x.shape(), rotated)}, {.launches = 1}));
  }
}

TEST(Maps, MoveElementsAtEverySize) {
  const Dim n("n");
  const Tensor x = input({3, n});
  const Tensor ids = input({n, 2}, i64);
  const Tensor moves[] = {transpose(x, {1, 0}),
                          concat({x, input({3, 5}), -x}, 1),
                          concat({x, x * 2}, 0),
                          split(x, 1, {n / 3, n - (n / 3)})[1],
                          slice(x, {0, n - 1}, {3, -1}, {2, -3}),
                          pad(x, {1, 2}, {0, 9}, 7),
                          dilation(x, {2, 3}),
                          gather(x, ids, 1),
                          gather(x, ids, 0, 0, true),
                          gather_nd(x, ids),
                          argmax(pad(x, {0, 1}, {0, 0}), 1),
                          argmin(x, 0)};
  for (const Tensor& moved : moves) {
    for (const Data data : {Data::whole, Data::awkward}) {
      EXPECT_TRUE(agrees_with_interpreter({moved}, {.sizes = every_length("n", {}, 40), .data = data}))
          << &moved - moves;
    }
  }
}

TEST(Formulas, ThatAreLongAndShareTheirParts) {
  Tensor x = input({37});
  for (int i = 0; i < 600; ++i) x = vmax(x * 0.75, x - 1);
  EXPECT_TRUE(agrees_with_interpreter({x}));
  Tensor y = input({6, 10});
  for (int i = 0; i < 24; ++i) {
    const Tensor turned = compute({10, 6}, [&](const Index& r, const Index& c) { return y(c, r); });
    y = reshape(turned, {6, 10});
  }
  EXPECT_TRUE(agrees_with_interpreter({y}));
}

}  // namespace
}  // namespace opsmith::testing
