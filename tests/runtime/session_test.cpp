#include <sched.h>

#include <random>
#include <thread>
#include <utility>

#include "opsmith/base/files.h"
#include "opsmith/runtime/plan/arena.h"
#include "opsmith/runtime/state/model_state.h"
#include "opsmith/runtime/threads/cores.h"
#include "support/graphs.h"
#include "support/process.h"

namespace opsmith::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using G = GraphBuilder;

/// total = sum(x * scale) over rows, and shifted = x * scale + 1.
Model small(const Dim& rows, bool fusion = true) {
  G g;
  const Value x = g.input("x", {rows, 2}, f32, {"net.cpp", 1});
  const Value scaled = g.call("Mul", {x, g.input("scale", {rows, 1})}, {}, {"mul"}, {"net.cpp", 3});
  const Value squared = g.call("Mul", {scaled, g.weight("w", Array::of(f32, {2}, {1, 1}))}, {}, {"same"});
  g.output("total", g.call("ReduceSum", {squared}, {{"axes", 1}}, {"sum"}));
  g.output("shifted", g.call("Add", {squared, g.constant(1)}, {}, {"add"}));
  return compile(g.graph(), checked({.fusion = fusion}));
}

std::vector<Array> small_inputs() {
  return {Array::of(f32, {2, 2}, {1, 2, 3, 4}), Array::of(f32, {2, 1}, {10, 100})};
}

void expect_usable(Session& session) {
  EXPECT_THAT(values_of(session.predict(small_inputs())[0]), ElementsAre(30, 700));
}

/// Three layers, with intermediates in the arena.
Model perceptron(int64_t rows) {
  return compile(graph_of([&](G& g) -> Values {
                   Value x = g.input("x", {rows, 64});
                   for (int i = 0; i < 3; ++i) {
                     x = g.call("Tanh", {g.call("MatMul", {x, weight(g, {64, 64})})});
                   }
                   return {x};
                 }),
                 checked({.fusion = false}));  // So that it has temporaries.
}

std::vector<std::string> names_of(const std::vector<SessionTensor>& tensors) {
  std::vector<std::string> names(tensors.size());
  std::ranges::transform(tensors, names.begin(), &SessionTensor::name);
  return names;
}

TEST(Session, FindsTensorsEveryWay) {
  const Session session(small(2));
  EXPECT_THAT(names_of(session.inputs()), ElementsAre("x", "scale"));
  EXPECT_THAT(names_of(session.inputs_of_node("mul")), ElementsAre("x", "scale"));
  EXPECT_THAT(names_of(session.outputs_of_node("add")), ElementsAre("shifted"));
  EXPECT_THAT(session.output_names(), ElementsAre("total", "shifted"));
  EXPECT_EQ(session.outputs_by_node().at("sum")[0].name(), "total");
  EXPECT_THAT(session.outputs_by_name().at("total").shape(), ElementsAre(2));
  const SessionTensor x = session.input("x");
  EXPECT_EQ(std::tuple(x.dtype(), x.size(), x.byte_size(), x.format()), std::tuple(f32, 4, 16, Format::ND));
  EXPECT_ERROR_HERE(session.input("total"), "got the input `total`, expected one of [x, scale]");
  EXPECT_ERROR_HERE(session.outputs_of_node("mul"),
                    "expected one that has an output of the model: [sum, add]");
  EXPECT_THAT(version(), ::testing::MatchesRegex("[0-9]+\\.[0-9]+\\.[0-9]+"));
}

TEST(Session, RunsOnItsOwnMemoryOrTheCallers) {
  Session session(small(2), Context{.thread_num = 1});
  EXPECT_ERROR_HERE(session.run(), "input `x` (net.cpp:1) is unset, expected f32[2, 2]");
  session.input("x").set(small_inputs()[0]);
  std::fill_n(session.input("scale").data<float>(), 2, 2.0f);
  EXPECT_TRUE(session.run());
  EXPECT_THAT(values_of(session.output("total").array()), ElementsAre(6, 14));

  float scale[] = {1, -1};
  float total[2] = {};
  session.input("scale").bind(Array::view(scale, {2, 1}));
  session.output("total").bind(Array::view(total, {2}));
  scale[0] = 3;
  session.run();
  EXPECT_THAT(total, ElementsAre(9, -7));
  session.input("scale").set(small_inputs()[1]);
  EXPECT_EQ(scale[0], 3) << "setting an input leaves the memory that it was bound to";

  EXPECT_ERROR_HERE(session.input("x").set(Array(f32, {4})),
                    "input `x` (net.cpp:1): got f32[4], expected f32[2, 2]");
  EXPECT_ERROR_HERE(session.input("x").bind(Array(i32, {2, 2})), "got i32[2, 2]");
  EXPECT_ERROR_HERE(session.output("total").bind(Array::view(&std::as_const(total[0]), {2})),
                    "a writable array");
  session.output("shifted").bind(session.input("x").array());
  EXPECT_ERROR_HERE(session.run(), "overlaps `x`");
  expect_usable(session);
  EXPECT_ERROR_HERE(Session(small(2), {.thread_num = -1}), "thread_num: got -1");
}

