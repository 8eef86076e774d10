// The repository as a newcomer meets it: its README, its docs, its examples and its installation.

#include <algorithm>
#include <regex>

#include "opsmith/base/files.h"
#include "opsmith/base/text.h"
#include "support/process.h"

namespace opsmith::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;
using ::testing::Not;

fs::path source_dir() { return SOURCE_DIR; }

struct Snippet {
  std::string language;
  std::string text;
};

std::vector<Snippet> snippets_in(const fs::path& page) {
  std::vector<Snippet> snippets;
  std::istringstream lines(detail::read_file(page));
  bool is_inside = false;
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("```")) {
      is_inside = !is_inside;
      if (is_inside) snippets.push_back({line.substr(3), ""});
    } else if (is_inside) {
      snippets.back().text += line + "\n";
    }
  }
  return snippets;
}

/// Source whose first line is a comment that names a file is saved as that file. Shell is run, and a `text`
/// block is what the shell before it prints. Of the `make` commands, which are running us, it checks the
/// targets. Python that names no file is TBE's, and only there to compare.
void follow_page(const fs::path& page) {
  const TemporaryFolder folder;
  fs::create_directory_symlink(source_dir() / "examples", folder.path() / "examples");
  std::string printed;
  int commands = 0;
  for (const auto& [language, text] : snippets_in(page)) {
    SCOPED_TRACE(text);
    std::smatch name;
    if (language == "sh") {
      const Outcome outcome = run_shell(folder, "make() { command make -C '" SOURCE_DIR
                                                "' --dry-run \"$@\"; }\n"
                                                "python() { PYTHONPATH='" BUILD_DIR "/python' '" BUILD_DIR
                                                "/venv/bin/python' -B \"$@\"; }\n" +
                                                    text);
      ASSERT_EQ(outcome.status, 0) << outcome.err;
      printed = outcome.out;
      ++commands;
    } else if (language == "text") {
      EXPECT_THAT(printed, HasSubstr(text));
    } else if (language == "mermaid") {
      continue;
    } else if (language != "python" || std::regex_search(text, std::regex(R"(^# \w+\.py\n)"))) {
      ASSERT_TRUE(std::regex_search(text, name, std::regex(R"(^(?://|#) (\w+\.\w+))")))
          << "a snippet that no test would run";
      folder.write(name[1], text);
    }
  }
  EXPECT_GT(commands, 0);
}

TEST(Readme, EverySnippetRuns) { follow_page(source_dir() / "README.md"); }
TEST(Readme, TheTutorialRuns) { follow_page(source_dir() / "docs/guide/tutorial.md"); }
TEST(Readme, ThePortingPageRuns) { follow_page(source_dir() / "docs/guide/porting.md"); }
TEST(Readme, ThePagesOnGraphsRun) {
  for (const char* page : {"docs/guide/graphs.md", "docs/guide/sessions.md", "docs/reference/ir-files.md"}) {
    follow_page(source_dir() / page);
  }
}

TEST(Readme, ThePagesOnDeployingRun) {
  for (const char* page :
       {"docs/guide/deploying.md", "docs/reference/c-api.md", "docs/guide/python-dsl.md"}) {
    follow_page(source_dir() / page);
  }
}

TEST(Readme, ThePageOnRecurrencesRuns) { follow_page(source_dir() / "docs/guide/recurrences.md"); }
TEST(Readme, ThePageOnPyTorchRuns) { follow_page(source_dir() / "docs/guide/pytorch.md"); }
TEST(Readme, ThePageOnGradientsRuns) { follow_page(source_dir() / "docs/guide/gradients.md"); }
TEST(Readme, ThePageOnTrainingRuns) { follow_page(source_dir() / "docs/guide/training.md"); }
TEST(Readme, ThePageOnReplacingRuns) { follow_page(source_dir() / "docs/guide/replacing.md"); }
TEST(Readme, ThePageOnDebuggingRuns) { follow_page(source_dir() / "docs/guide/debugging.md"); }
TEST(Readme, ThePageOnProfilingRuns) { follow_page(source_dir() / "docs/guide/profiling.md"); }
TEST(Readme, ThePageOnDecodingRuns) { follow_page(source_dir() / "docs/guide/decoding.md"); }
TEST(Readme, ThePageOnGpusRuns) { follow_page(source_dir() / "docs/guide/gpu.md"); }
TEST(Readme, ThePageOnOnnxRuns) { follow_page(source_dir() / "docs/guide/onnx.md"); }

TEST(Readme, EveryLinkLeadsSomewhere) {
  std::vector<fs::path> pages = {source_dir() / "README.md", source_dir() / "CHANGELOG.md"};
  for (const fs::path& file : fs::recursive_directory_iterator(source_dir() / "docs")) {
    if (file.extension() == ".md") pages.push_back(file);
  }
  const auto has_heading = [](const fs::path& page, const std::string& anchor) {
    return std::ranges::any_of(detail::lines_of(detail::read_file(page)), [&](std::string line) {
      if (!line.starts_with('#')) return false;
      std::ranges::transform(line, line.begin(),
                             [](unsigned char c) { return c == ' ' ? '-' : std::tolower(c); });
      return std::regex_replace(line, std::regex("^#+-|[^a-z0-9_-]"), "") == anchor;
    });
  };
  const std::regex link(R"(\]\(([\w./-]*\.\w+)?(?:#([\w-]+))?\))");
  int links = 0;
  for (const fs::path& page : pages) {
    const std::string text = detail::read_file(page);
    for (auto match = std::sregex_iterator(text.begin(), text.end(), link); match != std::sregex_iterator();
         ++match, ++links) {
      const fs::path target = (*match)[1].matched ? page.parent_path() / match->str(1) : page;
      EXPECT_TRUE(fs::exists(target) && (!(*match)[2].matched || has_heading(target, match->str(2))))
          << page << " has " << match->str();
    }
  }
  EXPECT_GT(links, 100);
}

