#pragma once

#include <filesystem>
#include <functional>

namespace opsmith::detail {

/// The installation, or the build tree, that this library belongs to.
std::filesystem::path own_prefix();

/// The shared library for a `.cpp` file, from the cache unless the file or a header of its has changed.
std::filesystem::path compiled_plugin(const std::filesystem::path& source);

/// Runs a `.py` file. The Python package sets it.
std::function<void(const std::filesystem::path&)>& python_loader();

}  // namespace opsmith::detail
