// Each pass changes the graph, keeps it sound, and keeps its numbers.

#include "opsmith/graph/passes.h"

#include <pthread.h>

#include "support/graphs.h"

namespace opsmith::testing {
namespace {

using namespace detail;
using ::testing::ElementsAre;
using G = GraphBuilder;

/// The operators that are left. The graph's one input is f32[2, 3].
std::vector<std::string> after(const std::function<Graph(const Graph&)>& pass,
                               const std::function<Values(G&, Value)>& body) {
  const Graph graph = with_inferred_types(graph_of([&](G& g) { return body(g, g.input("x", {2, 3})); }));
  const Graph result = pass(graph);
  EXPECT_TRUE(check_shapes(result));
  const std::vector<Array> inputs = {make_data(f32, {2, 3}, Data::moderate)};
  const std::vector<Array> expected = interpret(graph, inputs);
  const std::vector<Array> got = interpret(result, inputs);
  for (size_t i = 0; i < expected.size(); ++i) EXPECT_EQ(values_of(got[i]), values_of(expected[i]));
  std::vector<std::string> names;
  for (const Node& node : result.nodes) {
    if (node.kind != Node::Kind::parameter && !node.value) names.push_back(node.name);
  }
  return names;
}

TEST(Passes, InlineCalls) {
  EXPECT_THAT(after(inline_calls,
                    [](G& g, Value x) -> Values {
                      const G::Function inner = g.function(
                          "inner", {"a"}, [&](const Values& in) { return Values{g.call("Neg", in)}; });
                      const G::Function outer = g.function("outer", {"a"}, [&](const Values& in) {
                        return Values{g.call(inner, in, {"in"})};
                      });
                      return {g.call(outer, {g.call(inner, {x}, {"first"})}, {"second"})};
                    }),
              ElementsAre("first/Neg_0", "second/in/Neg_0"));
}

TEST(Passes, FoldConstantsAndShapes) {
  EXPECT_THAT(after(fold_constants,
                    [](G& g, Value x) -> Values {
                      const Value count =
                          g.call("Cast", {g.call("ReduceProd", {g.call("Shape", {x})})}, {{"dtype", "f32"}});
                      const Value large = g.call("BroadcastTo", {count}, {{"shape", {300, 300}}});
                      return {g.call("Div", {x, g.call("Sqrt", {count})}), g.call("ReduceMax", {large})};
                    }),
              ElementsAre("BroadcastTo_0", "Div_0", "ReduceMax_0"));
}

TEST(Passes, MergeOnlyWhatIsEqualAndInSight) {
  EXPECT_THAT(after(merge_common_subexpressions,
                    [](G& g, Value x) -> Values {
                      const auto scaled = [&](Number by) { return g.call("Mul", {x, g.constant(by)}); };
                      const auto padded = [&](double value) {
                        return g.call("Pad", {x}, {{"paddings", {0, 0, 0, 1}}, {"value", value}});
                      };
                      Values all = {scaled(2), scaled(2), scaled(3), padded(0.0), padded(-0.0)};
                      all.push_back(g.if_else(
                          g.constant(1, boolean), [&] { return Values{scaled(4)}; },
                          [&] { return Values{scaled(2)}; }));
                      all.push_back(scaled(4));
                      return all;
                    }),
              ElementsAre("Mul_0", "Mul_2", "Pad_0", "Pad_1", "Mul_3", "If_0", "Mul_5"));
}

TEST(Passes, RemoveDeadNodes) {
  EXPECT_THAT(after(remove_dead_nodes,
                    [](G& g, Value x) -> Values {
                      const Value used_inside = g.call("Neg", {x});
                      const auto branch = [&] { return g.call("Exp", {x}), Values{used_inside}; };
                      g.call("Abs", {g.if_else(g.constant(1, boolean), branch, branch)});
                      return {g.if_else(g.constant(1, boolean), branch, branch)};
                    }),
              ElementsAre("Neg_0", "If_1"));
}

TEST(Passes, DoNotRecurseOnDepth) {
  const auto run = [](void*) -> void* {
    const Graph graph = graph_of([](G& g) -> Values {
      Value x = g.input("x", {5}, i32);
      for (int i = 0; i < 10000; ++i) x = g.call("Add", {x, g.constant(1, i32)});
      return {x};
    });
    EXPECT_EQ(interpret(graph, {Array(i32, {5})})[0].get(4), 10000);
    for (const bool fusion : {true, false}) {
      EXPECT_EQ(
          Session(compile(graph, {.fusion = fusion, .cache_dir = ""})).predict({Array(i32, {5})})[0].get(4),
          10000);
    }
    return nullptr;
  };
  pthread_attr_t small_stack;
  pthread_attr_init(&small_stack);
  pthread_attr_setstacksize(&small_stack, 256 << 10);
  pthread_t thread = {};
  ASSERT_EQ(pthread_create(&thread, &small_stack, run, nullptr), 0);
  pthread_join(thread, nullptr);
}

}  // namespace
}  // namespace opsmith::testing
