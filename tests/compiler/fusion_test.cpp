// Each family of UB fusion: the decision, and the numbers.

#include "support/graphs.h"

namespace opsmith::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using G = GraphBuilder;

Tensor softsign_scaled(const Tensor& x, float gain) { return gain * x / (1 + vabs(x)); }
const auto users_map = register_op_compute("UsersMap", softsign_scaled, {"x", {"gain", 2.0f}});

Tensor grouped_norm(const Tensor& x, int groups) {
  const Tensor grouped = reshape(x, {x.shape()[0], groups, -1});
  const Tensor centred = grouped - reduce_mean(grouped, {-1}, true);
  return reshape(centred * vrsqrt(reduce_mean(centred * centred, {-1}, true) + 1e-5), x.shape());
}
const auto users_norm = register_op_compute("UsersNorm", grouped_norm, {"x", {"groups", 4}});
const auto loner =
    register_op_compute("Loner", softsign_scaled, {"x", {"gain", 2.0f}}, {.support_fusion = false});

Value chain(G& g, Value x, std::initializer_list<const char*> ops) {
  for (const char* op : ops) x = g.call(op, {x});
  return x;
}

Value dense(G& g, const Shape& shape, int64_t columns) {
  return g.call("MatMul", {g.input("x", shape), weight(g, {shape[-1].evaluate(), columns})});
}

Value conv(G& g, const Shape& shape, int64_t filters, DType dtype = f32) {
  return g.call("Conv", {g.input("x", shape, dtype), weight(g, {filters, shape[1].evaluate(), 3, 3}, dtype)});
}

Value quantised(G& g, Value x) {
  return g.call("Cast", {g.call("Round", {g.call("Mul", {x, g.constant(0.5)})})}, {{"dtype", "i8"}});
}

struct Family {
  const char* name;
  int kernels;
  std::function<Values(G&)> body;
  GraphTrial trial = {};
};

void PrintTo(const Family& family, std::ostream* out) { *out << family.name; }  // NOLINT: GoogleTest's name.

