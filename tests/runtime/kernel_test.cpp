#include <elf.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <thread>

#include "opsmith/runtime/loader/loader.h"
#include "opsmith/runtime/plan/arena.h"
#include "opsmith/runtime/plan/plan_json.h"
#include "opsmith/runtime/threads/thread_pool.h"
#include "support/kernels.h"
#include "support/process.h"

namespace opsmith::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class Kernels : public ::testing::Test {
 protected:
  Kernel build_for(Target target) const {
    return build(auto_schedule(sum),
                 {.name = "sum", .tensor_list = {a, b, sum}, .target = target, .output_dir = folder.path()});
  }

  TemporaryFolder folder;
  Tensor a = placeholder({{-1, 2}, f32, Format::ND, {{0, 100000}, {}}}, "a");
  Tensor b = placeholder({-1, 2}, f32, "b");
  Tensor sum = vadd(a, b);
  Kernel kernel = build_for(Target::host);
  Array pair = Array::of(f32, {1, 2}, {1, 2});
  Array out = Array::of(f32, {1, 2}, {7, 7});
};

TEST_F(Kernels, LoadBackByAnyOfTheirNames) {
  for (const char* name : {"sum", "sum.json", "sum.o"}) {
    EXPECT_THAT(values_of(Kernel::load(folder.path() / name).run({pair, pair})[0]), ElementsAre(2, 4));
  }
}

TEST_F(Kernels, RefuseWrongBuffersAndWriteNothing) {
  kernel({pair, pair, Array(f32, {1, 2})});
  const float fixed[2] = {};
  EXPECT_ERROR_HERE(kernel({pair, out}), "kernel `sum`: got 2 arrays, expected 3 (a, b, output)");
  EXPECT_ERROR_HERE(kernel({pair, Array(i32, {1, 2}), out}), "`b`: got i32[1, 2], expected f32[b_0, 2]");
  EXPECT_ERROR_HERE(kernel({Array(f32, {2}), pair, out}), "`a`: got f32[2], expected f32[a_0, 2]");
  EXPECT_ERROR_HERE(kernel({pair, pair, Array(f32, {3, 2})}), "expected f32[a_0, 2] with a_0 = 1");
  EXPECT_ERROR_HERE(kernel({pair, Array(f32, {4, 2}), out}), "axis 0: got b_0 = 4, expected a_0 = 1");
  EXPECT_ERROR_HERE(kernel({pair, Array(f32, {4, 2}), out}), to_string(sum.location()) + ": vadd");
  EXPECT_ERROR_HERE(kernel({pair, out, out}), "overlaps `b`");
  EXPECT_ERROR_HERE(kernel({pair, pair, Array::view(fixed, {1, 2})}), "const memory");
  EXPECT_ERROR_HERE(kernel({pair, pair, out}, {{"k", 1}}), "the size `k`");
  const Array tall(f32, {100001, 2});
  EXPECT_ERROR_HERE(kernel.run({tall, tall}), "got a_0 = 100001, expected at most 100000");
  EXPECT_THAT(values_of(out), Each(7));
}

TEST_F(Kernels, NeedNoAlignment) {
  const Array data = make_data(f32, {1001, 2}, Data::moderate);
  std::vector<char> memory((2 * data.byte_size()) + 8);
  const Array in = Array::view(f32, data.shape(), static_cast<void*>(&memory[1]));
  const Array result = Array::view(f32, data.shape(), static_cast<void*>(&memory[data.byte_size() + 3]));
  std::memcpy(in.bytes(), data.bytes(), data.byte_size());
  kernel({in, in, result});
  EXPECT_EQ(values_of(result), values_of(kernel.run({data, data})[0]));
}

