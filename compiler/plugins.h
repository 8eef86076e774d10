#pragma once

#include <filesystem>

#include "opsmith/base/error.h"

namespace opsmith {

/// Registers a user's operators: from a shared library, or from a `.cpp` file that is compiled once and
/// cached. In a Python process it also takes a `.py` file. If it refuses the file, it registers none of them.
///
/// They are those of the file as it is now. They replace all that it registered before, and any of the same
/// names from other files. Sessions that are open keep the operators that they had.
void load_operators(const std::filesystem::path& file);

}  // namespace opsmith