std::vector<Family> families() {
  const Dim n("n");
  const Dim m("m");
  const GraphTrial symbolic{
      .sizes = {{{"n", 3}, {"m", 37}}, {{"n", 1}, {"m", 1}}, {{"n", 0}, {"m", 5}}, {{"n", 20}, {"m", 16}}}};
  GraphTrial symbolic_sums = symbolic;
  symbolic_sums.same_bits = false;
  const GraphTrial sums{.same_bits = false};
  const GraphTrial whole{.data = Data::whole};
  const Attributes rows = {{"axes", -1}};
  const Attributes pool = {{"ksize", {2, 2}}, {"strides", {2, 2}}};
  return {
      {"ChainPastFive", 1,
       [](G& g) -> Values {
         return {chain(g, g.input("x", {7, 33}),
                       {"Relu", "Sqrt", "Neg", "Exp", "Tanh", "UsersMap", "Abs", "Log1p", "Sigmoid"})};
       }},
      {"TwoBranches", 1,
       [](G& g) -> Values {
         const Value shared = chain(g, g.input("x", {7, 33}), {"Neg", "Exp"});
         return {g.call("Sqrt", {shared}), g.call("Tanh", {shared})};
       }},
      {"AnIntermediateIsAnOutput", 1,
       [](G& g) -> Values {
         const Value shared = g.call("Exp", {g.input("x", {7, 33})});
         return {shared, g.call("Neg", {shared}), shared};
       }},
      {"MapsRoundAReduction", 1,
       [=](G& g) -> Values {
         return {chain(g, g.call("ReduceSum", {chain(g, g.input("x", {7, 33}), {"Abs", "Square"})}, rows),
                       {"Sqrt", "Neg"})};
       }},
      {"DynamicBroadcast", 1,
       [=](G& g) -> Values {
         return {g.call("Tanh", {g.call("Add", {g.input("x", {n, 1}), g.input("y", {m})})})};
       },
       symbolic},
      {"DynamicReduce", 1,
       [=](G& g) -> Values {
         return {g.call("Neg", {g.call("ReduceMax", {g.call("Exp", {g.input("x", {n, m})})}, rows)})};
       },
       symbolic},
      {"MapsRoundASegment", 1,
       [](G& g) -> Values {
         return {g.call("Sqrt", {g.call("UnsortedSegmentSum",
                                        {chain(g, g.input("x", {40, 33}), {"Relu", "Square"}),
                                         g.call("Abs", {g.input("ids", {40}, i32)})},
                                        {{"num_segments", 9}})})};
       }},
      {"ASegmentThatIsAnOutput",
       1,
       [=](G& g) -> Values {
         const Value sums = g.call("UnsortedSegmentSum", {g.input("x", {n, m}), g.input("ids", {n}, i32)},
                                   {{"num_segments", 13}});
         return {sums, g.call("Neg", {sums})};
       },
       {.sizes =
            {{{"n", 3}, {"m", 37}}, {{"n", 0}, {"m", 1}}, {{"n", 5}, {"m", 0}}, {{"n", 300}, {"m", 130}}}}},
      {"ScoresThenSoftmax", 1,
       [](G& g) -> Values {
         const Value scores =
             g.call("MatMul", {g.input("q", {4, 19, 8}), g.input("k", {4, 21, 8})}, {{"transpose_b", true}});
         return {g.call("Softmax", {g.call("Mul", {scores, g.constant(0.125)})})};
       }},
      {"CastsKeepTheirRounding", 1,
       [](G& g) -> Values {
         const Value narrow =
             g.call("Cast", {g.call("Square", {g.input("x", {7, 33})})}, {{"dtype", "bf16"}});
         return {g.call("Square", {g.call("Cast", {narrow}, {{"dtype", "f64"}})})};
       }},
      {"MapThenQuantise", 1,
       [](G& g) -> Values { return {quantised(g, g.call("Square", {g.input("x", {7, 33})}))}; }},
      {"PoolThenQuantise", 1,
       [=](G& g) -> Values {
         return {quantised(g, g.call("MaxPool", {g.input("x", {2, 3, 8, 22})}, pool))};
       }},
      {"ConvWithASecondInput", 1,
       [](G& g) -> Values {
         return {
             g.call("Relu", {g.call("Add", {conv(g, {2, 3, 9, 9}, 20), g.input("skip", {2, 20, 7, 7})})})};
       }},
      {"ConvBatchNormRelu",
       1,
       [](G& g) -> Values {
         return {g.call("Relu", {g.call("BatchNorm", {conv(g, {2, 3, 9, 9}, 20), weight(g, {20}),
                                                      g.call("Abs", {weight(g, {20})}), weight(g, {20}),
                                                      weight(g, {20})})})};
       },
       {.same_bits = false}},  // The norm folds into the filters.
      {"ConvGated",
       1,
       [](G& g) -> Values {
         const Value y = conv(g, {1, 3, 9, 9}, 20);
         return {g.call("Add", {g.call("Mul", {y, g.call("Sigmoid", {y})}), g.constant(1)})};
       },
       {.tolerance = 1e-4}},
      {"Depthwise", 1,
       [](G& g) -> Values {
         return {g.call("Relu6",
                        {g.call("DepthwiseConv2D", {g.input("x", {1, 5, 9, 20}), weight(g, {5, 1, 3, 3})})})};
       }},
      {"Conv3d", 1,
       [](G& g) -> Values {
         return {
             g.call("Relu", {g.call("Conv", {g.input("x", {1, 2, 4, 5, 6}), weight(g, {9, 2, 2, 2, 2})})})};
       }},
      {"ConvDequantiseAddReluQuantise", 1,
       [](G& g) -> Values {
         const Value real = g.call(
             "Mul",
             {g.call("Cast", {conv(g, {1, 3, 9, 9}, 20, i32)}, {{"dtype", "f32"}}), g.constant(0.125)});
         return {quantised(g, g.call("Relu", {g.call("Add", {real, g.input("skip", {1, 20, 7, 7})})}))};
       },
       whole},
      {"ConvReluWithMask", 1,
       [](G& g) -> Values {
         const Value y = conv(g, {1, 3, 9, 9}, 20);
         return {g.call("Relu", {y}), g.call("Greater", {y, g.constant(0)})};
       },
       whole},
      {"ConvReluMaxPool", 1,
       [=](G& g) -> Values {
         return {g.call("MaxPool", {g.call("Relu", {conv(g, {2, 3, 12, 20}, 64)})}, pool)};
       }},
      {"ConvBatchStatistics", 1,
       [](G& g) -> Values {
         const Value y = conv(g, {2, 3, 12, 20}, 64);
         const Attributes per_channel = {{"axes", {0, 2, 3}}};
         return {y, g.call("ReduceSum", {y}, per_channel),
                 g.call("ReduceSum", {g.call("Square", {y})}, per_channel)};
       }},
      {"ConvGradientAddReluGradient", 1,
       [](G& g) -> Values {
         const Value dx = g.call("ConvBackpropInput", {weight(g, {8, 20, 3, 3}), g.input("dy", {2, 8, 7, 7})},
                                 {{"input_size", {2, 20, 9, 9}}});
         const Value sum = g.call("AddN", {dx, g.input("other", {2, 20, 9, 9})});
         return {g.call("Select", {g.input("mask", {2, 20, 9, 9}, boolean), sum, g.constant(0)})};
       }},
      {"MatMulUsersOperatorTanh", 1,
       [](G& g) -> Values { return {chain(g, dense(g, {7, 33}, 21), {"UsersMap", "Tanh"})}; }},
      {"MatMulSymbolic", 1,
       [=](G& g) -> Values { return {chain(g, dense(g, {n, m, 33}, 21), {"UsersMap", "Tanh"})}; }, symbolic},
      {"BatchMatMulMultiplyAdd", 1,
       [](G& g) -> Values {
         const Value y = g.call("MatMul", {g.input("a", {3, 7, 33}), g.input("b", {3, 33, 21})});
         return {g.call("Add", {g.call("Mul", {y, g.constant(0.125)}), g.input("mask", {7, 21})})};
       }},
      {"MatMulReshapeTranspose", 1,
       [=](G& g) -> Values {
         const Value heads = g.call("Reshape", {g.call("BiasAdd", {dense(g, {n, 33}, 48), weight(g, {48})})},
                                    {{"shape", {-1, 3, 16}}});
         return {g.call("Transpose", {heads}, {{"perm", {1, 0, 2}}})};
       },
       symbolic_sums},
      {"MatMulFlattened", 1,
       [](G& g) -> Values {
         return {g.call("Gelu", {g.call("Reshape", {dense(g, {7, 33}, 24)}, {{"shape", {-1}}})})};
       }},
      {"TransposeIntoMatMul", 1,
       [](G& g) -> Values {
         return {g.call("MatMul", {g.input("q", {7, 33}),
                                   g.call("Transpose", {g.input("k", {21, 33})}, {{"perm", {1, 0}}})})};
       }},
      {"AResidualIsNotRecomputedInEveryLayer",
       4,
       [](G& g) -> Values {
         Value x = g.input("x", {1, 24});  // With more rows, the layers would share a kernel.
         for (int i = 0; i < 4; ++i) {
           x = g.call("Add", {x, g.call("Swish", {g.call("MatMul", {x, weight(g, {24, 24})})})});
         }
         return {x};
       },
       {.tolerance = 1e-4}},
      {"TwoLayers", 1,
       [](G& g) -> Values {
         return {g.call("Neg",
                        {g.call("MatMul", {g.call("Gelu", {dense(g, {7, 33}, 21)}), weight(g, {21, 9})})})};
       }},
      {"BatchNormThenMaps", 1,
       [](G& g) -> Values {
         const Value y =
             g.call("BatchNormTraining", {g.input("x", {3, 5, 4, 9}), weight(g, {5}), weight(g, {5})});
         return {g.call("Relu", {g.call("Add", {y, g.input("skip", {3, 5, 4, 9})})}), y[1], y[2]};
       },
       sums},
      {"AddThenLayerNorm", 1,
       [=](G& g) -> Values {
         const Value sum = g.call("Add", {g.input("x", {n, m}), g.input("r", {n, m})});
         return {g.call("LayerNorm", {sum, g.input("gamma", {m})}), sum};
       },
       symbolic_sums},
      {"AddThenRmsNorm", 1,
       [](G& g) -> Values {
         return {g.call("RmsNorm",
                        {g.call("Add", {g.input("x", {7, 33}), g.input("r", {7, 33})}), weight(g, {33})})};
       }},
      {"AddUsersNormRelu", 1,
       [](G& g) -> Values {
         return {chain(g, g.call("Add", {g.input("x", {2, 8, 5, 7}), g.input("r", {2, 8, 5, 7})}),
                       {"UsersNorm", "Relu"})};
       }},
      {"AddUsersNormReluOnRows", 1,
       [=](G& g) -> Values {
         return {chain(g, g.call("Add", {g.input("x", {n, 96}), g.input("r", {96})}), {"UsersNorm", "Relu"})};
       },
       symbolic},
      {"AddUsersNormReluSymbolic", 1,
       [=](G& g) -> Values {
         return {chain(g, g.call("Add", {g.input("x", {n, 8, m}), g.input("r", {n, 8, m})}),
                       {"UsersNorm", "Relu"})};
       },
       symbolic_sums},
      {"GroupNormWithWeights", 1,
       [](G& g) -> Values {
         return {g.call("Swish",
                        {g.call("GroupNorm", {g.input("x", {2, 8, 5, 7}), weight(g, {8}), weight(g, {8})},
                                {{"groups", 2}})})};
       }},
      {"SoftmaxOfMergedRows", 1,
       [](G& g) -> Values {
         const Value flat =
             g.call("Softmax", {g.call("Reshape", {g.input("x", {3, 5, 33})}, {{"shape", {15, 33}}})});
         return {g.call("Transpose", {g.call("Reshape", {flat}, {{"shape", {3, 5, 33}}})},
                        {{"perm", {1, 0, 2}}})};
       }},
      {"AnOperatorThatOptsOut", 3,
       [](G& g) -> Values { return {chain(g, g.input("x", {33}), {"Neg", "Abs", "Loner", "Neg", "Exp"})}; }},
      {"AnInputIsAnOutput", 1, [](G& g) -> Values { return {g.input("x", {33}), weight(g, {33})}; }},
      {"AnOptimiserLeavesItsInput", 1,
       [](G& g) -> Values {
         const Value var = g.input("var", {33});
         return {g.call(
             "Sub", {g.call("ApplyGradientDescent", {var, g.constant(0.5), g.input("grad", {33})}), var})};
       }},
      {"ABlockedFormat", 1,
       [](G& g) -> Values {
         return {chain(g, g.described_input("x", {.format = Format::NC1HWC0, .ori_shape = Shape{2, 5, 3, 4}}),
                       {"Exp", "Neg"})};
       }},
  };
}

