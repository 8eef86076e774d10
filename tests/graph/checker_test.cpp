#include "support/graphs.h"

namespace opsmith::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;
using G = GraphBuilder;

Tensor throwing(const Tensor& x, bool oddly) {
  if (oddly) throw 7;  // NOLINT(bugprone-std-exception-baseclass): users' code may.
  throw std::out_of_range("no table for " + to_string(x));
}
const auto throwing_op = register_op_compute("Tableless", throwing, {"x", {"oddly", false}});
const auto stray_op =
    register_op_compute("Stray", [](const Tensor& x) { return x + placeholder({}, f32, "extra"); }, {"x"});

/// x, a = Neg(x), b = Abs(a), c = Add(a, b), each on the line of net.cpp that is its id plus one.
Graph small() {
  G g;
  const Value a =
      g.call("Neg", {g.input("x", {Dim("n"), 4}, f32, {"net.cpp", 1})}, {}, {"a"}, {"net.cpp", 2});
  g.output("y", g.call("Add", {a, g.call("Abs", {a}, {}, {"b"}, {"net.cpp", 3})}, {}, {"c"}, {"net.cpp", 4}));
  return g.graph();
}

TEST(Checker, InfersEveryNode) {
  const TensorType type{f32, {Dim("n"), 4}};
  EXPECT_THAT(infer_shapes(small()), ::testing::Each(ElementsAre(type)));
  EXPECT_TRUE(check_shapes(small()));
  EXPECT_THAT(node_out_shape({.op = "MatMul"},
                             {TensorType{f32, {5, Dim("n"), 3}}, TensorType{f32, {3, 8}}, std::nullopt}),
              ElementsAre(TensorType{f32, {5, Dim("n"), 8}}));
}

TEST(Checker, NamesTheNodeAndItsLine) {
  const struct {
    std::function<void(Graph&)> damage;
    const char* start;
    bool is_structural;
  } cases[] = {
      {[](Graph& g) { g.nodes[1].parents = {{3}}; },
       "net.cpp:2: node `a` (Neg): parent 0: got the cycle a -> c -> a", true},
      {[](Graph& g) { g.nodes[1].parents = {{1}}; },
       "net.cpp:2: node `a` (Neg): parent 0: got the cycle a -> a", true},
      {[](Graph& g) { g.nodes[2].parents = {{9}}; },
       "net.cpp:3: node `b` (Abs): parent 0: got output 0 of node 9, expected a node from 0 to 3", true},
      {[](Graph& g) { g.nodes[2].parents = {{-5}}; },
       "net.cpp:3: node `b` (Abs): parent 0: got output 0 of node -5", true},
      {[](Graph& g) { g.nodes[1].parents = {{2}}, g.nodes[2].parents = {{0}}; },
       "net.cpp:2: node `a` (Neg): parent 0: got node `b` (Abs), which comes later", true},
      {[](Graph& g) { g.nodes[2].owner = 4; }, "net.cpp:3: node `b` (Abs): got the owner 4", true},
      {[](Graph& g) { g.nodes[2].op = "Sofmax"; },
       "net.cpp:3: node `b` (Sofmax): got the operator `Sofmax`, expected one that `opsmith ops` lists; did "
       "you mean `Softmax`",
       true},
      {[](Graph& g) { g.nodes[2].parents.push_back({0}); },
       "net.cpp:3: node `b` (Abs): got 2 inputs, expected those of Abs(x)", true},
      {[](Graph& g) { g.nodes[3].parents.pop_back(); },
       "net.cpp:4: node `c` (Add): the required input `y` is missing", true},
      {[](Graph& g) { g.nodes[2].kind = Node::Kind::call; },
       "net.cpp:3: node `b` (Call): got 0 subgraphs, expected 1", true},
      {[](Graph& g) { g.nodes[0].types.clear(); }, "net.cpp:1: node `x` (Parameter): got 0 types", true},
      {[](Graph& g) { g.subgraphs[0].outputs = {{4}}; }, "subgraph `main`, output 0: got output 0 of node 4",
       true},
      {[](Graph& g) { g.subgraphs[0].outputs.clear(); }, "graph `main`: got no outputs", true},
      {[](Graph& g) { g.nodes[2].parents[0].output = 1; },
       "net.cpp:3: node `b` (Abs): got output 1 of `a`, expected one below 1", false},
      {[](Graph& g) { g.nodes[2].types = {{f32, {4, 4}}}; },
       "net.cpp:3: node `b` (Abs): got the declared types (f32[4, 4]), expected (f32[n, 4])", false},
      {[](Graph& g) { g.nodes[2].attributes = {{"axis", 1}}; },
       "net.cpp:3: node `b` (Abs): got the unknown attribute `axis`", false},
      {[](Graph& g) { g.nodes[2].op = "Stray"; },
       "net.cpp:3: node `b` (Stray): its formula reads the placeholder `extra`", false},
  };
  for (const auto& [damage, start, is_structural] : cases) {
    Graph graph = small();
    damage(graph);
    EXPECT_THAT(error_from([&] { infer_shapes(graph); }), StartsWith(start));
    EXPECT_THAT(error_from([&] { check_structure(graph); }), StartsWith(is_structural ? start : "no error"));
    EXPECT_THAT(error_from([&] { compile(graph, checked()); }), HasSubstr(start));
    EXPECT_THAT(error_from([&] { interpret(graph, {Array(f32, {1, 4})}); }), HasSubstr(start));
    EXPECT_FALSE(check_shapes(graph));
  }
}

