#include "opsmith/base/target.h"
#include "support/process.h"

namespace opsmith::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

class Command : public ::testing::Test {
 protected:
  Outcome run(const std::string& command) const { return run_shell(folder, command); }
  void write_operators(const std::string& name, const std::string& code) const {
    folder.write(name, "#include <opsmith/opsmith.h>\nusing namespace opsmith;\n" + code);
  }

  TemporaryFolder folder;
};

TEST_F(Command, ListsAndDescribesOperators) {
  EXPECT_THAT(run("opsmith ops").out,
              AllOf(HasSubstr("Add(x, y)\n"), HasSubstr("ReduceSum(x, axes?, keepdims = false)\n")));
  EXPECT_THAT(run("opsmith ops Gelu").out, HasSubstr("attribute, none | tanh, default none"));
  EXPECT_THAT(run("opsmith --version").out, HasSubstr("opsmith "));
}

TEST_F(Command, PassesItsFlagsOn) {
  const Outcome outcome =
      run("opsmith build ReduceSum --input 'x=float16[n, 2*m, -1]' --attr axes=0,-1 --attr keepdims=true "
          "--kernel-name total "
          "--op-precision ReduceSum=high_precision --target aarch64 --bool-storage-as-1bit -o a/b\ntr -d ' "
          "\\n' <a/b/total.json");
  EXPECT_THAT(
      outcome.out,
      AllOf(
          HasSubstr("a/b/total.o\na/b/total.json\na/b/total.h\n"), HasSubstr(R"("shape":[1,"2*m",1])"),
          HasSubstr(
              R"("target":"aarch64","implMode":"high_precision","boolStorageAs1Bit":true,"symbolicSizes":["n","m","x_2"])")));
}

TEST_F(Command, TakesFormatsRangesAndKnobs) {
  const Outcome outcome =
      run("opsmith build Softmax --input 'x=f16[n,4,4,3]:NHWC:NC1HWC0' --range n=1:8 --output-format NCHW "
          "--set 0.tile=2 "
          "--print-ir --kernel-name k -o .\ntr -d ' \\n' <k.json");
  EXPECT_THAT(
      outcome.out,
      AllOf(
          HasSubstr("tile = 2:"),
          HasSubstr(R"("shape":["n",1,4,4,16],"format":"NC1HWC0","oriShape":["n",4,4,3],"oriFormat":"NHWC")"),
          HasSubstr(R"("shape":["n",3,4,4],"format":"NCHW")"),
          HasSubstr(R"("relation":"atMost","expected":8)")))
      << outcome.err;
}

TEST_F(Command, HoldsADefinitionFunctionToItsDescriptors) {
  const std::string build = "opsmith build LeakyClip --ops '" SOURCE_DIR
                            "/examples/leaky_clip.cpp' --kernel-name k -o . --input 'limit=f32[]' ";
  EXPECT_THAT(run(build + "--input 'x=f32[-1]' --range x_0=:8\ncat k.json").out,
              HasSubstr("the range of `x`, axis 0"));
  const Outcome outcome = run(build + "--input 'x=f32[1,3,4,4]:NC1HWC0'");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("NC1HWC0"));
}