class Fusion : public ::testing::TestWithParam<Family> {};

TEST_P(Fusion, GivesTheKernelsAndKeepsTheAnswer) {
  GraphTrial trial = GetParam().trial;
  trial.kernels = GetParam().kernels;
  EXPECT_TRUE(fuses_rightly(graph_of(GetParam().body), trial));
}

INSTANTIATE_TEST_SUITE_P(Families, Fusion, ::testing::ValuesIn(families()));

/// MatMul, Relu, Neg, ReduceSum, Abs.
/// Its product has one panel of columns, which tile fusion cannot cut.
Graph mixed() {
  return graph_of([](G& g) -> Values {
    const Value product = g.call("MatMul", {g.input("x", {7, 33}), weight(g, {33, 13})}, {}, {"product"});
    const Value relu = g.call("Relu", {product}, {}, {"relu"});
    const G::Scope scope(g, "head");
    const Value total = g.call("ReduceSum", {g.call("Neg", {relu}, {}, {"neg"})}, {{"axes", 0}}, {"total"});
    return {g.call("Abs", {total}, {}, {"abs"})};
  });
}

std::vector<std::string> kernels_with(const CompileOptions& options) {
  std::vector<std::string> kernels;
  for (const Explanation::Launch& kernel : explain(compile(mixed(), checked(options))).kernels) {
    std::string& text = kernels.emplace_back();
    for (const std::string& node : kernel.nodes) {
      text += (text.empty() ? "" : " ") + node.substr(node.find('/') + 1);
    }
  }
  return kernels;
}

