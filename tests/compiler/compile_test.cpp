// The options of `compile`, its cache, and its IR files.

#include <fstream>

#include "opsmith/base/files.h"
#include "support/graphs.h"

namespace opsmith::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using G = GraphBuilder;

const auto mode_op = register_op_compute(
    "TellsItsMode",
    [](const Tensor& x, ImplMode mode) { return (x * 10) + (mode == ImplMode::high_precision ? 2 : 1); },
    {"x"});
const auto static_op = register_op_compute("StaticCopy", [](const Tensor& x) { return x + 0; }, {"x"},
                                           {.op_mode = OpMode::static_shapes});

Graph layers(int count, int64_t width = 24) {
  return graph_of([&](G& g) -> Values {
    Value x = g.input("x", {Dim("n"), width});
    for (int i = 0; i < count; ++i) {
      const G::Scope scope(g, "layer" + std::to_string(i));
      x = g.call("Tanh", {g.call("MatMul", {x, weight(g, {width, width})}, {}, {"dense"})}, {}, {"act"});
    }
    return {x};
  });
}

std::vector<fs::path> files_in(const fs::path& folder) {
  std::vector<fs::path> files(fs::directory_iterator(folder), {});
  std::ranges::sort(files);
  return files;
}

TEST(ImplMode, ComesFromTheNodeThenItsTypeThenTheDefault) {
  const Graph graph = graph_of([](G& g) -> Values {
    const Value first = g.call("TellsItsMode", {g.input("x", {}, i32)}, {}, {"first"});
    const G::Scope scope(g, "block");
    return {g.call("TellsItsMode", {g.call("TellsItsMode", {first}, {}, {"second"})}, {}, {"third"})};
  });
  const auto digits = [&](const CompileOptions& options) {
    const Model model = compile(graph, checked(options));
    EXPECT_EQ(model.kernel_count(), 1);
    return Session(model).predict({Array(i32, {})})[0].get(0);
  };
  using enum ImplMode;
  EXPECT_EQ(digits({}), 111);
  EXPECT_EQ(digits({.impl_mode = high_precision, .op_precision = {{"Softmax", high_performance}}}), 222);
  EXPECT_EQ(digits({.op_precision = {{"TellsItsMode", high_precision}},
                    .node_precision = {{"block/second", high_performance}}}),
            212);
  EXPECT_EQ(digits({.node_precision = {{"block", high_precision}, {"third", high_performance}}}), 121);
  EXPECT_ERROR_HERE(compile(graph, {.node_precision = {{"frist", high_precision}}}), "did you mean `first`");
  EXPECT_ERROR_HERE(compile(graph, {.op_precision = {{"Tahn", high_precision}}}), "expected an operator");
}

TEST(ImplMode, ReachesTheMathOfOneNodeInAFusedKernel) {
  const Graph graph = graph_of([](G& g) -> Values {
    const Value x = g.input("x", {999});
    return {g.call("Tanh", {x}, {}, {"fast"}), g.call("Tanh", {x}, {}, {"precise"})};
  });
  const Model model = compile(graph, checked({.node_precision = {{"precise", ImplMode::high_precision}}}));
  EXPECT_EQ(model.kernel_count(), 1);
  const std::vector<Array> got = Session(model).predict(inputs_for(model));
  const std::vector<Number> exact = values_of(interpret(graph, inputs_for(model))[0]);
  EXPECT_NE(values_of(got[0]), exact);
  EXPECT_EQ(values_of(got[1]), exact);
}

TEST(Compile, OverridesShapes) {
  const Graph graph =
      graph_of([](G& g) -> Values { return {g.call("StaticCopy", {g.input("x", {-1, 3})}, {}, {"copy"})}; });
  EXPECT_THAT(error_from([&] { compile(graph, checked()); }),
              HasSubstr("node `copy` (StaticCopy): input `x`: got f32[x_0, 3], expected constant"));
  EXPECT_EQ(compile(graph, checked({.shapes = {{"x", {5, 3}}}})).outputs()[0].shape, Shape({5, 3}));
  EXPECT_ERROR_HERE(compile(graph, {.shapes = {{"y", {5, 3}}}}), "got the input `y`, expected one of [x]");
  EXPECT_ERROR_HERE(compile(graph, {.shapes = {{"x", {5}}}}), "expected the rank of [x_0, 3]");
}

TEST(Compile, ComputesLargeConstantsOnce) {
  const Graph graph = graph_of([](G& g) -> Values {
    return {
        g.call("MatMul", {g.input("x", {5, 300}), g.call("Mul", {weight(g, {300, 300}), weight(g, {300})})})};
  });
  EXPECT_TRUE(fuses_rightly(graph, {.kernels = 1}));
  const TemporaryFolder folder;
  compile(graph, checked()).save(folder.path() / "net.osm");
  EXPECT_LT(fs::file_size(folder.path() / "net.osm"), 400000)
      << "it keeps the product, and not its factors too";
}

