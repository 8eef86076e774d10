#include <cmath>
#include <random>

#include "opsmith/base/algebra.h"
#include "opsmith/base/shape.h"
#include "support/process.h"

namespace opsmith::detail {
namespace {

using ::testing::HasSubstr;

TEST(Dim, NormalisesAndPrints) {
  const Dim n("n");
  const Dim m("m");
  const std::pair<Dim, const char*> cases[] = {
      {(2 * (n + 1)) - n, "n + 2"},
      {(n + m) * (n - m), "-m*m + n*n"},
      {(n * 768) / 64, "12*n"},
      {ceil_div(n, 8), "div(n + 7, 8)"},
      {(n / 2) / 4, "div(n, 8)"},
      {((4 * n) + 3) % 4, "3"},
      {min(n, n + m), "n"},
      {max(n / 2, n), "n"},
      {min(m, 8), "min(8, m)"},
      {Dim(-7) / 2, "-4"},
      {broadcast_dims(n, 1), "n"},
      {broadcast_dims(broadcast_dims(n, m), n), "broadcast(m, n)"},
      {broadcast_dims(broadcast_dims(n, m), broadcast_dims(n, Dim("k"))), "broadcast(broadcast(m, n), k)"}};
  for (const auto& [dim, text] : cases) {
    EXPECT_EQ(to_string(dim), text);
    EXPECT_EQ(parse_dim(text), dim);
  }
  EXPECT_EQ(to_string(Shape{3, n}), "[3, n]");
}

TEST(Dim, UsesTheRangesOfIndices) {
  const Dim n("n");
  const Dim i = new_index("i", Dim("m"));
  const Dim j = new_index("j", n);
  const Dim d = new_index("d", 64);
  EXPECT_EQ(unflatten((i * n) + j, {Dim("m"), n}), (std::vector{i, j}));
  EXPECT_EQ(((64 * i) + d) / 128, i / 2);
  EXPECT_EQ(min(j, n - 1), j);
  EXPECT_EQ(max(d - 64, 0), 0);
  EXPECT_TRUE(proves_at_most(j % 5, 4));
  EXPECT_FALSE(proves_at_most(j, 1000));
}

TEST(Dim, DividesBySizesOfSeveralTerms) {
  const Dim height = Dim("h") - 2;
  const Dim width = Dim("w") - 2;
  const Dim channel = new_index("c", 8);
  const Dim offset = flatten({channel, new_index("r", height), new_index("i", width)}, {8, height, width});
  EXPECT_EQ(offset / (4 * height * width), channel / 4);
}

TEST(Dim, ReportsBadInput) {
  EXPECT_THAT(testing::error_from([] { parse_dim("n +"); }),
              HasSubstr("expected a number or a name at column 4"));
  EXPECT_THAT(testing::error_from([] { parse_dim(std::string(100000, '(')); }), HasSubstr("less nesting"));
  EXPECT_THAT(testing::error_from([] { Dim("2n").is_constant(); }), HasSubstr("got the size name `2n`"));
  EXPECT_THAT(testing::error_from([] { (Dim("n") * Dim("n")).evaluate({{"n", int64_t{1} << 32}}); }),
              HasSubstr("64 bits"));
}

/// An expression, beside its values at every point, which plain integers work out.
struct Sample {
  Dim dim;
  std::vector<int64_t> values;
};

Sample combine(const Sample& a, const Sample& b, int operation) {
  // The algebra may assume that an index is divided by something positive.
  const Dim results[] = {a.dim + b.dim,         a.dim - b.dim,     a.dim * b.dim,
                         a.dim / max(b.dim, 1), min(a.dim, b.dim), max(a.dim, b.dim)};
  Sample sample{results[operation], a.values};
  for (size_t point = 0; point < a.values.size(); ++point) {
    const int64_t x = a.values[point];
    const int64_t y = b.values[point];
    const auto quotient = static_cast<int64_t>(
        std::floor(static_cast<double>(x) / static_cast<double>(std::max<int64_t>(y, 1))));
    sample.values[point] =
        std::array{x + y, x - y, x * y, quotient, std::min(x, y), std::max(x, y)}[operation];
  }
  return sample;
}

// A wrong proof would drop a clamp, and let a kernel out of its buffers.
TEST(Dim, SimplifiesAndProvesOnlyWhatIsTrue) {
  const Dim n("n");
  const std::vector<Dim> variables = {n, new_index("i", n), new_index("j", 6)};
  std::vector<std::array<int64_t, 3>> points;
  for (int64_t size = 1; size <= 9; ++size) {
    for (int64_t position = 0; position < size * 6; ++position) {
      points.push_back({size, position / 6, position % 6});
    }
  }
  for (int seed = 0; seed < 1500; ++seed) {
    std::mt19937 random(seed);
    const std::function<Sample(int)> generate = [&](int depth) {
      if (depth > 0) {
        const Sample left = generate(depth - 1);
        const Sample right = generate(static_cast<int>(random() % depth));
        return combine(left, right, static_cast<int>(random() % 6));
      }
      const size_t choice = random() % 5;
      const auto constant = static_cast<int64_t>(random() % 10) - 2;
      Sample leaf{choice < 3 ? variables[choice] : constant, {}};
      for (const auto& point : points) leaf.values.push_back(choice < 3 ? point[choice] : constant);
      return leaf;
    };
    const Sample sample = generate(4);
    SCOPED_TRACE("seed " + std::to_string(seed) + ": " + to_string(sample.dim));
    for (size_t point = 0; point < points.size(); ++point) {
      const auto leaf = [&](const Atom& atom) {
        return points[point][std::string_view("nij").find(atom.text[0])];
      };
      ASSERT_EQ(evaluate(sample.dim, leaf), sample.values[point]);
    }
    const auto [low, high] = std::ranges::minmax(sample.values);
    ASSERT_FALSE(proves_at_most(low + 1, sample.dim));
    ASSERT_FALSE(proves_at_most(sample.dim, high - 1));
  }
}

}  // namespace
}  // namespace opsmith::detail