TEST_F(Kernels, TakeSizesThatNoShapeGives) {
  const Tensor scaled = vmuls(b, Dim("k"));
  const Kernel scale = build(auto_schedule(scaled), {.tensor_list = {b, scaled}, .output_dir = ""});
  EXPECT_THAT(values_of(scale.run({pair}, {{"k", 3}})[0]), ElementsAre(3, 6));
  EXPECT_ERROR_HERE(scale.run({pair}), "no argument's shape determines the size `k`");
}

TEST_F(Kernels, RefuseAnotherCpu) {
  const Target other = host_target() == Target::aarch64 ? Target::x86_64_v3 : Target::aarch64;
  const std::string words =
      "got code for " + to_string(other) + ", expected code that this CPU (" + to_string(host_target());
  EXPECT_ERROR_HERE(build_for(other)({pair, pair, out}), words);
  EXPECT_ERROR_HERE(Kernel::load(folder.path() / "sum"), words);
}

TEST_F(Kernels, RefuseDamagedFiles) {
  const std::string json = folder.read("sum.json");
  const auto with = [&](const std::string& from, const std::string& to) {
    return std::string(json).replace(json.find(from), from.size(), to);
  };
  const std::pair<std::string, const char*> damages[] = {
      {json.substr(0, 100), "expected a kernel description"},
      {"[]", "expected a kernel description"},
      {with("\"f32\"", "\"f16\""), "has changed since"},
      {with("\"formatVersion\": 1", "\"formatVersion\": 99"), "format version 99"}};
  for (const auto& damage : damages) {
    folder.write("sum.json", damage.first);
    EXPECT_ERROR_HERE(Kernel::load(folder.path() / "sum"), damage.second);
  }
  folder.write("sum.json", json);
  const std::string object = folder.read("sum.o");
  folder.write("sum.o", object.substr(0, object.size() - 1));
  EXPECT_ERROR_HERE(Kernel::load(folder.path() / "sum"), "has changed since");
  EXPECT_ERROR_HERE(Kernel::load(folder.path() / "absent"), "No such file");
  for (size_t size = 0; size < object.size(); size += 37) {
    EXPECT_THROW(detail::LoadedObject(object.substr(0, size)), Error);
  }
}

TEST_F(Kernels, RefuseAPlanThatPointsOutsideItself) {
  using namespace detail;
  const Plan plan = parse_plan(folder.read("sum.json"));
  const std::pair<PlanStep, const char*> steps[] = {{Jump{9}, "step 9"},
                                                    {Jump{0, -1}, "buffer -1"},
                                                    {BindSizes{3}, "buffer 3"},
                                                    {Launch{}, "no last variant"},
                                                    {Launch{{Variant{.continues = true}}}, "no last variant"},
                                                    {Launch{{Variant{.buffers = {7}}}}, "buffer 7"}};
  for (const auto& [step, words] : steps) {
    Plan wrong = plan;
    wrong.steps.push_back(step);
    EXPECT_THAT(error_from([&] { parse_plan(serialize(wrong)); }), HasSubstr(words));
  }
  folder.write("sum.json", std::string(100000, '[') + std::string(100000, ']'));
  EXPECT_ERROR_HERE(Kernel::load(folder.path() / "sum"), "nested more than 64 deep");
}

TEST(Json, CountsOnlyBracketsOutsideStrings) {
  const auto error_in = [](const std::string& text) { return error_from([&] { detail::parse_json(text); }); };
  const std::string deepest = std::string(64, '[') + std::string(64, ']');
  EXPECT_EQ(error_in(deepest), "no error");
  EXPECT_EQ(error_in(R"(["\")" + deepest + R"("])"), "no error");
  EXPECT_THAT(error_in(R"(["]]\\", )" + deepest + "]"), HasSubstr("nested more than 64 deep"));
}

TEST(Json, HoldsOnlyIntegers) {
  for (const char* text : {R"({"buffer": 1.3e49})", "[[0.5]]", "99999999999999999999"}) {
    EXPECT_THAT(error_from([&] { detail::parse_json(text); }), HasSubstr("expected a whole one"));
  }
}