TEST(Session, ResizesSymbolicSizes) {
  Session session(small(Dim("n")));
  const SessionTensor scale = session.input("scale");
  EXPECT_THAT(scale.shape(), ElementsAre(-1, 1));
  EXPECT_ERROR_HERE(session.run(), "expected a call of resize first");
  EXPECT_ERROR_HERE(scale.array(), "expected a call of resize first");
  for (const int64_t rows : {3, 0, 70}) {
    session.resize({{"x", {rows, 2}}});
    EXPECT_THAT(scale.shape(), ElementsAre(rows, 1));
    EXPECT_ERROR_HERE(session.run(), "is unset");
    for (const SessionTensor& input : session.inputs()) std::fill_n(input.data<float>(), input.size(), 3.0f);
    session.run();
    EXPECT_EQ(values_of(session.output("total").array()), std::vector<Number>(rows, 18));
  }
  EXPECT_ERROR_HERE(session.resize({{"x", {3, 2}}, {"scale", {4, 1}}}),
                    "got f32[4, 1], expected f32[n, 1] with n = 3");
  EXPECT_ERROR_HERE(session.resize({{"x", {3, 5}}}), "compile with the shape [n, n1] for `x`");
  EXPECT_ERROR_HERE(session.resize({{"x", {-3, 2}}}), "expected 2 sizes from 0 up");
  EXPECT_ERROR_HERE(session.resize({{"z", {3, 2}}}), "got the input `z`");
  EXPECT_ERROR_HERE(scale.set(Array(f32, {2, 1})), "call resize first");
  EXPECT_TRUE(session.run()) << "a refused resize changes nothing";
}

TEST(Session, NamesTheNodeThatPinsASize) {
  G g;
  g.output("y", g.call("Reshape", {g.input("x", {1, 6})}, {{"shape", {2, 3}}}, {"head"}, {"net.cpp", 9}));
  Session session(compile(g.graph(), checked({.shapes = {{"x", {Dim("n"), 6}}}})));
  EXPECT_ERROR_HERE(session.resize({{"x", {2, 6}}}), "net.cpp:9: node `head` (Reshape)");
  EXPECT_ERROR_HERE(session.resize({{"x", {2, 6}}}), "export the graph with dynamic shapes");
  EXPECT_EQ(session.predict({Array(f32, {1, 6})})[0].size(), 6);
}

TEST(Session, CallsBackRoundEachStep) {
  Session session(small(2, /*fusion=*/false));
  for (size_t i = 0; i < 2; ++i) session.inputs()[i].set(small_inputs()[i]);
  std::string log;
  const StepCallback before = [&](const StepInfo& step) {
    return log += step.nodes.at(0) + "(" + step.inputs[0].name + ")", true;
  };
  const StepCallback after = [&](const StepInfo& step) {
    log += " " + step.outputs[0].name + "=" + to_string(Attribute(step.outputs[0].array.get(1))) + "; ";
    return step.nodes[0] != "sum";
  };
  EXPECT_FALSE(session.run(before, after));
  EXPECT_EQ(log, "mul(x) mul=20; same(mul) same=20; sum(same) total=700; ");
  EXPECT_EQ(session.output("shifted").array().get(0), 0);
  EXPECT_TRUE(session.run(before));

  const StepCallback throws = [](const StepInfo&) -> bool { throw std::runtime_error("no thanks"); };
  EXPECT_ERROR_HERE(session.run({}, throws),
                    "the callback after the step of the nodes [mul] (net.cpp:3) threw: no thanks");
  const StepCallback runs_again = [&](const StepInfo&) { return session.run(); };
  EXPECT_ERROR_HERE(session.run(runs_again), "the session is running");
  expect_usable(session);
}

TEST(Session, SurvivesAFailedCheckOnData) {
  const Graph graph = graph_of([](G& g) -> Values {
    return {g.call("SparseSoftmaxCrossEntropyWithLogits",
                   {g.input("logits", {1, 2}), g.input("labels", {1}, i32)}, {}, {"loss"})};
  });
  Session session(compile(graph, checked()));
  EXPECT_ERROR_HERE(session.predict({Array(f32, {1, 2}), Array::of(i32, {1}, {2})}), "node `loss`");
  EXPECT_NEAR(session.predict({Array(f32, {1, 2}), Array(i32, {1})})[0].get(0), 0.693147, 1e-6);
}

