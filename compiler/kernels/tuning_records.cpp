#include "opsmith/compiler/kernels/tuning_records.h"

#include <fstream>

#include "opsmith/base/files.h"
#include "opsmith/base/text.h"
#include "opsmith/codegen/cache/cache.h"
#include "opsmith/runtime/plan/plan_json.h"

namespace opsmith::detail {
namespace {

constexpr int tuning_format_version = 1;

/// The lines of the system's description that tell one kind of CPU from another.
std::string cpu_name() {
  std::ifstream file("/proc/cpuinfo");
  std::vector<std::string> parts;
  for (std::string line; std::getline(file, line) && !line.empty();) {
    const bool is_wanted =
        line.starts_with("model") || line.starts_with("CPU implementer") || line.starts_with("CPU part");
    if (const size_t colon = line.find(": "); is_wanted && colon != std::string::npos) {
      parts.push_back(line.substr(colon + 2));
    }
  }
  return joined(parts);
}

}  // namespace

std::filesystem::path tuning_file(const std::filesystem::path& cache_folder) {
  static const std::string name = content_hash(cpu_name()).substr(0, 16) + ".json";
  return cache_folder / KernelCache::tuning / name;
}

Tuning read_tuning(const std::filesystem::path& cache_folder) {
  const std::filesystem::path path = tuning_file(cache_folder);
  if (std::error_code ignored; cache_folder.empty() || !std::filesystem::exists(path, ignored)) return {};
  try {
    const Json json = parse_json(read_file(path));
    if (json.at("version") != tuning_format_version) {
      fail("{}: got tuning format version {}, expected {}; a newer opsmith may read it", path.string(),
           dump(json.at("version")), tuning_format_version);
    }
    return json.at("kernels").get<Tuning>();
  } catch (const Json::exception& error) {
    fail("{}: expected tuning records, but: {}; deleting the file starts afresh", path.string(),
         error.what());
  }
}

Tuning load_tuning(const std::filesystem::path& cache_folder) {
  try {
    return read_tuning(cache_folder);
  } catch (const Error& error) {
    warn_once(error.what());
    return {};
  }
}

void store_tuning(const std::filesystem::path& cache_folder, const Tuning& found) {
  Tuning all = read_tuning(cache_folder);
  for (const auto& [structure, values] : found) all[structure] = values;
  std::erase_if(all, [](const auto& record) { return record.second.empty(); });
  const Json json = {{"version", tuning_format_version}, {"cpu", cpu_name()}, {"kernels", all}};
  const std::filesystem::path path = tuning_file(cache_folder);
  write_files(path.parent_path(), {{path.filename(), dump(json, 2) + "\n"}});
  std::error_code ignored;
  std::filesystem::permissions(path.parent_path(), std::filesystem::perms::owner_all, ignored);
}

std::string to_string(const Tuning& tuning) { return dump(Json(tuning)); }

}  // namespace opsmith::detail
