#include "opsmith/schedules/launches.h"
#include "support/kernels.h"
#include "support/process.h"

namespace opsmith::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

TEST(Steering, KeepsTheAnswerOfEveryRule) {
  for (const Shape& shape : {Shape{37, 70}, Shape{Dim("m"), Dim("n")}}) {
    const Tensor x = input(shape);
    const Tensor deep = input({3, shape[0], shape[1]});
    const std::pair<const char*, Tensor> cases[] = {
        {"map", x + input({shape[1]})},
        {"transpose", transpose(x, {1, 0})},
        {"rows", reduce_sum(deep, 2)},
        {"columns", reduce_sum(deep, 1)},
        {"scan", cumsum(deep, 1)},
        {"scatter", scatter(deep, input({4, 1}, i32), input({4, shape[0], shape[1]}))},
        {"contraction", matmul(x, x, false, true)}};
    for (const auto& [rule, result] : cases) {
      ASSERT_THAT(to_string(auto_schedule(result)), HasSubstr(std::string("rule: ") + rule));
      for (const std::vector<Knob>& knobs : std::vector<std::vector<Knob>>{
               {{"tile", 1}}, {{"parallel_axis", 0}}, {{"parallel_axis", 1}, {"tile", 50}}}) {
        Trial trial = exact({{{"m", 37}, {"n", 70}}, {{"m", 1}, {"n", 0}}});
        trial.knobs = knobs;
        EXPECT_TRUE(agrees_with_interpreter({result}, trial)) << rule << " " << knobs[0].name;
      }
    }
  }
}

TEST(Steering, ChangesTheLoops) {
  const Tensor x = input({640, 4096});
  const Tensor y = x + input({4096});
  const auto parallel_loops = [&](const Schedule& schedule) {
    std::string text;
    const detail::ScheduledProgram program = detail::schedule_program(
        {x, detail::stages_of({y})[1]}, {y}, {.knobs = schedule.knobs}, Target::host);
    for (const Dim& index : program.launches[0].variants[0].grid) {
      text += " " + std::to_string(detail::extent_of(index).evaluate({{"__threads", 4}}));
    }
    return text;
  };
  EXPECT_EQ(parallel_loops(auto_schedule(y)), " 160");
  EXPECT_EQ(parallel_loops(auto_schedule(y).set("tile", 8192)), " 320");
  EXPECT_EQ(parallel_loops(auto_schedule(y).set("parallel_axis", 1)), " 4");
  EXPECT_THAT(to_string(auto_schedule(y).set("tile", 8192)),
              AllOf(HasSubstr("tile = 8192"), HasSubstr("[640, 4096]")));
}

TEST(Steering, SaysWhatWouldBeAccepted) {
  const Tensor x = input({8, 9});
  const Tensor y = vrelu(x);
  const BuildConfig config{.tensor_list = {x, y}, .need_build = false};
  EXPECT_ERROR_HERE(build(auto_schedule(y).set("tile", 0), config), "`tile`: got 0, expected 1 to 16777216");
  EXPECT_ERROR_HERE(build(auto_schedule(y).set("parallel_axis", 2), config), "got 2, expected 0 to 1");
  EXPECT_ERROR_HERE(build(auto_schedule(y).set("tiles", 2), config), "`tile` (1 to 16777216) in launch 0");
  EXPECT_ERROR_HERE(build(auto_schedule(y).set("tile", 2, 1), config),
                    "got launch 1, expected one in [0, 1)");
}

TEST(Variants, GiveEachShortLengthInARangeItsOwnLoops) {
  const Tensor x = placeholder({{Dim("m"), Dim("n")}, f32, Format::ND, {{}, {0, 4}}}, "x");
  const Tensor centred = x - reduce_max(x, 1, true);
  const Tensor biased = x + input({Dim("n")});
  EXPECT_THAT(to_string(auto_schedule(centred)),
              AllOf(HasSubstr("rule: short reduction"), HasSubstr("rule: rows")));
  for (const Tensor& result : {centred, biased, cumsum(x, 1)}) {
    EXPECT_TRUE(agrees_with_interpreter({result}, exact(every_length("n", {{"m", 37}}, 4), 1)));
  }
}

TEST(Variants, AreDroppedWhereARangeRulesThemOut) {
  const auto schedule_for = [](int64_t least_rows) {
    const Tensor a = placeholder({{-1, 64}, f32, Format::ND, {{least_rows}, {64, 64}}}, "a");
    return to_string(auto_schedule(matmul(a, input({64, 64}))));
  };
  EXPECT_THAT(schedule_for(1),
              AllOf(HasSubstr("where"), HasSubstr("rule: columns"), HasSubstr("rule: contraction")));
  EXPECT_THAT(schedule_for(2), Not(HasSubstr("where")));
}

}  // namespace
}  // namespace opsmith::testing
