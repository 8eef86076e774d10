// Which folder may include which.

#include <algorithm>
#include <map>
#include <regex>
#include <set>

#include "opsmith/base/files.h"
#include "support/process.h"

namespace opsmith::testing {
namespace {

namespace fs = std::filesystem;

fs::path repository() { return SOURCE_DIR; }

/// Each source under `top`, with each header under it that it includes. Both are relative to `top`. Installed
/// headers are left out: they are the folder's interface, and include only each other.
std::vector<std::pair<fs::path, fs::path>> internal_includes(const std::string& top) {
  const std::string public_headers = detail::read_file(repository() / "cmake/install.cmake");
  const std::regex include("#include \"opsmith/(" + top + "/(.*))\"");
  std::vector<std::pair<fs::path, fs::path>> includes;
  for (const fs::path& file : fs::recursive_directory_iterator(repository() / top)) {
    const std::string text = fs::is_directory(file) ? "" : detail::read_file(file);
    for (auto match = std::sregex_iterator(text.begin(), text.end(), include);
         match != std::sregex_iterator(); ++match) {
      if (public_headers.find(match->str(1)) != std::string::npos) continue;
      includes.emplace_back(file.lexically_relative(repository() / top), match->str(2));
    }
  }
  return includes;
}

// The linker would merge the two, and only an unoptimised build might show it.
TEST(Layers, GiveNoTwoTypesOneName) {
  const std::regex line(R"(\n(?:namespace ([\w:]+) \{|(?:struct|class) (\w+) [:{]))");
  std::map<std::string, fs::path> homes;
  for (const char* folder :
       {"base", "runtime", "dsl", "ops", "schedules", "codegen", "graph", "importer", "compiler"}) {
    for (const fs::path& file : fs::recursive_directory_iterator(repository() / folder)) {
      const std::string text = file.extension() == ".h" ? detail::read_file(file) : "";
      std::string scope;
      for (auto match = std::sregex_iterator(text.begin(), text.end(), line); match != std::sregex_iterator();
           ++match) {
        if ((*match)[1].matched && scope.empty()) scope = (*match)[1];
        if (!(*match)[2].matched) continue;
        const auto [home, is_new] = homes.emplace(scope + "::" + (*match)[2].str(), file);
        EXPECT_TRUE(is_new) << home->first << " is in " << home->second << " and " << file;
      }
    }
  }
  EXPECT_GT(homes.size(), 100);
}

TEST(Layers, DependOneWay) {
  const std::map<std::string, std::set<std::string>> may_use = {
      {"base", {}},
      {"runtime", {"base"}},
      {"dsl", {"base"}},
      {"ops", {"base", "dsl"}},
      {"schedules", {"base", "dsl"}},
      {"codegen", {"base", "dsl", "schedules", "runtime"}},
      {"graph", {"base", "dsl"}},
      {"importer", {"base", "dsl", "ops", "graph"}},
      {"compiler", {"base", "dsl", "ops", "schedules", "runtime", "codegen", "graph", "importer"}},
      {"cli", {"base", "dsl", "schedules", "runtime", "codegen", "importer", "compiler"}},
      {"python", {"base", "dsl", "runtime", "codegen", "graph", "compiler", "cli"}}};
  const std::string public_headers = detail::read_file(repository() / "cmake/install.cmake");
  const std::regex include(R"re(#include [<"](opsmith/((\w+)/[\w./]+)|Halide\.h|opsmith/opsmith\.h))re");
  int includes = 0;
  for (const auto& [folder, allowed] : may_use) {
    for (const fs::path& file : fs::recursive_directory_iterator(repository() / folder)) {
      if (fs::is_directory(file)) continue;
      const std::string text = detail::read_file(file);
      for (auto match = std::sregex_iterator(text.begin(), text.end(), include);
           match != std::sregex_iterator(); ++match, ++includes) {
        const std::string used = (*match)[1] == "Halide.h" ? "codegen" : (*match)[3].str();
        EXPECT_TRUE(used == folder || (allowed.contains(used) && (*match)[3].matched))
            << file << " has " << match->str();
        // Built-in operators have no privileges: they see what a user's do.
        EXPECT_TRUE(folder != "ops" || used == "ops" || public_headers.find((*match)[2]) != std::string::npos)
            << file << " has " << match->str();
      }
    }
  }
  EXPECT_GT(includes, 100);
}

TEST(Layers, HaveSubFoldersThatDependOneWay) {
  // Each may use those on earlier lines, and the folder's own files may use them all.
  using Levels = std::vector<std::set<std::string>>;
  const std::map<std::string, Levels> orders = {
      {"runtime", {{"threads", "gpu"}, {"plan"}, {"exec"}, {"loader"}, {"state"}, {""}}},
      {"dsl", {{"ir"}, {"shapes"}, {"calls", "gradients"}, {""}}},
      {"schedules",
       {{"ir"},
        {"analysis"},
        {"rewrites", "fusion", "cpu/vector"},
        {"tiles", "cpu/matmul"},
        {"cpu", "gpu"},
        {""}}},
      {"codegen", {{"math"}, {"halide"}, {"cache"}, {""}}},
      {"importer", {{"file"}, {"translate"}, {"edit"}, {""}}},
      {"compiler",
       {{"lower", "plugins"}, {"kernels"}, {"report"}, {"phases"}, {"session"}, {"verify", "tune"}, {""}}}};
  for (const auto& [top, levels] : orders) {
    const auto level_of = [&](const fs::path& file) {
      const auto level =
          std::ranges::find_if(levels, [&](const auto& names) { return names.contains(file.parent_path()); });
      EXPECT_NE(level, levels.end()) << top / file << " is in a folder that has no place in the order";
      return level;
    };
    const auto includes = internal_includes(top);
    EXPECT_GT(includes.size(), 10) << top;
    for (const auto& [file, header] : includes) {
      EXPECT_TRUE(level_of(header) < level_of(file) || header.parent_path() == file.parent_path())
          << top / file << " includes " << header;
    }
  }
}

TEST(Layers, HaveNoCycleAmongTheModulesOfTheCompiler) {
  for (const char* top : {"schedules", "codegen", "compiler"}) {
    std::set<std::pair<std::string, std::string>> uses;
    for (auto [file, header] : internal_includes(top)) {
      if (file.replace_extension() != header.replace_extension()) uses.emplace(file, header);
    }
    // What is left, once every module that uses no other has been taken away, is in a cycle or uses one.
    for (size_t removed = 1; removed > 0;) {
      std::set<std::string> users;
      for (const auto& [user, used] : uses) users.insert(user);
      removed = std::erase_if(uses, [&](const auto& use) { return !users.contains(use.second); });
    }
    EXPECT_THAT(uses, ::testing::IsEmpty()) << top;
  }
}

}  // namespace
}  // namespace opsmith::testing