TEST_F(Kernels, RefuseObjectsThatNeedMoreThanTheLoaderDoes) {
  const auto error_after = [&](void (*change)(Elf64_Ehdr&, Elf64_Shdr&)) {
    std::string object = folder.read("sum.o");
    auto& header = *reinterpret_cast<Elf64_Ehdr*>(object.data());
    auto* code = reinterpret_cast<Elf64_Shdr*>(object.data() + header.e_shoff);
    while ((code->sh_flags & SHF_EXECINSTR) == 0 || code->sh_size == 0) ++code;
    change(header, *code);
    return error_from([&] { const detail::LoadedObject loaded(object); });
  };
  EXPECT_EQ(error_after([](auto&, auto&) {}), "no error");
  EXPECT_THAT(error_after([](auto& header, auto&) { header.e_ident[EI_DATA] = ELFDATA2MSB; }),
              HasSubstr("for this machine"));
  EXPECT_THAT(error_after([](auto&, auto& code) { code.sh_flags |= SHF_WRITE; }), HasSubstr("neither code"));
  EXPECT_THAT(error_after([](auto&, auto& code) { code.sh_type = SHT_INIT_ARRAY; }),
              HasSubstr("neither code"));
  EXPECT_THAT(error_after([](auto&, auto& code) { code.sh_type = SHT_REL; }), HasSubstr("without addends"));
  EXPECT_THAT(error_after([](auto&, auto& code) { code.sh_addralign = 8192; }), HasSubstr("aligned to 8192"));
}

TEST_F(Kernels, AreNeverWritableAndExecutable) {
  std::ifstream maps("/proc/self/maps");
  const std::string mappings(std::istreambuf_iterator<char>(maps), {});
  EXPECT_THAT(mappings, ::testing::AllOf(HasSubstr(" r-xp "), ::testing::Not(HasSubstr(" rwx"))));
}

TEST_F(Kernels, ServeManyCallersAndAForkedChild) {
  const auto doubles_correctly = [&](int64_t rows) {
    const Array data = make_data(f32, {rows, 2}, Data::whole, rows);
    const Array result = kernel.run({data, data})[0];
    return std::equal(data.data<float>(), data.data<float>() + data.size(), result.data<float>(),
                      [](float x, float y) { return 2 * x == y; });
  };
  {
    std::vector<std::jthread> callers(4);
    for (int caller = 0; caller < 4; ++caller) {
      callers[caller] = std::jthread([&, caller] {
        for (int turn = 0; turn < 25; ++turn) {
          EXPECT_TRUE(doubles_correctly(30000 + (caller * 1000) + (turn % 3)));
        }
      });
    }
  }
  const pid_t child = fork();
  if (child == 0) _exit(doubles_correctly(90000) ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(ThreadPool, RunsEachTaskOnceAndSharesTheWork) {
  for (int turn = 0; turn < 3000; ++turn) {
    const int tasks = turn % 23;
    const int threads = 1 + (turn % 5);
    std::vector<int> runs(tasks);
    detail::parallel_for(tasks, threads, [&](int64_t task, int thread) {
      runs[task] += thread < std::min(tasks, threads) ? 1 : 100;
    });
    ASSERT_THAT(runs, Each(1));
  }
  // Neither task can finish unless the other is running, on a worker that has had time to fall asleep.
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  std::atomic<int> started = 0;
  detail::parallel_for(2, 2, [&](int64_t, int) {
    for (++started; started < 2;) std::this_thread::yield();
  });
}

TEST(Arena, ReusesMemoryOnlyAcrossSeparateLifetimes) {
  const detail::ArenaLayout layout = detail::lay_out({{1000, 0, 1}, {100, 1, 2}, {900, 2, 3}, {0, 0, 3}});
  EXPECT_THAT(layout.offsets, ElementsAre(0, 1024, 0, std::nullopt));
  EXPECT_EQ(layout.bytes, 1152);
}

}  // namespace
}  // namespace opsmith::testing