std::pair<int, int> compiled_and_cached(const Graph& graph, const fs::path& cache,
                                        CompileOptions options = {}) {
  options.cache_dir = cache;
  const Model model = compile(graph, options);
  const std::vector<Array> inputs = inputs_for(model, {{"n", 3}});
  EXPECT_NEAR(Session(model).predict(inputs)[0].get(5), interpret(graph, inputs)[0].get(5), 0.05);
  return {explain(model).compiled, explain(model).cached};
}

TEST(Cache, CompilesEqualKernelsOnce) {
  const TemporaryFolder cache;
  EXPECT_EQ(compile(layers(12), checked()).kernel_count(), 12);
  EXPECT_EQ(explain(compile(layers(12), checked())).compiled, 1);
  EXPECT_EQ(compiled_and_cached(layers(2), cache.path()), std::pair(1, 0));
  EXPECT_EQ(compiled_and_cached(layers(1), cache.path()), std::pair(0, 1));
  EXPECT_EQ(compiled_and_cached(layers(1, 25), cache.path()), std::pair(1, 0));
  EXPECT_EQ(
      compiled_and_cached(layers(1), cache.path(), {.op_precision = {{"Tanh", ImplMode::high_precision}}}),
      std::pair(1, 0));
}

TEST(Cache, TellsApartKernelsThatDifferInOnePlace) {
  const Graph graph = graph_of([](G& g) -> Values {
    const Value x = g.input("x", {6, 6});
    const Value y = g.input("y", {6, 6});
    return {g.call("Sub", {x, y}),
            g.call("Sub", {y, x}),
            g.call("Sub", {x, x}),
            g.call("Add", {x, y}),
            g.call("Mul", {x, g.constant(1 + 0x1p-23)}),
            g.call("Mul", {x, g.constant(1 + 0x1p-22)}),
            g.call("ReduceMax", {x}, {{"axes", 0}}),
            g.call("ReduceMax", {x}, {{"axes", 1}}),
            g.call("ReduceMin", {x}, {{"axes", 1}})};
  });
  EXPECT_TRUE(fuses_rightly(graph, {.tolerance = 0}));
  EXPECT_EQ(explain(compile(graph, checked({.fusion = false}))).compiled, 8);
}

TEST(Cache, TakesADamagedEntryAsAMiss) {
  const TemporaryFolder cache;
  compiled_and_cached(layers(1), cache.path());
  const fs::path entry = files_in(cache.path() / "kernels").at(0);
  const std::string whole = detail::read_file(entry);
  std::string flipped = whole;
  flipped[whole.size() / 2] ^= 1;
  for (const std::string& damaged :
       {std::string(), whole.substr(0, 20), whole.substr(0, whole.size() - 1), flipped}) {
    std::ofstream(entry) << damaged;
    EXPECT_EQ(compiled_and_cached(layers(1), cache.path()), std::pair(1, 0));
  }
  EXPECT_EQ(compiled_and_cached(layers(1), cache.path()), std::pair(0, 1));
}

TEST(Cache, DropsTheLeastRecentlyUsed) {
  const TemporaryFolder cache;
  compiled_and_cached(layers(1, 24), cache.path());
  compiled_and_cached(layers(1, 25), cache.path());
  int64_t bytes = 0;
  for (const fs::path& file : files_in(cache.path() / "kernels")) {
    bytes += static_cast<int64_t>(fs::file_size(file));
    fs::last_write_time(file, fs::last_write_time(file) - std::chrono::hours(2));
  }
  cache.write("kernels/notes.txt", "not ours");
  compiled_and_cached(layers(1, 24), cache.path());
  compiled_and_cached(layers(1, 8), cache.path(), {.cache_limit_bytes = bytes});
  EXPECT_EQ(compiled_and_cached(layers(1, 24), cache.path()), std::pair(0, 1));
  EXPECT_EQ(compiled_and_cached(layers(1, 25), cache.path()), std::pair(1, 0));

  const std::string command = "OPSMITH_CACHE_DIR='" + cache.path().string() + "' opsmith cache";
  EXPECT_THAT(run_shell(cache, command).out, HasSubstr("3 kernels"));
  EXPECT_THAT(run_shell(cache, command + " --clear").out, HasSubstr("0 kernels"));
  EXPECT_EQ(cache.read("kernels/notes.txt"), "not ours");
}

TEST(Cache, ThatCannotBeWrittenIsAWarning) {
  const TemporaryFolder folder;
  folder.write("file", "");
  ::testing::internal::CaptureStderr();
  EXPECT_EQ(compiled_and_cached(layers(1), folder.path() / "file"), std::pair(1, 0));
  EXPECT_THAT(::testing::internal::GetCapturedStderr(), HasSubstr("warning: cannot write to the cache"));
}

TEST(Cache, IsSharedByProcessesThatTrimIt) {
  const Outcome outcome = run_shell(TemporaryFolder(), R"(
    for limit in 0 0 100 100; do OPSMITH_CACHE_MEGABYTES=$limit fused_network >>out & ids="${ids:-} $!"; done
    for id in $ids; do wait $id; done
    fused_network >/dev/null
    fused_network)");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.err, "");
  EXPECT_THAT(outcome.out, HasSubstr(" 0 compiled"));
}

