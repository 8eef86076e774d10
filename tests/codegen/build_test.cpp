#include <nlohmann/json.hpp>

#include "support/kernels.h"
#include "support/process.h"

namespace opsmith::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::HasSubstr;

class Build : public ::testing::Test {
 protected:
  BuildConfig config(const std::string& name = "scale") const {
    return {.name = name, .tensor_list = {x, row, y}, .output_dir = folder.path()};
  }
  size_t file_count() const { return std::distance(fs::directory_iterator(folder.path()), {}); }

  TemporaryFolder folder;
  Tensor x = placeholder({Dim("n"), Dim("m")}, f32, "x");
  Tensor row = placeholder({Dim("m")}, f32, "int");
  Tensor y = x * row > 0;
};

TEST_F(Build, DescribesTheKernel) {
  build(auto_schedule(y), config());
  EXPECT_EQ(file_count(), 3);
  const auto json = nlohmann::json::parse(folder.read("scale.json"));
  EXPECT_EQ(json["formatVersion"], 1);
  EXPECT_EQ(json["kernelName"], "scale");
  EXPECT_EQ(json["binFileName"].get<std::string>() + json["binFileSuffix"].get<std::string>(), "scale.o");
  EXPECT_EQ(json["target"], to_string(host_target()));
  EXPECT_EQ(json["implMode"], "high_performance");
  EXPECT_EQ(json["boolStorageAs1Bit"], false);
  EXPECT_EQ(json["symbolicSizes"].dump(), R"(["n","m"])");
  EXPECT_EQ(json["parameters"][2].dump(),
            R"({"direction":"output","dtype":"boolean","format":"ND","name":"output","oriFormat":"ND",)"
            R"("oriShape":["n","m"],"shape":["n","m"]})");
  EXPECT_THAT(folder.read("scale.h"), HasSubstr("int scale_run(const float* x_data, const float* int_data, "
                                                "void* output_data, int64_t n_size, int64_t m_size);"));
}

TEST_F(Build, VectorisesForEveryTarget) {
  const std::tuple<Target, const char*> targets[] = {{Target::x86_64_v2, "mulps.*xmm"},
                                                     {Target::x86_64_v3, "vmulps.*ymm"},
                                                     {Target::x86_64_v4, "vmulps.*zmm"}};
  const Tensor rgb = placeholder({Dim("n"), 3}, f32, "rgb");
  const Tensor gain = placeholder({3}, f32, "gain");
  for (const auto& [target, instruction] : targets) {
    for (const Tensor& result : {rgb * gain, reduce_sum(rgb * gain, 1), reduce_sum(rgb * gain, 0),
                                 call_op("Softmax", {rgb * gain})[0]}) {
      build(auto_schedule(result),
            {.name = "k", .tensor_list = {rgb, gain, result}, .target = target, .output_dir = folder.path()});
      EXPECT_EQ(
          run_shell(folder, "x86_64-linux-gnu-objdump -d k.o | grep -q '" + std::string(instruction) + "'")
              .status,
          0)
          << to_string(target);
    }
  }
  build(auto_schedule(y),
        {.name = "k", .tensor_list = {x, row, y}, .target = Target::aarch64, .output_dir = folder.path()});
  EXPECT_THAT(run_shell(folder, "readelf -h k.o").out, HasSubstr("AArch64"));
}