TEST(Checker, BlamesAnExceptionOnItsNode) {
  Graph graph = small();
  graph.nodes[2].op = "Tableless";
  EXPECT_THAT(
      error_from([&] { infer_shapes(graph); }),
      AllOf(HasSubstr("node `b` (Tableless): no table for f32[n, 4]"), HasSubstr("# In file net.cpp:3\n")));
  graph.nodes[2].attributes = {{"oddly", true}};
  EXPECT_THAT(error_from([&] { infer_shapes(graph); }),
              HasSubstr("node `b` (Tableless): it threw something"));
}

TEST(Checker, HoldsControlFlowToItsRules) {
  const auto fault = [](const std::function<Value(G&, Value, Value)>& body) {
    return error_from([&] {
      infer_shapes(
          graph_of([&](G& g) -> Values { return {body(g, g.input("x", {3}), g.constant(1, boolean))}; }));
    });
  };
  const auto giving = [](Value value) { return [value] { return Values{value}; }; };
  EXPECT_THAT(fault([&](G& g, Value x, Value) { return g.if_else(x, giving(x), giving(x)); }),
              HasSubstr("the condition: got f32[3], expected one bool"));
  EXPECT_THAT(fault([&](G& g, Value x, Value c) { return g.if_else(c, giving(x), giving(c)); }),
              HasSubstr("expected the same types from both"));
  EXPECT_THAT(fault([](G& g, Value x, Value c) {
                return g.loop({}, c, {x}, [&](Value, const Values&) { return Values{c, c}; });
              }),
              HasSubstr("expected the carried values to stay (f32[3])"));
  EXPECT_THAT(fault([](G& g, Value x, Value c) {
                return g.loop({}, c, {x}, [&](Value, const Values& now) { return now; });
              }),
              HasSubstr("got 1 outputs from its body, expected 2"));
  EXPECT_THAT(fault([&](G& g, Value x, Value c) {
                Value inner;
                g.if_else(c, [&] { return Values{inner = g.call("Neg", {x})}; }, giving(x));
                return g.call("Abs", {inner});
              }),
              HasSubstr("which is inside the subgraph `then`"));
  EXPECT_THAT(
      fault([](G& g, Value x, Value) {
        return g.call(
            g.function("f", {"a"}, [&](const Values& in) { return Values{g.call(G::Function{1}, in)}; }),
            {x});
      }),
      HasSubstr("part of a cycle"));
  EXPECT_THAT(fault([](G& g, Value x, Value) {
                G::Function f = g.function("f", {"a"}, [](const Values& in) { return in; });
                for (int depth = 0; depth < 5000; ++depth) {
                  f = g.function("f", {"a"}, [&](const Values& in) { return Values{g.call(f, in)}; });
                }
                return g.call(f, {x});
              }),
              HasSubstr("nested more than 200 deep"));
}

