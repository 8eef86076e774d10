#include "opsmith/cli/run/output_files.h"

#include <algorithm>
#include <set>

#include "opsmith/base/files.h"
#include "opsmith/base/npy.h"
#include "opsmith/base/text.h"

namespace opsmith::cli {

using namespace detail;
namespace fs = std::filesystem;

namespace {

std::string file_name_for(std::string name) {
  std::ranges::replace_if(
      name, [](char c) { return !is_identifier_character(c) && c != '.' && c != '-'; }, '_');
  if (name.empty() || name[0] == '.' || name[0] == '-') name.replace(0, 1, "_");
  return name.substr(0, 200);
}

}  // namespace

std::vector<fs::path> write_outputs(const fs::path& folder, const std::vector<NamedArray>& outputs) {
  std::set<std::string> taken;  // A name that is safe as it is keeps its file.
  for (const NamedArray& output : outputs) taken.insert(output.name);
  std::vector<File> files;
  std::vector<fs::path> paths;
  for (const auto& [name, array] : outputs) {
    std::string stem = file_name_for(name);
    for (int count = 2; stem != name && !taken.insert(stem).second; ++count) {
      stem = formatted("{}_{}", file_name_for(name), count);
    }
    files.push_back({stem + ".npy", to_npy(array)});
    paths.push_back(folder / files.back().name);
  }
  write_files(folder, files);
  return paths;
}

}  // namespace opsmith::cli