TEST(Readme, TheWorkedExampleRuns) { follow_page(source_dir() / "docs/internals/architecture.md"); }

TEST(Readme, TheReferenceNamesEveryCallAndOperator) {
  const std::string pages = detail::read_file(source_dir() / "docs/reference/dsl.md") +
                            detail::read_file(source_dir() / "docs/reference/formats.md");
  const auto names = [](const std::string& text, const std::string& name) {
    return std::regex_search(text, std::regex("[` ]" + name + "[`( ]"));
  };
  const std::regex declaration(R"(\n(?:Tensor|std::vector<Tensor>) (\w+)\([^;]*Location caller = \{\}\);)");
  const std::string public_headers = detail::read_file(source_dir() / "cmake/install.cmake");
  int calls = 0;
  for (const fs::path& file : fs::directory_iterator(source_dir() / "dsl")) {
    if (fs::is_directory(file) ||
        public_headers.find("dsl/" + file.filename().string()) == std::string::npos) {
      continue;
    }
    const std::string text = detail::read_file(file);
    for (auto match = std::sregex_iterator(text.begin(), text.end(), declaration);
         match != std::sregex_iterator(); ++match, ++calls) {
      EXPECT_TRUE(names(pages, (*match)[1])) << (*match)[1];
    }
  }
  EXPECT_GT(calls, 100);
  const std::string library = detail::read_file(source_dir() / "docs/reference/operators.md");
  const std::string extensions = detail::read_file(source_dir() / "docs/reference/quantisation.md");
  const std::string guide = detail::read_file(source_dir() / "docs/guide/onnx.md");
  std::istringstream listed(run_shell(TemporaryFolder(), "opsmith ops").out);
  for (std::string line; std::getline(listed, line);) {
    if (line.starts_with("ai.onnx::")) continue;  // Their table is generated.
    const std::string name = line.substr(0, line.find('('));
    const std::string& page = name.starts_with("onnxruntime::") ? extensions
                              : name.starts_with("onnx.ml::")   ? guide
                                                                : library;
    EXPECT_TRUE(names(page, name.substr(name.rfind(':') + 1))) << line;
  }
}

TEST(Examples, TheDemoChecksItsKernel) {
  const TemporaryFolder folder;
  const Outcome outcome = run_shell(folder, "'" BUILD_DIR "/bin/demo'");
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, HasSubstr("match the interpreter"));
  EXPECT_TRUE(fs::exists(folder.path() / "kernel_meta/leaky_clip.o"));
}

TEST(Examples, TheNetworkFusesItsCustomOperator) {
  const TemporaryFolder folder;
  EXPECT_THAT(run_shell(folder, "fused_network").out,
              HasSubstr("contraction): hidden/product, hidden/biased, hidden/snake, hidden/tanh\n"));
  EXPECT_THAT(run_shell(folder, "fused_network --no-fusion").out,
              ::testing::AllOf(HasSubstr("Kernels: 7"), HasSubstr("within 1e-5")));
}

TEST(Examples, TheCProgramLinksItsKernel) {
  EXPECT_EQ(run_shell(TemporaryFolder(), "link_kernel").out, "-1 -0.5 0 1\n2 3 3 3\n");
}

TEST(Installation, WorksWhereverItIsMoved) {
  const TemporaryFolder folder;
  folder.write("CMakeLists.txt", R"(
    cmake_minimum_required(VERSION 3.25)
    project(user C CXX)
    find_package(opsmith REQUIRED)
    add_library(plugin MODULE leaky_clip.cpp)
    target_link_libraries(plugin opsmith::opsmith)
    add_executable(program link_kernel.c leaky_clip.o)
    target_link_libraries(program opsmith::runtime))");
  const Outcome outcome = run_shell(
      folder, "cmake --install '" BUILD_DIR "' --prefix first >/dev/null\ncp '" SOURCE_DIR R"('/examples/l* .
    mv first prefix
    prefix/bin/opsmith build LeakyClip --ops leaky_clip.cpp --input 'x=f32[n,4]' --input 'limit=f32[4]' --attr alpha=0.5 \
      --kernel-name leaky_clip -o .
    cmake -B user -DCMAKE_PREFIX_PATH="$PWD/prefix" >/dev/null
    cmake --build user >/dev/null
    prefix/bin/opsmith ops LeakyClip --ops user/libplugin.so
    user/program
    ldd prefix/bin/opsmith user/program
    ldd user/program >runtime_links
    nm -DC prefix/lib/libopsmith_runtime.so >>runtime_links
    grep -rhoE '#include <[^>]*\.[^>]*>' prefix/include | grep -vE 'stddef|stdint' >foreign_includes || true)");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, HasSubstr("with a definition function.\n-1 -0.5 0 1\n"));
  EXPECT_THAT(outcome.out, Not(HasSubstr(BUILD_DIR)));
  EXPECT_THAT(
      folder.read("runtime_links"),
      ::testing::AllOf(HasSubstr("opsmith_run_v1"), Not(HasSubstr("Halide")), Not(HasSubstr("llvm"))));
  EXPECT_EQ(folder.read("foreign_includes"), "");
}

}  // namespace
}  // namespace opsmith::testing