TEST(Builder, RefusesAtTheCall) {
  G g;
  const Value x = g.input("x", {3});
  g.output("y", x);
  EXPECT_ERROR_HERE(g.call("Neg", {x}, {}, {"x"}), "got a second node named `x`");
  EXPECT_ERROR_HERE(g.output("y", x), "got a second output named `y`");
  EXPECT_ERROR_HERE(g.output("z", {7}), "expected a value of this builder's");
  EXPECT_ERROR_HERE(g.constant(0.5, i32), "expected a value that i32 holds");
  EXPECT_ERROR_HERE(g.input("z", {-3}), "expected at least 0");
  EXPECT_TRUE(check_shapes(g.graph()));
}

TEST(AnalyzeFail, PointsAtACallWithTooManyArguments) {
  const Graph graph = graph_of([](G& g) -> Values {
    const G::Function f =
        g.function("func", {"a", "b"}, [&](const Values& in) { return Values{g.call("Add", in)}; });
    const Value x = g.call("Neg", {g.input("x", {3})});
    return {g.call("Abs", {g.call(f, {x, x, x}, {"too_many"})})};
  });
  EXPECT_THAT(
      error_from([&] { compile(graph, checked()); }),
      AllOf(HasSubstr("node `too_many` (Call): got 3 arguments, expected 2 for the subgraph func(a, b)"),
            HasSubstr("Set save_graphs_path"),
            HasSubstr("#------------------------> 0\n  %2(too_many) = Call(@func, %1, %1, %1)\n      : "
                      "(<f32[3]>, <f32[3]>, <f32[3]>) -> (<null>)")));
}

TEST(AnalyzeFail, EndsWithTheCulprit) {
  const Graph graph = graph_of([](G& g) -> Values {
    const G::Function inner = g.function(
        "inner", {"a"}, [&](const Values& in) { return Values{g.call("MatMul", {in[0], in[0]})}; });
    const G::Function outer =
        g.function("outer", {"a"}, [&](const Values& in) { return Values{g.call(inner, in)}; });
    return {g.call(outer, {g.input("x", {3, 4})})};
  });
  const std::string text = error_from([&] { infer_shapes(graph); });
  EXPECT_THAT(text.substr(text.rfind("--->")), StartsWith("---> 2\n  %0(MatMul_0)"));
}

TEST(AnalyzeFail, HasAnArrowAtEachDepthAndACaretUnderEachCall) {
  const TemporaryFolder folder;
  folder.write("net.cpp", "  return g.call(\"BiasAdd\", {h, bias});\n\ty = g.call(dense, {x});\n");
  const std::string file = folder.path() / "net.cpp";
  G g;
  const G::Function dense = g.function("dense", {"x"}, [&](const Values& in) -> Values {
    const Value h = g.call("MatMul", {in[0], weight(g, {32, 8})}, {}, {"product"});
    return {g.call("BiasAdd", {h, weight(g, {4})}, {}, {"biased"}, {file.c_str(), 1, 16})};
  });
  g.output("y", g.call(dense, {g.input("x", {3, 32})}, {"layer"}, {file.c_str(), 2, 12}));
  EXPECT_EQ(error_from([&] { compile(g.graph(), checked({.save_graphs_path = folder.path() / "ir"})); }),
            file +
                ":1: node `biased` (BiasAdd): input `bias`: got shape [4], expected [8]\n\nTraceback, "
                "innermost call last:\n" +
                "# In file " + file + ":2:12\n\ty = g.call(dense, {x});\n\t          ^\n" + "# In file " +
                file + ":1:16\n  return g.call(\"BiasAdd\", {h, bias});\n               ^\n\n" +
                (folder.path() / "ir/analyze_fail.ir").string() + " shows how far inference got.");
  EXPECT_THAT(
      folder.read("ir/analyze_fail.ir"),
      AllOf(HasSubstr("> 0\n  %2(layer) = Call("), HasSubstr("(<f32[3, 32]>, <f32[32, 8]>) -> (<f32[3, 8]>)"),
            HasSubstr("> 1\n  %1(biased) = BiasAdd(%0, %para3_Weight_1)\n      : (<f32[3, 8]>, <f32[4]>) -> "
                      "(<null>)")));
}

}  // namespace
}  // namespace opsmith::testing
