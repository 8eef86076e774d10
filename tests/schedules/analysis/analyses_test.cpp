// Each analysis by itself, on formulas small enough to work out by hand.

#include <algorithm>
#include <bitset>
#include <random>

#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/contractions.h"
#include "opsmith/schedules/analysis/guards.h"
#include "opsmith/schedules/analysis/intervals.h"
#include "opsmith/schedules/analysis/min_cut.h"
#include "opsmith/schedules/analysis/panels.h"
#include "opsmith/schedules/analysis/patterns.h"
#include "opsmith/schedules/analysis/ranges.h"
#include "opsmith/schedules/analysis/reduction_passes.h"
#include "opsmith/schedules/analysis/sliding.h"
#include "opsmith/schedules/analysis/tiling.h"
#include "opsmith/schedules/analysis/winograd_cost.h"
#include "opsmith/schedules/fusion/fusion.h"
#include "opsmith/schedules/rewrites/arguments.h"
#include "support/kernels.h"
#include "support/process.h"

namespace opsmith::detail {
namespace {

using ::testing::ElementsAre;
using testing::input;

Group last_group_of(const Tensor& result) { return simplify_axes(groups_of(fuse_stages({result})).back()); }

TEST(Axes, AreDecodedFromARowMajorOffset) {
  const Dim i = new_index("i", 4);
  const Dim j = new_index("j", Dim("n"));
  const Dim k = new_index("k", 3);
  EXPECT_EQ(decode_offset((12 * j) + (4 * k) + i, {i, j, k}), (std::vector{j, k, i}));
  EXPECT_EQ(decode_offset((Dim("n") * i) + j, {i, j}), (std::vector{i, j}));
  EXPECT_EQ(decode_offset((5 * k) + i, {i, k}), std::nullopt) << "a gap";
  EXPECT_EQ(decode_offset((4 * k) + i + 1, {i, k}), std::nullopt) << "a shift";
  EXPECT_EQ(decode_offset(i, {i, k}), std::nullopt) << "a repeat";
}

TEST(Axes, MergeWhereMemoryIsContiguousAndSplitWhereDivided) {
  const auto extents = [](const Tensor& result) {
    return Shape(extents_of(last_group_of(result).parallel_axes));
  };
  EXPECT_EQ(extents(vrelu(input({2, 3, 5}))), Shape{30});
  EXPECT_EQ(extents(input({2, 3, 5}) + input({5})), (Shape{6, 5}));
  EXPECT_EQ(extents(reshape(transpose(input({4, 6}), {1, 0}), {24})), (Shape{6, 4}));
}

TEST(Matmuls, HaveTheirAxesRecorded) {
  const struct {
    const char* name;
    Tensor result;
    Shape batch_m_n_k;
  } cases[] = {
      {"plain", matmul(input({20, 30}), input({30, 40})), {1, 20, 40, 30}},
      {"batched", matmul(input({7, 20, 30}), input({7, 40, 30}), false, true), {7, 20, 40, 30}},
      {"a shared B merges the batch into M", matmul(input({7, 20, 30}), input({30, 40})), {1, 140, 40, 30}},
      {"N is the output's last axis",
       transpose(matmul(input({20, 30}), input({30, 40})), {1, 0}),
       {1, 40, 20, 30}},
      {"a short N changes places with M", matmul(input({20, 30}), input({30, 2})), {1, 2, 20, 30}},
      {"a convolution", conv(input({1, 5, 10, 12}), input({32, 5, 3, 3})), {1, 80, 32, 45}},
  };
  for (const auto& [name, result, expected] : cases) {
    const Group group = classified(last_group_of(result));
    ASSERT_NE(group.matmul, nullptr) << name;
    const Matmul& m = *group.matmul;
    EXPECT_EQ((Shape{count_of(m.batch), m.m_extent(), m.n_extent(), count_of(m.k)}), expected) << name;
    EXPECT_EQ(substituted(group, {}).matmul, nullptr) << "a rewrite would leave it out of date";
  }
}

TEST(Patterns, FollowFromStructure) {
  using enum Pattern;
  const Tensor x = input({64, 100});
  const std::pair<Tensor, Pattern> cases[] = {
      {vexp(x), map},
      {opsmith::transpose(x, {1, 0}), transpose},
      {opsmith::transpose(input({3, 100}), {1, 0}), map},
      {reduce_sum(x * x, 1), row_reduction},
      {reduce_sum(x, 0), column_reduction},
      {reduce_sum(input({3, 100}), 0), short_reduction},
      {max_pool(input({1, 8, 20, 20}), {3, 3}), window},
      {cumsum(x, 1), scan},
      {normalise_copies({opsmith::scatter(x, input({5, 1}, i32), input({5, 100}))}, 0)[0], scatter},
      {opsmith::matmul(x, x, false, true), matmul},
  };
  for (const auto& [result, pattern] : cases) {
    EXPECT_EQ(classified(last_group_of(result)).pattern, pattern) << result.name();
  }
}

TEST(Panels, AreKnownByTheirRecordAndNotByTheirShape) {
  const std::vector<Dim> axes = new_indices({40, 8});
  const Dim& n = axes[0];
  const Dim& k = axes[1];
  const auto widened_from = [&](WeightLayout layout) {
    const Tensor weights =
        make_tensor({.dtype = f16, .shape = {3, 8, 16}, .is_fence = true, .weight_layout = layout});
    return cast(load(weights, (n / 16 * 128) + (k * 16) + (n % 16)), f32);
  };
  EXPECT_TRUE(lies_in_panels(widened_from({.is_in_panels = true}), n, {k}));
  EXPECT_FALSE(lies_in_panels(widened_from({}), n, {k}));
  EXPECT_FALSE(lies_in_panels(load(new_buffer("b", f32, 320), (k * 40) + n), n, {k}));
}

TEST(Guards, TakeTheClampsOffAPaddedRead) {
  const Tensor x = input({Dim("h"), Dim("w")});
  const Tensor padded = pad(x, {1, 2}, {1, 0});
  const Guards guards = guards_of(padded->value());
  const std::vector<Dim>& i = padded->indices;
  EXPECT_THAT(static_indices(assuming(guards.margins, padded->value())),
              ::testing::Optional(ElementsAre(i[0] - 1, i[1] - 2)));
  EXPECT_FALSE(guards_of(vrelu(x)->value()).filler);
}

TEST(Intervals, FollowStridesClampsAndQuotients) {
  const Dim row = new_index("i", 28);
  const Dim tap = new_index("k", 3);
  const Dim block = new_index("block", 7);
  const Box box = {{row, {4, 4 * block, 4}}};
  const Dim window = max((2 * row) + tap - 1, 0);
  EXPECT_EQ(spread_of(window, box), 8);
  EXPECT_EQ(least_of(window, box), max((8 * block) - 1, 0));
  EXPECT_EQ(spread_of((row + 1) / 2, box), 2);
  EXPECT_EQ(least_of(27 - row, box), 24 - (4 * block));
  EXPECT_TRUE(std::isinf(spread_of(row * Dim("n"), box)));
}

TEST(Labellings, AreAsCheapAsTheBestOfAll) {
  constexpr int count = 8;
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a test repeats.
  for (int round = 0; round < 50; ++round) {
    Labelling labelling;
    std::vector<double> if_true;
    std::vector<std::tuple<int, int, double>> edges;
    for (int node = 0; node < count; ++node) {
      labelling.add_costs(labelling.add_node(), 0,
                          if_true.emplace_back(static_cast<double>(random() % 21) - 10));
      for (int i = 0; i < std::min(node, 2); ++i) {
        const auto& [a, b, cost] = edges.emplace_back(node, random() % node, random() % 8);
        labelling.add_edge(a, b, cost);
      }
    }
    const auto cost_with = [&](const auto& labels) {
      double total = 0;
      for (int node = 0; node < count; ++node) total += labels[node] ? if_true[node] : 0;
      for (const auto& [a, b, cost] : edges) total += labels[a] != labels[b] ? cost : 0;
      return total;
    };
    double least = 0;
    for (int bits = 0; bits < 1 << count; ++bits) {
      least = std::min(least, cost_with(std::bitset<count>(bits)));
    }
    EXPECT_EQ(cost_with(labelling.solve()), least);
  }
}

TEST(Slides, AreFoundWithTheirStrideOrDilation) {
  const Dim i = new_index("i", 10);
  const Dim u = new_index("u", 3);
  const auto slides_in = [&](const Dim& offset) {
    std::vector<int64_t> facts;
    for (const Slide& slide : find_slides(load(new_buffer("x", f32, 999), offset), {i}, {u}).slides) {
      facts.insert(facts.end(), {slide.stride, slide.dilation, extent_of(slide.place).evaluate()});
    }
    return facts;
  };
  EXPECT_THAT(slides_in((2 * i) + u), ElementsAre(2, 1, 21));
  EXPECT_THAT(slides_in((5 * i) + (15 * u)), ElementsAre(1, 3, 16));
  EXPECT_THAT(slides_in((2 * i) + (3 * u)), ElementsAre(2, 3, 25));
  EXPECT_THAT(slides_in((2 * i) + (33 * u)), ElementsAre());
  EXPECT_THAT(slides_in(i * u), ElementsAre());
}

TEST(Ranges, FollowMasksAndGiveUpWhereValuesWrap) {
  const Expr byte = load(new_buffer("x", u8, 1), 0);
  const auto ends = [](const Expr& value) {
    return std::pair<int, int>(range_of(value).low, range_of(value).high);
  };
  EXPECT_EQ(ends(cast(byte & 15, i32) - 8), std::pair(-8, 7));
  EXPECT_EQ(ends(cast(byte >> 4, i32) * -3), std::pair(-45, 0));
  EXPECT_EQ(ends((byte & 15) - 8), std::pair(0, 255));
}

TEST(Tiles, KeepInnerAxesWholeAndCoverTheRest) {
  const std::vector<Dim> axes = new_indices({3, 10, 50});
  const Tiling tiling = tile(axes, 200);
  EXPECT_THAT(extents_of(tiling.tiles), ElementsAre(3, 3));
  EXPECT_THAT(tiling.capacities, ElementsAre(4, 50));
  EXPECT_EQ(Substitution({tiling.tiles[1]}, {2})(extent_of(tiling.within[0])), 2) << "the edge tile";
}

TEST(Reductions, ShareAPassUnlessOneNeedsAnother) {
  const Tensor x = input({8, 100});
  const auto levels = [](const Tensor& result) { return reduction_levels(last_group_of(result).reductions); };
  EXPECT_THAT(levels(reduce_max(x, 1) - reduce_min(x, 1)), ElementsAre(1, 1));
  const Tensor e = vexp(x - reduce_max(x, 1, true));
  const Tensor softmax = e / reduce_sum(e, 1, true);
  EXPECT_THAT(levels(softmax), ElementsAre(1, 2));

  std::vector<Tensor> scratch;
  const Group group = last_group_of(softmax);
  const Slots points{group.reduction_axes[0], 100};
  EXPECT_EQ(plan_reduction_passes(group, {{0, 1}, points, true}, scratch).size(), 3);
  EXPECT_EQ(std::ranges::count(scratch, Shape{100}, &Tensor::shape), 1) << "only the exponentials are kept";
}

TEST(Winograd, IsChosenOnlyWhereItSavesWork) {
  const auto m_for = [](int64_t side, int64_t channels, int64_t stride = 1) {
    const std::vector<Dim> out = new_indices({side, side, channels});
    const std::vector<Dim> k = new_indices({3, 3, channels});
    const Tensor image = input({3 * side, 3 * side, channels});
    return choose_winograd(element(image, {(stride * out[0]) + k[0], (stride * out[1]) + k[1], k[2]}), out, k,
                           out[2])
        .m;
  };
  EXPECT_EQ(m_for(56, 64), 4);
  EXPECT_EQ(m_for(14, 512), 2) << "F(4, 3) would have too many weights";
  EXPECT_EQ(m_for(56, 8), 0);
  EXPECT_EQ(m_for(2, 64), 0);
  EXPECT_EQ(m_for(56, 64, 2), 0);
}

}  // namespace
}  // namespace opsmith::detail