TEST_F(Command, ExplainsFaultsAndWritesNothing) {
  const std::string relu = "build Relu --kernel-name k -o out ";
  const std::tuple<std::string, int, const char*> cases[] = {
      {"", 2, "subcommand is required"},
      {"build Relu -o out", 2, "--kernel-name is required"},
      {relu + "--fast", 2, "--fast"},
      {relu, 1, "the required input `x` is missing"},
      {relu + "--input x", 1, "expected something like 'x=f32[n,768]'"},
      {relu + "--input 'x=f33[2]'", 1, "got the dtype `f33`"},
      {relu + "--input 'x=f32[2]:NZ'", 1, "got the format `NZ`"},
      {relu + "--input 'x=f32[2]:NCHW'", 1, "expected 4 axes"},
      {relu + "--input 'x=f32[n]' --range m=1:2", 1, "got the size `m`, expected one of the inputs' [n]"},
      {relu + "--input 'x=f32[n]' --range n=2:1", 1, "expected 0 <= low <= high"},
      {relu + "--input 'x=f32[n]' --set tile=x", 1, "expected an integer"},
      {relu + "--input 'x=f32[n]' --set size=3", 1, "got the knob `size`, expected one of"},
      {relu + "--input 'x=f32[2,]'", 1, "expected a number or a name"},
      {relu + "--input 'x=f32[-4]'", 1, "got -4, expected at least 0"},
      {relu + "--input 'y=f32[2]'", 1, "unknown input `y`"},
      {relu + "--input 'x=f32[2]' --input 'x=f32[2]'", 1, "got 2 tensors, expected one"},
      {relu + "--input 'x=f32[2]' --attr alpha=1", 1, "unknown attribute `alpha`"},
      {relu + "--input 'x=f32[2]' --target sparc", 1, "expected one of host, x86-64-v2"},
      {relu + "--ops absent.so", 1, "absent.so"},
      {"build Add --kernel-name k -o out --input 'x=f32[3,8]' --input 'y=f32[7]'", 1, "[3, 8] and [7]"},
      {"build Relu --kernel-name 9k -o out --input 'x=f32[2]'", 1, "got `9k`"},
      {"build Relu --kernel-name k -o /dev/null/out --input 'x=f32[2]'", 1, "cannot write /dev/null/out"},
      {"ops Rellu", 1, "Relu"}};
  for (const auto& [arguments, status, words] : cases) {
    const Outcome outcome = run("opsmith " + arguments);
    EXPECT_EQ(outcome.status, status) << arguments;
    EXPECT_THAT(outcome.err, HasSubstr(words)) << arguments;
    EXPECT_EQ(outcome.out, "") << arguments;
  }
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

TEST_F(Command, CompilesOperatorsOnceUntilASourceChanges) {
  folder.write("counting-c++",
               "#!/bin/sh\ncase \"$*\" in *-shared*) echo >>compilations;; esac\nexec c++ \"$@\"\n");
  folder.write("my name.h", "#define NAME \"Relu\"\n");
  write_operators("my ops.cpp",
                  "#include \"my name.h\"\nTensor f(const Tensor& z) { return vadd(z, reshape(z, {-1})); }\n"
                  "const auto op = register_op_compute(NAME, f, {\"z\"});\n");
  const std::string opsmith = "CXX='sh counting-c++' opsmith ";
  EXPECT_THAT(run(opsmith + "ops Relu --ops 'my ops.cpp' --ops 'my ops.cpp'").out, HasSubstr("Relu(z)"));
  EXPECT_THAT(run(opsmith + "ops opsmith::Relu --ops 'my ops.cpp'").out, HasSubstr("Relu(x)"));
  const Outcome fault =
      run(opsmith + "build Relu --ops 'my ops.cpp' --input 'z=f32[2,3]' --kernel-name k -o out");
  EXPECT_EQ(fault.status, 1);
  EXPECT_THAT(fault.err, ::testing::StartsWith("my ops.cpp:4: Relu: vadd: argument `b`: got shape [6]"));
  EXPECT_EQ(folder.read("compilations"), "\n");
  folder.write("my name.h", "#define NAME \"Mine\"\n");
  EXPECT_THAT(run(opsmith + "ops --ops 'my ops.cpp'").out, HasSubstr("Mine(z)"));
}

TEST_F(Command, ReportsFaultyPlugins) {
  const std::string function = "Tensor f(const Tensor& x) { return x; }\n";
  const std::pair<std::string, const char*> cases[] = {
      {"nonsense", "does not compile"},
      {function + R"(auto a = register_op_compute("F", f, {"x", "y"});)",
       "ops.cpp:4: register_op_compute: `F`: got 2 names, expected 1"},
      {function + "auto a = register_op_compute(\"F\", f, {\"x\"});\nauto b = register_op_compute(\"F\", f, "
                  "{\"x\"});",
       "ops.cpp:5: got a second registration of `F`, expected only the one at ops.cpp:4"}};
  for (const auto& [code, words] : cases) {
    write_operators("ops.cpp", code);
    const Outcome outcome = run("opsmith ops --ops ops.cpp");
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err, HasSubstr(words));
  }
}

TEST_F(Command, MakesKernelsThatCLinksTogether) {
  folder.write("main.c", R"(
    #include <stdio.h>
    #include "sqrt.h"
    #include "add.h"
    int main(void) {
      float x[4] = {1, 4, 9, 16}, root[4] = {0}, y[4] = {0};
      if (sqrt_run(x, root, 4) != 0) return puts(opsmith_last_error()), 1;
      if (add_run(x, root, y, 4, 1) != 0 || sqrt_run(NULL, NULL, 0) != 0) return 2;
      if (add_run(x, root, y, 4, 3) != 0) puts(opsmith_last_error());
      if (sqrt_run(x, NULL, 4) != 0) puts(opsmith_last_error());
      if (sqrt_run(x, y, -1) != 0) puts(opsmith_last_error());
      printf("%g %g\n", root[3], y[3]);
    })");
  const auto link_for = [&](const std::string& target) {
    return "opsmith build Sqrt --input 'x=f32[n]' --kernel-name sqrt -o . --target " + target +
           " >/dev/null\n" +
           "opsmith build Add --input 'x=f32[n]' --input 'y=f32[m]' --kernel-name add -o . >/dev/null\n"
           "cc -std=c99 -Wall -Wextra -pedantic -Werror -Wl,--fatal-warnings main.c sqrt.o add.o "
           "$(pkg-config --cflags --libs opsmith-runtime)\n";
  };
  const Outcome outcome = run(link_for("host") + "./a.out");
  EXPECT_EQ(outcome.err, "");
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("kernel `add`: Add: broadcast"), HasSubstr("got a null pointer"),
                                 HasSubstr("size `n`: got -1, expected at least 0"), HasSubstr("\n4 17\n")));
  if (host_target() == Target::aarch64) return;
  // On a CPU without AVX, it has to say so before it reaches an instruction that would kill the process.
  const Outcome old_cpu = run(link_for("x86-64-v4") + "qemu-x86_64 -cpu Nehalem ./a.out");
  EXPECT_EQ(old_cpu.status, 1) << old_cpu.err;
  EXPECT_THAT(
      old_cpu.out,
      HasSubstr("kernel `sqrt`: got code for x86-64-v4, expected code that this CPU (x86-64-v2) runs"));
}

}  // namespace
}  // namespace opsmith::testing
