#include "support/graphs.h"

namespace opsmith::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using G = GraphBuilder;

Array flag(bool value) { return Array::of(boolean, {}, {value ? 1.0 : 0.0}); }
Array count(Number value) { return Array::of(i64, {}, {value}); }

/// The outputs end to end, which the interpreter and the session with and without fusion all have to give.
std::vector<Number> outputs_of(const Graph& graph, const std::vector<Array>& inputs) {
  const auto flat = [](const std::vector<Array>& arrays) {
    std::vector<Number> all;
    for (const Array& array : arrays) std::ranges::copy(values_of(array), std::back_inserter(all));
    return all;
  };
  const std::vector<Number> expected = flat(interpret(graph, inputs));
  for (const bool fusion : {true, false}) {
    EXPECT_EQ(flat(Session(compile(graph, checked({.fusion = fusion}))).predict(inputs)), expected);
  }
  return expected;
}

TEST(Calls, TakeEachCallsTypesAndFuse) {
  const Graph graph = graph_of([](G& g) -> Values {
    const Value offset = g.input("offset", {});
    const G::Function f = g.function("f", {"a", "b"}, [&](const Values& in) -> Values {
      return {g.call("Add", {g.call("Mul", {in[0], in[1]}), offset}), in[1]};
    });
    const Value x = g.input("x", {3});
    const Value first = g.call(f, {x, x});
    return {g.call(f, {first, first[1]}), g.call(f, {offset, offset})};
  });
  EXPECT_THAT(outputs_of(graph, {Array::of(f32, {}, {10}), Array::of(f32, {3}, {1, 2, 3})}),
              ElementsAre(21, 38, 67, 110));
  EXPECT_LE(compile(graph, checked()).kernel_count(), 2);
}

TEST(If, RunsOnlyTheBranchTaken) {
  const Graph graph = graph_of([](G& g) -> Values {
    const Value condition = g.input("condition", {}, boolean);
    const Value x = g.call("Square", {g.input("x", {Dim("n")})});
    const Value y = g.if_else(
        condition, [&]() -> Values { return {g.call("Neg", {x}, {}, {"negated"}), x}; },
        [&]() -> Values {
          return {x, g.call("Mul", {x, g.call("ReduceSum",
                                              {g.call("Reshape", {x}, {{"shape", {2, 2}}}, {"square"})})})};
        });
    return {g.call("Add", {y, x}), y[1]};
  });
  const Array four = Array::of(f32, {4}, {1, 0, 0, 2});
  EXPECT_THAT(outputs_of(graph, {flag(true), four}), ElementsAre(0, 0, 0, 0, 1, 0, 0, 4));
  EXPECT_THAT(outputs_of(graph, {flag(false), four}), ElementsAre(2, 0, 0, 8, 5, 0, 0, 20));

  // Only the second branch needs four elements.
  const Array one = Array::of(f32, {1}, {3});
  EXPECT_THAT(outputs_of(graph, {flag(true), one}), ElementsAre(0, 9));
  Session session(compile(graph, checked()));
  EXPECT_ERROR_HERE(session.predict({flag(false), one}), "node `square` (Reshape)");
  EXPECT_EQ(session.predict({flag(true), one})[1].get(0), 9);
}

TEST(If, OnAConstantLeavesOneBranch) {
  const Graph graph = graph_of([](G& g) -> Values {
    const Value x = g.input("x", {2});
    const Value is_long = g.call("Greater", {g.call("Size", {x}), g.constant(1, i64)});
    return {g.call("Abs", {g.if_else(
                              is_long, [&]() -> Values { return {g.call("Square", {x})}; },
                              [&]() -> Values { return {x}; })})};
  });
  EXPECT_THAT(outputs_of(graph, {Array::of(f32, {2}, {-2, 3})}), ElementsAre(4, 9));
  EXPECT_EQ(compile(graph, checked()).kernel_count(), 1);
}

TEST(Loop, CarriesAndSwapsValues) {
  const Graph fibonacci = graph_of([](G& g) -> Values {
    const Value last = g.loop(
        g.input("turns", {}, i64), Value(), {g.constant(0, i64), g.constant(1, i64), g.constant(0, i64)},
        [&](Value turn, const Values& now) -> Values {
          return {Value(), now[1], g.call("Add", {now[0], now[1]}), g.call("Add", {now[2], turn})};
        });
    return {last, last[1], last[2]};
  });
  EXPECT_THAT(outputs_of(fibonacci, {count(10)}), ElementsAre(55, 89, 45));
  EXPECT_THAT(outputs_of(fibonacci, {count(0)}), ElementsAre(0, 1, 0));
  EXPECT_THAT(outputs_of(fibonacci, {count(-1)}), ElementsAre(0, 1, 0));
}

TEST(Loop, StopsOnItsConditionWithABranchInside) {
  const Graph collatz = graph_of([](G& g) -> Values {
    const Value start = g.input("start", {}, i64);
    const auto number = [&](int value) { return g.constant(value, i64); };
    const Value last = g.loop(
        Value(), g.call("Greater", {start, number(1)}), {start, number(0)},
        [&](Value turn, const Values& now) -> Values {
          const Value next = g.if_else(
              g.call("Equal", {g.call("FloorMod", {now[0], number(2)}), number(0)}),
              [&]() -> Values { return {g.call("FloorDiv", {now[0], number(2)})}; },
              [&]() -> Values { return {g.call("Add", {g.call("Mul", {now[0], number(3)}), number(1)})}; });
          return {g.call("Greater", {next, number(1)}), next, g.call("Add", {turn, number(1)})};
        });
    return {last[1]};
  });
  EXPECT_THAT(outputs_of(collatz, {count(27)}), ElementsAre(111));
  EXPECT_THAT(outputs_of(collatz, {count(1)}), ElementsAre(0));
}

TEST(Loop, KeepsOuterValuesThroughEveryTurn) {
  const Graph graph = graph_of([](G& g) -> Values {
    const Value x = g.input("x", {Dim("n"), 24});
    const Value outer = g.call("Tanh", {x});
    const Value w = weight(g, {24, 24});
    const auto layer = [&](Value h) { return g.call("Softmax", {g.call("MatMul", {h, w})}); };
    return {g.loop(g.constant(3, i64), Value(), {x}, [&](Value, const Values& now) -> Values {
      const Value h = layer(g.call("Add", {now[0], outer}));
      return {Value(), g.loop(g.constant(2, i64), Value(), {h}, [&](Value, const Values& inner) -> Values {
                return {Value(), layer(layer(g.call("Mul", {inner[0], h})))};
              })};
    })};
  });
  EXPECT_TRUE(fuses_rightly(graph, {.sizes = {{{"n", 5}}, {{"n", 0}}}, .tolerance = 1e-4}));
}

TEST(ControlFlow, IsNamedAsAReasonNotToFuse) {
  const Graph graph = graph_of([](G& g) -> Values {
    const Value x = g.call("Exp", {g.input("x", {5})}, {}, {"before"});
    return {g.if_else(
        g.input("c", {1}, boolean), [&]() -> Values { return {g.call("Neg", {x}, {}, {"inside"})}; },
        [&]() -> Values { return {x}; })};
  });
  EXPECT_THAT(
      to_string(explain(compile(graph, checked()))),
      HasSubstr("before -> inside (multi_output): control flow, or a size that depends on data, lies"));
}

}  // namespace
}  // namespace opsmith::testing
