// What is known of small tensors, and sizes that are not known until a run.

#include "support/graphs.h"

namespace opsmith::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

Tensor size_as(const Dim& size, DType dtype) { return broadcast(size, {}, dtype); }

Tensor positives_of(const Tensor& x) {
  const Dim count = as_dims(reduce_sum(cast_to(x > 0, i64), 0))[0];
  return topk(x, count, 0, SortDirection::descend)[0];
}
const auto positives_op = register_op_compute("Positives", positives_of, {"x"});

TEST(Contents, FollowSizesThroughIntegersFloatsAndSelections) {
  const Dim n("n");
  const Tensor real = size_as(n, f32);
  EXPECT_EQ(known_dims((size_as(n, i32) * 3) + 1), Shape{(3 * n) + 1});
  EXPECT_EQ(known_dims(floor(real * 1.5, i64)), Shape{3 * n / 2});
  EXPECT_EQ(known_dims(ceil(real / 7, i64)), Shape{ceil_div(n, 7)});
  EXPECT_EQ(known_dims(vsel(size_as(n, i64) == -1, 1, size_as(n, i64))), Shape{n});
  EXPECT_EQ(known_dims(cumsum(broadcast(n, {3}, i64), 0)), (Shape{n, 2 * n, 3 * n}));
  EXPECT_EQ(known_dims(reduce_prod(broadcast(n, {2}, i64), 0)), Shape{n * n});
}

TEST(Contents, NeverGuess) {
  const Dim n("n");
  EXPECT_FALSE(known_dims(floor(size_as(n, f32) * 0.7, i64))) << "0.7f rounds";
  EXPECT_FALSE(known_dims(floor(size_as(n, f32) / 3 * 3, i64)));
  EXPECT_FALSE(known_dims(size_as(n, i8))) << "it wraps";
  EXPECT_FALSE(known_dims(placeholder({2}, i64, "data")));
  EXPECT_FALSE(known_constant(size_as(n, i64)));
  EXPECT_FALSE(known_constant(require(size_as(3, i64), broadcast(false, {}), "never")));
  EXPECT_ERROR_HERE(as_constant(n), "known only at run time");
  EXPECT_ERROR_HERE(as_dims(placeholder({2}, i64, "data")), "only a graph can bind");
}

TEST(Contents, AgreeWithTheInterpreterAtEverySize) {
  const Tensor a = size_as(Dim("a"), i64);
  const Tensor b = size_as(Dim("b"), i64);
  const Tensor real = cast_to(a, f32);
  for (const Tensor& formula :
       {a / b, vmod(a, b), (a - 3) / -2, vabs(a - b), vsel(vor(a == b, a > 4), a * 2, b - 9),
        ceil((real - 2.25) / -3, i64), cast_to(real * 0.75, i32), cast_to(cast_to(a - 2, boolean), i64)}) {
    const Dim size = known_dims(formula).value_or(Shape{Dim("unknown")})[0];
    for (int64_t i = 0; i < 49; ++i) {
      const Sizes sizes = {{"a", i / 7}, {"b", i % 7}};
      ASSERT_EQ(size.evaluate(sizes), interpret(formula, {}, sizes).get(0)) << to_string(size) << " at " << i;
    }
  }
}

TEST(Contents, EachCallOfAFunctionBindsItsOwnSize) {
  GraphBuilder g;
  const Value x = g.input("x", {Dim("n")});
  const auto positives =
      g.function("positives", {"v"}, [&](const Values& v) { return Values{g.call("Positives", v)}; });
  g.output("y", g.call("Concat", {g.call(positives, {x}), g.call(positives, {g.call("Neg", {x})})},
                       {{"axis", 0}}));
  const Model model = compile(g.graph(), {.check_every_pass = true});
  Session session(model);
  const auto values_of = [](const Array& y) {
    return std::vector(y.data<float>(), y.data<float>() + y.size());
  };
  const Array input = Array::of(f32, {5}, {1, -2, 3, 0, 5});
  EXPECT_THAT(values_of(interpret(g.graph(), {input})[0]), ElementsAre(5, 3, 1, 2));
  EXPECT_THAT(values_of(session.predict({input})[0]), ElementsAre(5, 3, 1, 2));

  session.input("x").set(Array::of(f32, {5}, {0, 0, -7, 0, 0}));
  session.run();
  EXPECT_THAT(session.output("y").shape(), ElementsAre(1));
  EXPECT_THAT(values_of(session.output("y").array()), ElementsAre(7));
}

TEST(Contents, ASizeThatNoMemoryHoldsLeavesTheSessionUsable) {
  GraphBuilder g;
  g.output("y", g.call("ConstantOfShape", {g.input("shape", {1}, i64)}, {}, {"fill"}));
  Session session(compile(g.graph()));
  EXPECT_ERROR_HERE(session.predict({Array::of(i64, {1}, {1e18})}), "`fill`");
  EXPECT_ERROR_HERE(session.predict({Array::of(i64, {1}, {-1})}), "`fill`");
  EXPECT_EQ(session.predict({Array::of(i64, {1}, {3})})[0].size(), 3);
}

TEST(Contents, AreNotCarriedRoundALoop) {
  GraphBuilder g;
  const Value count = g.loop(g.constant(3, i64), {}, {g.constant(1, i64)}, [&](Value, const Values& carried) {
    return Values{{}, g.call("Add", {carried[0], carried[0]})};
  });
  g.output("y", g.call("Range", {g.constant(0, i64), count, g.constant(1, i64)}));
  EXPECT_THAT(to_string(Session(compile(g.graph())).predict({})[0]), HasSubstr("i64[8]"));
}

}  // namespace
}  // namespace opsmith::testing