TEST(Session, SharesAModelAndAnAllocator) {
  const Model model = perceptron(200);
  const std::vector<Array> inputs = inputs_for(model);
  const std::vector<Number> expected = values_of(Session(model, {.thread_num = 1}).predict(inputs)[0]);
  const Allocator shared;
  Session large(model, {.allocator = shared});
  Session little(perceptron(20), {.allocator = shared});
  little.predict({Array(f32, {20, 64})});
  large.predict(inputs);
  little.predict({Array(f32, {20, 64})});
  EXPECT_EQ(shared.bytes_held(), large.arena_bytes());
  EXPECT_GE(large.arena_bytes(), 2 * inputs[0].byte_size());
  shared.release_unused();
  EXPECT_EQ(shared.bytes_held(), 0);

  std::vector<std::jthread> threads;
  for (int count = 1; count <= 4; ++count) {
    threads.emplace_back([&, count] {
      Session session(model, {.thread_num = count, .allocator = shared});
      for (int run = 0; run < 20; ++run) EXPECT_EQ(values_of(session.predict(inputs)[0]), expected);
    });
  }
}

TEST(Session, GivesTheSameBitsWhetherOrNotItGoesBlockByBlock) {
  const Model model =
      compile(graph_of([](G& g) -> Values {
                const Value y = g.call("Conv", {g.input("x", {16, 5, 66, 50}), weight(g, {16, 5, 3, 3})});
                const Value sums =
                    g.call("UnsortedSegmentSum", {g.input("rows", {400, 130}), g.input("ids", {400}, i32)},
                           {{"num_segments", 15}});
                return {g.call("InstanceNorm", {g.call("Tanh", {y})}), g.call("Tanh", {sums})};
              }),
              checked());
  EXPECT_EQ(std::ranges::count_if(explain(model).kernels,
                                  [](const Explanation::Launch& kernel) {
                                    return kernel.schedule.ends_with("block by block");
                                  }),
            2);
  const std::vector<Array> expected = Session(model, {.thread_num = 1}).predict(inputs_for(model));
  for (const int threads : {2, 3, 24}) {
    const std::vector<Array> got = Session(model, {.thread_num = threads}).predict(inputs_for(model));
    for (size_t i = 0; i < got.size(); ++i) EXPECT_EQ(values_of(got[i]), values_of(expected[i])) << threads;
  }
}

TEST(Session, AllocatesNothingInASteadyRun) {
  const TemporaryFolder folder;
  perceptron(200).save(folder.path() / "net.osm");
  EXPECT_EQ(run_shell(folder, "steady_run net.osm").out, "some, then 0\n");
}

int allowed_cores() {
  cpu_set_t mask;
  sched_getaffinity(0, sizeof(mask), &mask);
  return CPU_COUNT(&mask);
}

TEST(Cores, AreBoundRoundRunsAndRestored) {
  const int all = allowed_cores();
  Session session(small(2), {.cpu_bind_mode = CpuBindMode::big_cores_first});
  for (const SessionTensor& input : session.inputs()) input.array();
  EXPECT_TRUE(session.run([](const StepInfo&) { return allowed_cores() == 1; }));
  EXPECT_EQ(allowed_cores(), all);
  {
    Session other(small(2));
    session.bind_threads(true);
    other.bind_threads(true);
    session.bind_threads(false);
    EXPECT_EQ(allowed_cores(), 1);
  }
  EXPECT_EQ(allowed_cores(), all);
}

TEST(Cores, GoByFrequency) {
  const std::vector<detail::Core> cores = {{0, 18}, {1, 18}, {2, 24}, {3, 24}, {4, 30}, {5, 28}};
  EXPECT_THAT(cores_in_order(cores, CpuBindMode::big_cores_first), ElementsAre(4, 5, 2, 3, 0, 1));
  EXPECT_THAT(cores_in_order(cores, CpuBindMode::middle_cores_first), ElementsAre(2, 3, 0, 1, 4, 5));
  EXPECT_THAT(detail::cores_in_order({{0, 1}, {1, 2}}, CpuBindMode::middle_cores_first), ElementsAre(1, 0));
}

std::optional<int64_t> quota_with(const std::map<std::string, std::string>& files) {
  const TemporaryFolder root;
  for (const auto& [name, contents] : files) {
    const std::filesystem::path path = root.path() / name;
    detail::write_files(path.parent_path(), {{path.filename(), contents}});
  }
  return detail::cpu_quota(root.path());
}

TEST(Cores, KeepToTheTightestQuota) {
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/cpu.max", "max 100000\n"}}),
            std::nullopt);
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "0::/pod/worker\n"},
                        {"sys/fs/cgroup/pod/cpu.max", "250000 100000\n"},
                        {"sys/fs/cgroup/pod/worker/cpu.max", "800000 100000\n"}}),
            3);
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/unmounted\n"},
                        {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "200000\n"},
                        {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"}}),
            2);
}