TEST(IrFiles, FollowThePhases) {
  const TemporaryFolder folder;

  Session(compile(layers(1), checked({.save_graphs = 2, .save_graphs_path = folder.path()})))
      .resize({{"x", {5, 24}}});
  std::vector<std::string> phases;
  std::map<std::string, std::string> texts;
  for (const fs::path& file : files_in(folder.path())) {
    const std::string name = file.filename();
    texts[phases.emplace_back(name.substr(3, name.size() - 11))] = detail::read_file(file);
  }
  EXPECT_THAT(phases, ElementsAre("bootstrap", "type_inference", "opt_pass_inline_calls",
                                  "opt_pass_remove_dead_nodes", "opt_pass_fold_constants",
                                  "opt_pass_merge_common_subexpressions", "opt_pass_remove_dead_nodes",
                                  "optimize", "validate", "hwopt_fusion", "kernel_select", "graph_build",
                                  "task_emit", "execute"));
  EXPECT_TRUE(fs::exists(folder.path() / "01_type_inference_0002.ir"));
  EXPECT_THAT(texts["bootstrap"], AllOf(HasSubstr("#IR entry      : @main\n#Total subgraphs: 1\n"),
                                        HasSubstr("%para1_x: <f32[n, 24]> input"), HasSubstr("-> (<null>)")));
  EXPECT_THAT(texts["type_inference"],
              HasSubstr("  %1(layer0/act) = Tanh(%0)\n      : (<f32[n, 24]>) -> (<f32[n, 24]>)\n"));
  EXPECT_THAT(
      texts["kernel_select"],
      AllOf(HasSubstr("{device: cpu, schedule: contraction}"), HasSubstr("-> (<f32[n, 24]>)\n      : (<"),
            HasSubstr("# Corresponding code candidate:\n      - node `layer0/dense` (MatMul)\n")));
  EXPECT_THAT(texts["execute"], AllOf(HasSubstr("n = 5"), HasSubstr("<f32[5, 24]> argument")));
}

TEST(IrFiles, ShowTheChainOfCallsOrOneLine) {
  G g;
  const G::Scope scope(g, "block", {"outer.cpp", 7});
  g.output("y", g.call("Exp",
                       {g.described_input("x", {.format = Format::NC1HWC0, .ori_shape = Shape{1, 3, 2, 2}})},
                       {}, {}, {"inner.cpp", 3, 9}));
  const auto text = [&](IrSource source) {
    const TemporaryFolder folder;
    compile(g.graph(), checked({.save_graphs = 2, .save_graphs_path = folder.path(), .ir_source = source}));
    return folder.read("10_kernel_select_0011.ir");
  };
  EXPECT_THAT(text(IrSource::full), HasSubstr("# In file inner.cpp:3:9\n      # In file outer.cpp:7\n"));
  EXPECT_THAT(text(IrSource::line),
              AllOf(HasSubstr("inner.cpp:3:9"), Not(HasSubstr("outer.cpp")),
                    HasSubstr(": (<f32[1, 3, 2, 2]:NCHW:NC1HWC0>)"), HasSubstr(": (<f32[1, 1, 2, 2, ")));
  EXPECT_ERROR_HERE(compile(g.graph(), {.save_graphs = 1}), "expected 0, 2 for .ir files");
}

TEST(IrFiles, PassThroughGraphviz) {
  const Graph graph = graph_of([](G& g) -> Values {
    const Value x = g.input("a \"quoted\" \\ name|#\xff", {3, 4});
    const G::Function f = g.function(
        "f{}", {"a"}, [&](const Values& in) { return Values{g.call("Exp", {g.call("Moments", in)[1]})}; });
    const auto body = [&](Value, const Values& now) { return Values{{}, g.call("Neg", {g.call(f, now)})}; };
    return {g.if_else(
        g.input("c", {}, boolean),
        [&] { return Values{g.loop(g.constant(2, i64), {}, {g.call(f, {x})}, body)}; },
        [&] { return Values{g.call("ReduceSum", {x})}; })};
  });
  const TemporaryFolder folder;
  compile(graph, checked({.save_graphs = 3, .save_graphs_path = folder.path()}));
  const Outcome outcome =
      run_shell(folder, "for file in *.dot; do dot -Tsvg -O $file; done; ls *.svg | wc -l");
  EXPECT_EQ(outcome.err, "");
  EXPECT_EQ(outcome.out, "13\n");
  EXPECT_THAT(folder.read("00_bootstrap_0001.dot.svg"),
              AllOf(HasSubstr("@f{}"), HasSubstr("@body"), HasSubstr("<ellipse")));
  EXPECT_THAT(folder.read("09_hwopt_fusion_0010.dot.svg"), HasSubstr("Fused"));
}

}  // namespace
}  // namespace opsmith::testing
