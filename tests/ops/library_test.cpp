// Every built-in operator against the interpreter. A new operator costs one line.

#include <random>
#include <set>

#include "opsmith/dsl/ir/operator.h"
#include "support/graphs.h"

namespace opsmith::testing {
namespace {

// How many dtypes an operator takes.
constexpr size_t bools = 1;
constexpr size_t floats = 4;
constexpr size_t integers = 8;
constexpr size_t bit_patterns = 9;
constexpr size_t numbers = 12;
constexpr size_t all = 13;

struct Case {
  std::string op;
  size_t dtypes;
  std::vector<CheckInput> inputs = {};
  Attributes attributes = {};
};

void PrintTo(const Case& row, std::ostream* out) { *out << row.op; }  // NOLINT: GoogleTest's name.

std::vector<Case> cases() {
  const Dim b("b");
  const Dim m("m");
  const Dim n("n");
  const CheckInput x{"x", {m, n}};
  const CheckInput image{"x", {b, 6, m, n}};
  const CheckInput gamma{"gamma", {6}};
  const CheckInput beta{"beta", {6}};
  const CheckInput ids{"segment_ids", {m}, i32, {{-1, 5}}};
  const auto rate = [](const char* name) { return CheckInput{name, {}, {}, {{0.1, 0.9}}}; };
  const auto state = [&](const char* name) { return CheckInput{name, {m, n}}; };
  const auto squares = [&](const char* name) { return CheckInput{name, {m, n}, {}, {{0, 4}}}; };

  std::vector<Case> table = {
      {"Add", numbers, {x, {"y", {n}}}},
      {"Sub", numbers, {x, {"y", {m, 1}}}},
      {"Mul", numbers, {x, {"y", {b}}}},
      {"Gelu", floats, {}, {{"approximate", "tanh"}}},
      {"Clip", all, {x, {"min", {}}, {"max", {n}}}},
      {"Cast", all, {}, {{"dtype", "i16"}}},
      {"Select", all, {{"condition", {m, 1}, boolean}, x, {"y", {n}}}},
      {"ReduceSum", numbers, {}, {{"axes", 1}}},
      {"ReduceMean", numbers, {}, {{"axes", 0}, {"keepdims", true}}},
      {"ReduceProd", numbers, {{"x", {m, n}, {}, {{0.9, 1.1}}}}, {{"axes", 1}}},
      {"ReduceMax", all, {}, {{"axes", 0}}},
      {"ReduceLogSumExp", floats, {}, {{"axes", 1}}},
      {"Moments", floats, {}, {{"axes", 0}}},
      {"ArgMin", all, {}, {{"axis", 0}}},
      {"Cumsum", numbers, {}, {{"axis", 1}, {"exclusive", true}}},
      {"Cumprod", numbers, {{"x", {m, n}, {}, {{0.9, 1.1}}}}, {{"reverse", true}}},
      {"LayerNorm", floats, {x, {"gamma", {n}}, {"beta", {n}}}},
      {"RmsNorm", floats, {x, {"gamma", {n}}}},
      {"InstanceNorm", floats, {image, gamma, beta}},
      {"GroupNorm", floats, {image, gamma, beta}, {{"groups", 2}}},
      {"BatchNorm", floats, {image, {"mean", {6}}, {"variance", {6}, {}, {{0.1, 4}}}, gamma, beta}},
      {"BatchNormTraining", floats, {image, gamma}},
      {"SparseSoftmaxCrossEntropyWithLogits", floats, {{"logits", {m, n}}, {"labels", {m}, i64, {{0, 2}}}}},
      {"SoftmaxCrossEntropyWithLogits", floats, {{"logits", {m, n}}, {"labels", {m, n}, {}, {{0, 1}}}}},
      {"SmoothL1Loss", floats, {}, {{"reduction", "none"}}},
      {"Reshape", all, {{"x", {m, 6}}}, {{"shape", {3, -1}}}},
      {"Flatten", all, {image}, {{"axis", 2}}},
      {"Squeeze", all, {{"x", {m, 1, n}}}, {{"axes", 1}}},
      {"Unsqueeze", all, {}, {{"axes", {0, -1}}}},
      {"Concat", all, {x, {"x", {m, b}}, x}, {{"axis", 1}}},
      {"Split", all, {}, {{"axis", 1}}},
      {"Slice", all, {}, {{"begin", {1, -2}}, {"end", {INT64_MAX, -30}}, {"strides", {2, -1}}}},
      {"Reverse", all, {}, {{"axes", 1}}},
      {"Pad", all, {}, {{"paddings", {1, 0, 2, 3}}, {"value", 1}}},
      {"Tile", all, {}, {{"multiples", {2, 3}}}},
      {"BroadcastTo", all, {}, {{"shape", {3, 1, 1}}}},
      {"Gather", all, {x, {"indices", {b}, i64}}},
      {"GatherNd", all, {x, {"indices", {b, 2}, i32, {{-1, 7}}}}},
      {"Scatter",
       numbers,
       {state("var"), {"indices", {b}, i64}, {"updates", {b, n}}},
       {{"reduction", "add"}}},
      {"ScatterNd", all, {state("var"), {"indices", {b, 2}, i32, {{-1, 7}}}, {"updates", {b}}}},
      {"OneHot", integers, {{"indices", {m}}}, {{"depth", 11}}},
      {"TransData", all, {{"x", {2, m, 2, n}}}, {{"dst_format", "NC1HWC0"}}},
      {"TopK", all, {}, {{"k", 2}}},
      {"MatMul", numbers, {{"a", {m, b}}, {"b", {b, n}}, {"bias", {n}}}},
      {"Gemm",
       floats,
       {{"a", {m, b}}, {"b", {n, b}}, {"c", {m, n}}},
       {{"alpha", 0.5}, {"transpose_b", true}}},
      {"BiasAdd", numbers, {x, {"bias", {n}}}},
      {"Conv",
       numbers,
       {{"x", {1, 2, m, n}}, {"filter", {5, 2, 2, 2}}, {"bias", {5}}},
       {{"padding", "same"}, {"strides", {2, 1}}}},
      {"DepthwiseConv2D", numbers, {{"x", {1, 2, m, n}}, {"filter", {2, 1, 2, 2}}}},
      {"ConvBackpropInput",
       numbers,
       {{"filter", {n, 3, 3}}, {"out_backprop", {b, n, 4}}},
       {{"input_size", {-1, 3, 9}}, {"strides", 2}}},
      {"ConvBackpropFilter",
       numbers,
       {{"x", {b, 3, 9}}, {"out_backprop", {b, 4, 4}}},
       {{"filter_size", {4, 3, 3}}, {"strides", 2}}},
      {"MaxPool", all, {{"x", {1, 2, m, n}}}, {{"ksize", {2, 3}}, {"strides", {2, 2}}, {"ceil_mode", true}}},
      {"MaxPoolWithArgmax", all, {{"x", {1, m, n}}}, {{"ksize", 3}, {"padding", "same"}}},
      {"AvgPool", floats, {{"x", {1, 2, m, n}}}, {{"ksize", {2, 3}}, {"pads", {1, 0, 1, 1}}}},
      {"GlobalMaxPool", all, {image}},
      {"GlobalAvgPool", numbers, {image}},
      {"ApplyGradientDescent", floats, {state("var"), rate("lr"), state("grad")}},
      {"ApplyMomentum",
       floats,
       {state("var"), state("accum"), rate("lr"), state("grad"), rate("momentum")},
       {{"use_nesterov", true}}},
      {"ApplyAdagrad", floats, {state("var"), squares("accum"), rate("lr"), state("grad")}},
      {"ApplyAdam",
       floats,
       {state("var"), state("m"), squares("v"), rate("beta1_power"), rate("beta2_power"), rate("lr"),
        rate("beta1"), rate("beta2"), rate("epsilon"), state("grad")}},
  };
  const auto add = [&](size_t dtypes, std::initializer_list<const char*> ops, const Case& model = {}) {
    for (const char* op : ops) table.push_back({op, dtypes, model.inputs, model.attributes});
  };
  add(bools, {"LogicalAnd", "LogicalOr", "LogicalXor", "LogicalNot"});
  add(integers, {"LeftShift", "RightShift"});
  add(bit_patterns, {"BitwiseAnd", "BitwiseOr", "BitwiseXor", "Invert"});
  add(floats,
      {"Sigmoid",     "Tanh",      "Softplus",   "LeakyRelu", "Elu",      "Selu",
       "HardSigmoid", "HardSwish", "Swish",      "Mish",      "Softsign", "Atan2",
       "Reciprocal",  "Sqrt",      "IsNan",      "IsInf",     "IsFinite", "ReduceL2",
       "L2Normalize", "Softmax",   "LogSoftmax", "L1Loss",    "MseLoss",  "SigmoidCrossEntropyWithLogits",
       "Rsqrt",       "Exp",       "Expm1",      "Log",       "Log1p",    "Erf",
       "Sin",         "Cos",       "Tan",        "Asin",      "Acos",     "Atan",
       "Sinh",        "Cosh",      "Asinh",      "Acosh",     "Atanh"});
  add(numbers, {"Relu", "Relu6", "PRelu", "Div", "FloorDiv", "FloorMod", "Pow", "SquaredDifference", "Neg",
                "Abs", "Sign", "Square", "Floor", "Ceil", "Round", "AddN"});
  add(all, {"ZerosLike"});
  add(all, {"Maximum", "Minimum", "Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual",
            "ReduceMin", "ReduceAll", "ReduceAny", "ArgMax", "Transpose", "Sort", "Shape", "Size"});
  const Case segments{.inputs = {x, ids}, .attributes = {{"num_segments", 5}}};
  add(numbers, {"UnsortedSegmentSum", "UnsortedSegmentMean", "UnsortedSegmentProd"}, segments);
  add(all, {"UnsortedSegmentMax", "UnsortedSegmentMin"}, segments);
  return table;
}

class Library : public ::testing::TestWithParam<Case> {};

/// One that an operator with this many dtypes takes.
DType usual_dtype(size_t dtypes) {
  return dtypes == bools ? boolean : dtypes == integers || dtypes == bit_patterns ? i32 : f32;
}

TEST_P(Library, AgreesWithTheInterpreter) {
  const auto& [op, dtypes, inputs, attributes] = GetParam();
  const CheckReport report = check_op("opsmith::" + op, {inputs, attributes, {usual_dtype(dtypes)}});
  EXPECT_TRUE(report.passed()) << to_string(report);
}

TEST_P(Library, SlowlyAgreesInEveryDtype) {
  const auto& [op, dtypes, inputs, attributes] = GetParam();
  const CheckReport report = check_op("opsmith::" + op, {inputs, attributes});
  EXPECT_TRUE(report.passed()) << to_string(report);
  EXPECT_EQ(report.dtypes.size(), dtypes);
}

/// The shapes that are inferred once, for symbolic sizes, are those that each size gives by itself, and those
/// that the interpreter and the kernels produce.
TEST_P(Library, HasSoundShapesInAGraph) {
  const auto& [op, dtypes, listed, attributes] = GetParam();
  const DType dtype = usual_dtype(dtypes);
  std::vector<CheckInput> inputs;

  const detail::Operator found = detail::find_operator("opsmith::" + op, {});
  for (const detail::OpParameter& parameter : found.parameters) {
    const size_t before = inputs.size();
    std::ranges::copy_if(listed, std::back_inserter(inputs),
                         [&](const CheckInput& input) { return input.name == parameter.name; });
    const bool is_made_up = listed.empty() && !parameter.type.is_optional;
    if (parameter.is_input() && inputs.size() == before) {
      inputs.push_back({is_made_up ? parameter.name : "", {Dim("m"), Dim("n")}});
    }
  }

  const auto graph_for = [&, &row = GetParam()](const std::optional<Sizes>& sizes) {
    GraphBuilder g;
    Values parents;
    for (const CheckInput& input : inputs) {
      const Shape shape = sizes ? input.shape.evaluate(*sizes) : input.shape;
      parents.push_back(input.name.empty() ? Value()
                                           : g.input("x" + std::to_string(parents.size()), shape,
                                                     input.dtype.value_or(dtype)));
    }
    const Value result = g.call("opsmith::" + row.op, parents, row.attributes);
    g.output("y0", result);
    for (int i = 1; i < std::ssize(infer_shapes(g.graph()).back()); ++i) {
      g.output("y" + std::to_string(i), result[i]);
    }
    return g.graph();
  };

  const Graph graph = graph_for(std::nullopt);
  const std::vector<TensorType> types = infer_shapes(graph).back();
  const Model model = compile(graph, checked());
  std::mt19937 random(dtypes + op.size());
  int accepted = 0;
  for (int trial = 0; trial < 200 && accepted < 8; ++trial) {
    const Sizes sizes = {{"b", random() % 6}, {"m", random() % 6}, {"n", random() % 9}};
    std::vector<Array> zeros;
    for (const Parameter& input : model.inputs()) {
      zeros.emplace_back(input.dtype, input.shape.evaluate(sizes));
    }
    std::vector<Array> interpreted;
    const bool is_accepted = error_from([&] { interpreted = interpret(graph, zeros); }) == "no error";
    std::vector<Array> computed;
    ASSERT_EQ(error_from([&] { computed = Session(model).predict(zeros); }) == "no error", is_accepted);
    if (!is_accepted) continue;
    ++accepted;
    const Graph fixed = graph_for(sizes);
    for (size_t i = 0; i < types.size(); ++i) {
      const Array declared(types[i].dtype,
                           stored_shape(types[i].shape, types[i].dtype, types[i].layout).evaluate(sizes));
      EXPECT_EQ(to_string(interpreted[i]), to_string(declared));
      EXPECT_EQ(to_string(computed[i]), to_string(declared));
      EXPECT_EQ(to_string(interpret(fixed, zeros)[i]), to_string(declared));
    }
  }
  EXPECT_EQ(accepted, 8);
}

INSTANTIATE_TEST_SUITE_P(Ops, Library, ::testing::ValuesIn(cases()));

TEST(LibraryTable, HasEveryOperator) {
  std::set<std::string> listed;
  for (const Case& row : cases()) listed.insert(row.op);
  for (const detail::Operator& op : detail::registered_operators()) {
    EXPECT_TRUE(op.options.domain != builtin_domain || listed.contains(op.name)) << op.name;
  }
}

}  // namespace
}  // namespace opsmith::testing