TEST(Epilogues, StayWithTheirConvolutionBeforeAPaddedOne) {
  const Graph graph = graph_of([](G& g) -> Values {
    return {g.call("Conv", {g.call("Relu", {conv(g, {1, 3, 9, 9}, 20)}), weight(g, {8, 20, 3, 3})},
                   {{"padding", "same"}})};
  });
  EXPECT_TRUE(fuses_rightly(graph, {.kernels = 2}));
  EXPECT_THAT(explain(compile(graph, checked())).kernels[0].nodes, ElementsAre("Conv_0", "Relu_0"));
}

TEST(FusionSwitches, KeepNodesApart) {
  EXPECT_THAT(kernels_with({}), ElementsAre("product relu neg", "total abs"));
  EXPECT_THAT(kernels_with({.fusion = false}), ElementsAre("product", "relu", "neg", "total", "abs"));
  EXPECT_THAT(kernels_with({.no_fusion_for = {"Neg"}}), ElementsAre("product relu", "neg", "total abs"));
  EXPECT_THAT(kernels_with({.no_fusion_for = {"head"}}), ElementsAre("product relu", "neg", "total", "abs"));
  EXPECT_THAT(error_from([] { kernels_with({.no_fusion_for = {"Negg"}}); }), HasSubstr("did you mean `Neg`"));
}

