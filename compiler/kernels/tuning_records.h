#pragma once

// What `opsmith tune` has found on this kind of CPU. docs/reference/schedules.md has the format.

#include <filesystem>
#include <map>
#include <string>

namespace opsmith::detail {

using KnobValues = std::map<std::string, int64_t>;
/// By `KernelKey::structure`.
using Tuning = std::map<std::string, KnobValues>;

std::filesystem::path tuning_file(const std::filesystem::path& cache_folder);

/// Throws if the file is there but cannot be understood.
Tuning read_tuning(const std::filesystem::path& cache_folder);
/// The same with a warning instead, since a model runs well without.
Tuning load_tuning(const std::filesystem::path& cache_folder);
/// Replaces the records of those kernels, and keeps the others. Empty values remove a record.
void store_tuning(const std::filesystem::path& cache_folder, const Tuning& found);

std::string to_string(const Tuning& tuning);

}  // namespace opsmith::detail
