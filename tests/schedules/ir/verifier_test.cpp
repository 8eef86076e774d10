// The verifier runs in every other test, where it has to be silent. Here it is shown IR that is broken.

#include "opsmith/schedules/ir/verifier.h"

#include "support/kernels.h"
#include "support/process.h"

namespace opsmith::detail {
namespace {

using ::testing::HasSubstr;

std::string complaint_of(const std::function<void()>& verify) {
  try {
    verify();
  } catch (const InternalError& error) {
    return error.what();
  }
  return "";
}

class Verifier : public ::testing::Test {
 protected:
  Dim i = new_index("i", 4);
  Dim k = new_index("k", 8);
  Tensor x = testing::input({32});
  Tensor y = make_tensor({.name = "y", .shape = {4}, .indices = {i}, .body = Map{constant(0, f32)}});
  Expr total = read(new_buffer("total", f32, 1), {});
  Group sums{.parallel_axes = {i},
             .reduction_axes = {k},
             .reductions = {{Op::add, load(x, (8 * i) + k), total}},
             .outer_writes = {{y, i, total}}};
};

TEST_F(Verifier, IsOnInTheTests) { EXPECT_TRUE(is_verifying()); }

TEST_F(Verifier, RefusesBrokenStages) {
  const auto complaint = [&](const Expr& value) {
    return complaint_of(
        [&] { verify_stages({make_tensor({.shape = {4}, .indices = {i}, .body = Map{value}})}); });
  };
  EXPECT_EQ(complaint(element(x, {i})), "");
  EXPECT_THAT(complaint(element(x, {k})), HasSubstr("is not defined"));
  EXPECT_THAT(complaint(element(x, {i, i})), HasSubstr("at 2 indices"));
  EXPECT_THAT(complaint(cast(element(x, {i}), i32)), HasSubstr("is given i32"));
}

TEST_F(Verifier, RefusesBrokenGroups) {
  const std::pair<std::function<void(Group&)>, const char*> cases[] = {
      {[&](Group& g) { g.outer_writes[0].offset = k; }, "is not defined"},
      {[&](Group& g) { g.parallel_axes.push_back(k); }, "is defined twice"},
      {[&](Group& g) { g.reductions[0].value = total; }, "before its reduction"},
      {[&](Group& g) { g.outer_writes[0].value = cast(total, f64); }, "is given f64"},
      {[&](Group& g) { g.pattern = Pattern::matmul; }, "its matmul disagree"},
      {[&](Group& g) { g.reductions[0].value = load(y, i); }, "`y` is read before it is written"},
      {[&](Group& g) { g.outer_writes[0].buffer = new_buffer("z", f32, 4); }, "`y` is never written"},
  };
  EXPECT_EQ(complaint_of([&] { verify_groups({sums}, {&y, 1}); }), "");
  for (const auto& [damage, words] : cases) {
    Group group = sums;
    damage(group);
    EXPECT_THAT(complaint_of([&] { verify_groups({group}, {&y, 1}); }), HasSubstr(words));
  }
}

TEST_F(Verifier, RefusesBrokenNests) {
  const Tensor registers = new_buffer("sum", f32, 8);
  const auto copy_to = [&](const Dim& first) {
    return step(8, [&](const Dim& lane) -> std::vector<Write> {
      return {{registers, first + lane, load(x, (8 * i) + lane)}};
    });
  };
  const auto complaint = [&](const Body& body) {
    return complaint_of([&] { verify_nest({.registers = {registers}, .body = body}); });
  };
  EXPECT_EQ(complaint({Loop{i, copy_to(0)}}), "");
  EXPECT_THAT(complaint(Body{Loop{i, {}}} + copy_to(0)), HasSubstr("is not defined"));
  EXPECT_THAT(complaint({If{k - 1, {}, {}}}), HasSubstr("is not defined"));
  EXPECT_THAT(complaint({Loop{i, copy_to(1)}}), HasSubstr("are addressed at"));
  EXPECT_THAT(complaint({Loop{i, copy_to(i)}}), HasSubstr("are addressed at"));
  EXPECT_THAT(complaint({Barrier()}), HasSubstr("has a barrier"));
}

TEST(Conditionals, AreLeftOutWhereTheSizesDecideThem) {
  const Dim i = new_index("i", 4);
  const auto barriers = [](size_t count) { return [=] { return Body(count, Barrier()); }; };
  EXPECT_EQ(if_at_most(i, 3, barriers(2), barriers(3)).size(), 2);
  EXPECT_EQ(if_at_most(4, i, barriers(2), barriers(3)).size(), 3);
  EXPECT_EQ(std::get<If>(if_at_most(i, 2, barriers(2), barriers(3)).at(0)).margin, 2 - i);
}

}  // namespace
}  // namespace opsmith::detail