// Objects for the other targets cannot run here, but every kind of instruction has to compile for them.
TEST_F(Build, CompilesEveryOperationForEveryTarget) {
  const Tensor ids = cast_to(x, i8);
  const Tensor odd = compute(x.shape(), [&](const Index& i, const Index& j) {
    return pow(sin(x(j, i)), log1p(row(ids(i, j)))) + x(i, j - 1);
  });
  const std::vector<Tensor> results = {cast_to(odd, bf16), vgcd(ids, ids / ids(0, 0)),
                                       reduce_max(cast_to(x, f16), 0), reduce_any(y, 1)};
  std::vector<Tensor> tensors = {x, row};
  tensors.insert(tensors.end(), results.begin(), results.end());
  for (const Target target : {Target::x86_64_v2, Target::x86_64_v3, Target::x86_64_v4, Target::aarch64}) {
    build(auto_schedule(results), {.name = "k",
                                   .tensor_list = tensors,
                                   .bool_storage_as_1bit = true,
                                   .target = target,
                                   .output_dir = folder.path()});
    const std::string imports =
        "readelf -sW k.o | awk '$7 == \"UND\" {print $8}' | grep -vE '^(mem(cpy|set|move))?$' | sort | xargs";
    EXPECT_EQ(run_shell(folder, imports).out, "opsmith_open_v1 opsmith_run_v1\n") << to_string(target);
  }
}

TEST_F(Build, PrintsWithoutWriting) {
  BuildConfig dry = config();
  dry.print_ir = true;
  dry.need_build = false;
  ::testing::internal::CaptureStdout();
  const Kernel kernel = build(auto_schedule(y), dry);
  EXPECT_THAT(::testing::internal::GetCapturedStdout(),
              AllOf(HasSubstr("x: f32[n, m]"), HasSubstr("rule: map"), HasSubstr("vector lane")));
  EXPECT_EQ(file_count(), 0);
  EXPECT_ERROR_HERE(kernel.run({Array(f32, {1, 1}), Array(f32, {1})}), "need_build = false");
}

TEST_F(Build, RejectsABadName) {
  const Schedule schedule = auto_schedule(y);
  EXPECT_ERROR_HERE(build(schedule, config("2x")), "got `2x`, expected letters, digits and underscores");
  EXPECT_ERROR_HERE(build(schedule, config("../x")), "got `../x`");
  EXPECT_ERROR_HERE(build(schedule, config("")), "got ``");
  EXPECT_ERROR_HERE(build(schedule, config(std::string(201, 'k'))),
                    "got 201 characters, expected at most 200");
  build(schedule, config(std::string(200, 'k')));
  EXPECT_EQ(file_count(), 3);
}

TEST_F(Build, RejectsABadTensorList) {
  const Schedule schedule = auto_schedule(y);
  EXPECT_ERROR_HERE(build(schedule, {.tensor_list = {x, y}}), "lacks the placeholder `int`");
  EXPECT_ERROR_HERE(build(schedule, {.tensor_list = {x, row}}), "lacks the result of operator>");
  EXPECT_ERROR_HERE(build(schedule, {.tensor_list = {x, y, row}}), "expected the placeholders first");
  EXPECT_ERROR_HERE(build(schedule, {.tensor_list = {x, row, x, y}}), "each placeholder once");

  Tensor data = placeholder({4}, f16, "data");
  const std::string made = to_string(data.location());
  data = cast_to(data, f32);
  const Tensor root = vsqrt(data);
  const std::string words = "got the result of cast_to (made at " + to_string(data.location()) +
                            "), expected the placeholder `data` (made at " + made;
  EXPECT_ERROR_HERE(build(auto_schedule(root), {.tensor_list = {data, root}}), words);
  EXPECT_ERROR_HERE(build(auto_schedule(data), {.tensor_list = {data, data}}), words);
}

TEST_F(Build, LeavesEarlierFilesWholeWhenItFails) {
  build(auto_schedule(y), config());
  const std::string object = folder.read("scale.o");
  fs::remove(folder.path() / "scale.json");
  fs::create_directory(folder.path() / "scale.json");
  y = x + row;
  EXPECT_ERROR_HERE(build(auto_schedule(y), config()), "scale.json: Is a directory");
  EXPECT_EQ(folder.read("scale.o"), object);
  EXPECT_EQ(file_count(), 3);

  BuildConfig blocked = config();
  blocked.output_dir = folder.path() / "scale.o" / "below";
  EXPECT_ERROR_HERE(build(auto_schedule(y), blocked), "expected a folder that can be written to");
}

}  // namespace
}  // namespace opsmith::testing
