// The loop nests of each case are held to tests/snapshots/expected. `make snapshots` rewrites those files,
// and `git diff` then shows what a change to the compiler did. Long steps are cut short there, and the whole
// text of the last run is in build/snapshots.

#include <regex>
#include <set>
#include <sstream>

#include "opsmith/base/files.h"
#include "opsmith/base/text.h"
#include "opsmith/dsl/ir/stage.h"
#include "snapshots/cases.h"

namespace opsmith::testing {
namespace {

/// Terms are sorted by the text of their indices, which has a serial number in it. So the order is the same
/// in every run only while those numbers have the same length.
void skip_to_round_serial_number() {
  const auto is_round = [](const std::string& index) { return index.size() >= 8 && index[2] == '1'; };
  while (!is_round(to_string(detail::new_index("i", 1)))) {
  }
}

/// A run of assignments keeps its first few lines, and a hash of the others.
std::string abridged(const std::string& text) {
  constexpr size_t lines_kept = 4;
  std::string result;
  std::vector<std::string> run;
  for (const std::string& line : detail::lines_of(text + "\n\n")) {
    if (line.starts_with("    ") && !line.ends_with(':')) {
      run.push_back(line);
      continue;
    }
    if (run.size() > lines_kept + 1) {
      const std::span rest = std::span(run).subspan(lines_kept);
      run[lines_kept] =
          detail::formatted("{}... {} more, {:.8}", run[0].substr(0, run[0].find_first_not_of(' ')),
                            rest.size(), detail::content_hash(detail::joined(rest)));
      run.resize(lines_kept + 1);
    }
    run.push_back(line);
    result += detail::joined(std::exchange(run, {}), "\n") + "\n";
  }
  return result.substr(0, result.find_last_not_of('\n') + 1) + "\n";
}

void expect_snapshot(const std::string& name, const std::vector<Target>& targets,
                     const std::function<std::string(Target)>& print) {
  for (const Target target : targets) {
    skip_to_round_serial_number();
    const std::string whole = print(target);
    const std::string file = detail::formatted("{}.{}.txt", name, target);
    const std::filesystem::path folder = SOURCE_DIR "/tests/snapshots/expected";
    detail::write_files(BUILD_DIR "/snapshots", {{file, whole}});
    if (std::getenv("OPSMITH_TEST_UPDATE") != nullptr) detail::write_files(folder, {{file, abridged(whole)}});
    EXPECT_EQ(detail::read_file(folder / file), abridged(whole)) << "If that is meant, run `make snapshots`.";
  }
}

/// AVX2 with 16 registers, and AVX-512 with 32 and VNNI.
std::vector<Target> snapshot_targets() { return {Target::x86_64_v3, Target::zen4}; }

std::string loops_of_formula(const FormulaCase& formula, Target target) {
  const std::vector<Tensor> results = formula.results();
  BuildConfig config = formula.config;
  config.tensor_list = detail::stages_of(results);
  std::erase_if(config.tensor_list, [](const Tensor& stage) { return !stage->is_placeholder(); });
  config.tensor_list.insert(config.tensor_list.end(), results.begin(), results.end());
  config.target = target;
  config.print_ir = true;
  config.need_build = false;
  ::testing::internal::CaptureStdout();
  try {
    build(auto_schedule(results), config);
  } catch (...) {
    ::testing::internal::GetCapturedStdout();  // Or the report would be captured too.
    throw;
  }
  const std::string text = ::testing::internal::GetCapturedStdout();
  const size_t on_gpu = text.find("launch 0 on the GPU");
  return text.substr(on_gpu != std::string::npos ? on_gpu : text.find("== schedule"));
}

std::string loops_of_model(const ModelCase& model, Target target) {
  const Graph graph = graph_of(model.body);
  std::string text;
  for (int kernel = 0;; ++kernel) {
    try {
      text += explain_kernel(graph, detail::formatted("k{}", kernel), KernelView::loops,
                             checked({.targets = {target}})) +
              "\n";
    } catch (const Error& error) {
      if (kernel == 0) throw;
      EXPECT_THAT(error.what(), ::testing::HasSubstr("got the kernel"));
      return std::regex_replace(text, std::regex("# node .*\n"), "");  // Those name lines of the cases.
    }
  }
}

TEST(Snapshots, OfFormulas) {
  for (const FormulaCase& formula : formula_cases()) {
    SCOPED_TRACE(formula.name);
    std::vector<Target> targets = snapshot_targets();
    if (formula.config.device != Device::cpu) targets.resize(1);  // A GPU's loops do not depend on the CPU.
    expect_snapshot(formula.name, targets, [&](Target target) { return loops_of_formula(formula, target); });
  }
}

TEST(Snapshots, OfModels) {
  for (const ModelCase& model : model_cases()) {
    SCOPED_TRACE(model.name);
    expect_snapshot(model.name, snapshot_targets(),
                    [&](Target target) { return loops_of_model(model, target); });
  }
}

// Users' tuning records are filed under these, so `make snapshots` leaves them alone. One may change only if
// its kernel is gone, or its knobs mean something else.
TEST(TuningRecords, StillNameTheirKernels) {
  const TemporaryFolder cache;
  const auto explained = [&](const ModelCase& model) {
    return explain(
        compile(graph_of(model.body), checked({.targets = {Target::x86_64_v3}, .cache_dir = cache.path()})));
  };
  std::string structures;
  for (const ModelCase& model : model_cases()) {
    const Explanation first = explained(model);
    EXPECT_EQ(explained(model).compiled, 0)
        << "the keys of " << model.name << " differ from one compile to the next";
    for (const Explanation::Launch& kernel : first.kernels) {
      structures += detail::formatted("{} {} {}\n", kernel.structure, model.name, kernel.name);
    }
  }
  detail::write_files(BUILD_DIR "/snapshots", {{"structures.txt", structures}});
  // These are no longer kernels by themselves, or are stencils now, with other knobs.
  const std::set<std::string> gone = {"inverted_residual k0_Conv_Relu_Conv", "winograd k1_Conv_Relu",
                                      "depthwise_of_16_channels k0_Conv", "depthwise_of_16_channels k1_Conv",
                                      "attention_of_any_length k0_MatMul_Softmax_MatMul"};
  std::istringstream released(detail::read_file(SOURCE_DIR "/tests/formats/structures_version_1.txt"));
  for (std::string structure, model, kernel; released >> structure >> model >> kernel;) {
    EXPECT_NE(structures.find(detail::formatted("{} {} ", structure, model)) != std::string::npos,
              gone.contains(detail::formatted("{} {}", model, kernel)))
        << model << " " << kernel;
  }
}

}  // namespace
}  // namespace opsmith::testing
