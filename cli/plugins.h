#pragma once

#include <filesystem>

namespace opsmith::cli {

/// Registers the operators in a shared library, or in a C++ source file, which is compiled once and cached.
void load_operators(const std::filesystem::path& file);

}  // namespace opsmith::cli