TEST(FusionSwitches, ComeFromAFile) {
  const TemporaryFolder folder;
  const auto with = [&](const std::string& text) {
    folder.write("switch.json", text);
    return kernels_with({.fusion_switch_file = folder.path() / "switch.json"});
  };
  EXPECT_THAT(with(R"({"Switch": {"UBFusion": {"reduce": "off"}}})"),
              ElementsAre("product relu neg", "total", "abs"));
  EXPECT_THAT(
      with(
          R"({"Switch": {"UBFusion": {"TbeEltwiseFusionPass": "on", "ALL": "off"}, "GraphFusion": {"ALL": "off"}}})"),
      ElementsAre("product", "relu neg", "total", "abs"));
  for (const auto& [text, words] : std::initializer_list<std::pair<const char*, const char*>>{
           {"", "expected JSON"},
           {"[]", "got array, expected an object"},
           {"{}", "got no `Switch`"},
           {R"({"Switch": {"UbFusion": {}}})", "got the key `UbFusion`, expected GraphFusion or UBFusion"},
           {R"({"Switch": {"UBFusion": {"chian": "off"}}})", "got `chian`, expected ALL or one of chain"},
           {R"({"Switch": {"UBFusion": {"chain": "off", "chain": "on"}}})", "twice"},
           {R"({"Switch": {"UBFusion": {"chain": false}}})", R"(got false, expected "on" or "off")"}}) {
    EXPECT_THAT(error_from([&, text = text] { with(text); }),
                ::testing::AllOf(HasSubstr("switch.json: "), HasSubstr(words)));
  }
  const std::string deep = std::string(100000, '[') + std::string(100000, ']');
  EXPECT_THAT(error_from([&] { with(R"({"Switch": {"UBFusion": {"chain": )" + deep + "}}}"); }),
              HasSubstr("nested more than 64 deep"));
}

TEST(Explain, SaysWhatDidNotFuseAndCounts) {
  const Explanation explanation = explain(compile(mixed(), checked()));
  EXPECT_THAT(to_string(explanation),
              HasSubstr("head/neg -> head/total (reduce): it is the epilogue of a contraction"));
  EXPECT_EQ(explanation.not_fused.size(), 1);
  const auto counts = [&](const char* kind) {
    return std::pair(explanation.ub_fusion.at(kind).match_times, explanation.ub_fusion.at(kind).effect_times);
  };
  EXPECT_EQ(counts("matmul"), std::pair(1, 1));
  EXPECT_EQ(counts("chain"), std::pair(1, 1));
  EXPECT_EQ(counts("reduce"), std::pair(2, 1));
  EXPECT_THAT(to_json(explanation), HasSubstr(R"("device": "cpu")"));
  const Explanation unfused = explain(compile(mixed(), checked({.fusion = false})));
  ASSERT_EQ(unfused.not_fused.size(), 4);
  for (const Explanation::Border& border : unfused.not_fused) EXPECT_EQ(border.reason, "fusion is off");
}

}  // namespace
}  // namespace opsmith::testing
