// The fuser's decisions, with no code made.

#include "opsmith/schedules/fusion/fusion.h"
#include "opsmith/schedules/pipeline.h"
#include "support/kernels.h"
#include "support/process.h"

namespace opsmith::detail {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using testing::input;

TEST(Fuser, StoresOnlyWhatItHasAReasonTo) {
  const Tensor x = input({64, 100});
  const Tensor w = input({100, 100});
  const Tensor e = vexp(x - reduce_max(x, 1, true));
  const Tensor costly = vtanh(x);
  const struct {
    const char* name;
    std::vector<Tensor> results;
    const char* reason;  // For the one temporary, if there is one.
  } cases[] = {
      {"a chain of maps and views", {vrelu(transpose(vexp(x), {1, 0}))}},
      {"softmax", {e / reduce_sum(e, 1, true)}},
      {"sibling results", {vexp(x), vabs(x), reduce_sum(x, 1)}},
      {"an epilogue", {vrelu(matmul(x, w) + input({100}))}},
      {"a cheap map read twice", {concat({-x, -x}, 0)}},
      {"a map before a matmul", {matmul(vabs(x), w)}, "reads each of its elements many times"},
      {"a costly map that is broadcast",
       {costly + input({5, 64, 100})},
       "would compute each element several times"},
      {"a costly map read at two sites",
       {slice(costly, {0, 0}, {64, 99}) + slice(costly, {0, 1}, {64, 100})},
       "too many places"},
      {"a gathered map", {gather(costly, input({7}, i32))}, "depend on data"},
      {"reductions over different axes",
       {reduce_sum(x - reduce_max(x, 0, true), 1)},
       "reduces over other axes"},
      {"a reduction of a matmul", {reduce_sum(matmul(x, w), 1)}, "contraction"},
  };
  for (const auto& [name, results, reason] : cases) {
    const std::vector<Group> groups = groups_of(fuse_stages(results));
    ASSERT_EQ(groups.size(), reason != nullptr ? 2 : 1) << name;
    if (reason != nullptr) {
      EXPECT_THAT(groups[0].reasons.at(0).second, HasSubstr(reason)) << name;
    }
  }
}

TEST(Fuser, KeepsApartTheNodesThatItIsToldTo) {
  int node = 0;
  const Tensor y = rewrite_stages({vabs(vexp(input({8})))}, [&](Stage stage) {
    stage.node = node++;
    return make_tensor(std::move(stage));
  })[0];
  EXPECT_THAT(groups_of(fuse_stages({y})).at(0).nodes, ElementsAre(1, 2));
  const std::vector<Group> apart = groups_of(fuse_stages({y}, [](int, int) { return "asked"; }));
  ASSERT_EQ(apart.size(), 2);
  EXPECT_EQ(apart[0].reasons.at(0).second, "asked");
}

Tensor written_attention(const Tensor& q, const Tensor& k, const Tensor& v) {
  const Tensor scores = matmul(q, k, false, true) * 0.125;
  const Tensor e = vexp(scores - reduce_max(scores, -1, true));
  return matmul(e / reduce_sum(e, -1, true), v);
}

TEST(TileFusion, MakesOneLaunchOfAttentionInAKernel) {
  const Shape large = {4, 4096, 64};
  const std::string listing =
      to_string(auto_schedule(written_attention(input(large), input(large), input(large))));
  const size_t steered = listing.find("Once any knob is set");
  EXPECT_EQ(listing.substr(0, steered), "launch 0, rule: attention\n\n");
  EXPECT_THAT(listing.substr(steered), HasSubstr("f32[4, 4096, 4096], 268 MB\n  since "));

  const Dim m("m");
  const Dim n("n");
  const Tensor y = written_attention(input({3, m, 16}), input({3, n, 16}), input({3, n, 24}));
  testing::Trial trial{
      .sizes = {{{"m", 50}, {"n", 37}}, {{"m", 1}, {"n", 5}}, {{"m", 0}, {"n", 5}}, {{"m", 4}, {"n", 0}}},
      .absolute = 1e-4,
      .launches = 1};
  EXPECT_TRUE(testing::agrees_with_interpreter({y}, trial));
  trial.knobs = {{"tile", 4, /*launch=*/1}};
  trial.launches = 3;
  EXPECT_TRUE(testing::agrees_with_interpreter({y}, trial));
}

TEST(TileFusion, ReachesAKernelsPoolingAndScatter) {
  const Tensor pooled =
      max_pool(vrelu(conv(input({2, 3, 12, 20}), input({64, 3, 3, 3}))), {2, 2}, {.strides = {2, 2}});
  const Tensor sums = vabs(unsorted_segment_sum(input({300, 64}), input({300}, i32), 20));
  for (const Tensor& result : {pooled, sums}) {
    EXPECT_TRUE(testing::agrees_with_interpreter({result}, testing::exact({{}}, 1)));
  }
}

TEST(Pipeline, PrintsWhatAPassLeaves) {
  const Tensor a = input({20, 30});
  const auto printed = [&](const char* pass) {
    setenv("OPSMITH_PRINT_AFTER", pass, 1);
    ::testing::internal::CaptureStderr();
    const std::string error =
        testing::error_from([&] { run_pipeline({a}, {matmul(a, a, false, true)}, {}); });
    unsetenv("OPSMITH_PRINT_AFTER");
    return ::testing::internal::GetCapturedStderr() + error;
  };
  EXPECT_THAT(printed("classify"), ::testing::AllOf(::testing::StartsWith("== after classify ==\n"),
                                                    HasSubstr("M 20, N 20 and K 30")));
  EXPECT_THAT(printed("all"), HasSubstr("== after unify_sizes ==\nNo change."));
  EXPECT_THAT(printed("fuse"), HasSubstr("got `fuse`, expected all, or one of apply_formats, "));
}

}  // namespace
}  // namespace opsmith::detail
