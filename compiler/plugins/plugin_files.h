#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

namespace opsmith::detail {

struct OperatorTable;

/// The installation, or the build tree, that this library belongs to.
std::filesystem::path own_prefix();

/// Gives `load` the shared library for a `.cpp` file, from the cache unless the file or a header of its has
/// changed. The library may be gone afterwards.
void with_compiled_plugin(const std::filesystem::path& source, const std::filesystem::path& cache_folder,
                          const std::function<void(const std::filesystem::path& library)>& load);

/// Runs a `.py` file, unless neither it nor a neighbour that it imports has changed since it last ran.
/// Returns whether it did. The Python package sets it.
std::function<bool(const std::filesystem::path&)>& python_loader();

/// `load_operators` for files that are used together, and so may not share a name. Returns all the operators
/// that there then are.
std::shared_ptr<const OperatorTable> load_operator_files(
    const std::vector<std::filesystem::path>& files, const std::optional<std::filesystem::path>& cache_dir);

}  // namespace opsmith::detail