TEST(Arena, SharesMemoryOnlyAcrossLifetimesAndWastesLittle) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    std::mt19937_64 random(seed);
    std::vector<detail::Lifetime> blocks(100);
    for (int step = 0; step < 100; ++step) {
      blocks[step] = {64 * static_cast<int64_t>(1 + (random() % 500)), step,
                      step + static_cast<int>(random() % (step % 7 == 0 ? 30 : 4))};
    }
    const detail::ArenaLayout layout = detail::lay_out(blocks);
    EXPECT_LE(layout.bytes, layout.most_live_bytes * 6 / 5) << seed;
    for (size_t i = 0; i < blocks.size(); ++i) {
      for (size_t j = 0; j < i; ++j) {
        const int64_t gap = layout.offsets[i].value_or(0) - layout.offsets[j].value_or(0);
        ASSERT_TRUE(blocks[j].last_step < blocks[i].first_step || gap >= blocks[j].bytes ||
                    -gap >= blocks[i].bytes)
            << seed;
      }
    }
  }
}

TEST(Model, ComesBackFromAFileOrABuffer) {
  const TemporaryFolder folder;
  small(Dim("n")).save(folder.path() / "net.osm");
  Session loaded(Model::load(folder.path() / "net.osm"));
  expect_usable(loaded);
  EXPECT_EQ(loaded.outputs_of_node("sum")[0].name(), "total");

  const std::string whole = folder.read("net.osm");
  const auto imported = [](const std::string& bytes) {
    return Model::import(std::as_bytes(std::span(bytes)));
  };
  Session from_memory(imported(std::string(whole)));
  expect_usable(from_memory);
  EXPECT_THAT(explain(imported(whole)).kernels.at(0).nodes, ElementsAre("mul", "same", "sum", "add"));

  const auto changed = [&](size_t position) {
    return std::string(whole).replace(position, 1, 1, static_cast<char>(whole[position] ^ 0x7e));
  };
  EXPECT_THAT(error_from([&] { imported("an ONNX file"); }), HasSubstr("some other kind of file"));
  EXPECT_THAT(error_from([&] { imported(whole + '\0'); }), HasSubstr("bytes after its end"));
  EXPECT_THAT(error_from([&] { imported(changed(8)); }),
              HasSubstr("got model format version 127, expected 1"));
  for (size_t place = 32; place < whole.size(); place += place + 100 < whole.size() ? 97 : 1) {
    EXPECT_THAT(error_from([&] { imported(changed(place)); }), HasSubstr("damaged")) << place;
  }
  for (size_t size = 0; size < whole.size(); size += size + 100 < whole.size() ? 97 : 1) {
    EXPECT_THAT(error_from([&] { imported(whole.substr(0, size)); }), HasSubstr("cut short")) << size;
  }
  EXPECT_ERROR_HERE(Model::load(folder.path() / "none.osm"), "cannot read");
}

TEST(Session, ReusesTheMemoryOfResultsThatWereDropped) {
  const Graph graph = graph_of([](G& g) -> Values { return {g.call("Neg", {g.input("x", {Dim("n")})})}; });
  std::optional<Session> session(compile(graph, checked()));
  const auto negated = [&](int64_t length, int value) {
    const Array x(f32, {length});
    x.set(length - 1, value);
    return session->predict({x})[0];
  };
  constexpr int64_t length = 1 << 20;
  const Array kept = negated(length, 1);
  const void* const dropped = negated(length, 2).bytes();
  const Array shorter = negated(length - 5000, 3);
  EXPECT_EQ(shorter.bytes(), dropped);
  session.reset();
  EXPECT_EQ(kept.get(length - 1), -1);
  EXPECT_EQ(shorter.get(shorter.size() - 1), -3);
}

TEST(Model, RefusesAMalformedExplanation) {
  const auto state = std::make_shared<detail::ModelState>();
  for (const char* text : {"", "[]", R"({"graph_fusion": {"fold": {}}})"}) {
    state->explanation = text;
    EXPECT_THAT(error_from([&] { explain(Model(state)); }), HasSubstr("explanation as it was saved"));
  }
}

TEST(Model, HoldsSeveralTargets) {
  const Graph graph = graph_of([](G& g) -> Values { return {g.call("Neg", {g.input("x", {1})})}; });
  const Target foreign = host_target() == Target::aarch64 ? Target::x86_64_v3 : Target::aarch64;
  EXPECT_EQ(Session(compile(graph, checked({.targets = {foreign, Target::host}})))
                .predict({Array::of(f32, {1}, {2})})[0]
                .get(0),
            -2);
  const Model unrunnable = compile(graph, checked({.targets = {foreign}}));
  EXPECT_ERROR_HERE(Session(unrunnable, {}), "expected some that this CPU");
}

}  // namespace
}  // namespace opsmith::testing
