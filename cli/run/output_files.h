#pragma once

#include "opsmith/runtime/session.h"

namespace opsmith::cli {

/// Writes `<name>.npy` for each, and returns the paths. Every name gives a different file inside the folder.
std::vector<std::filesystem::path> write_outputs(const std::filesystem::path& folder,
                                                 const std::vector<NamedArray>& outputs);

}  // namespace opsmith::cli
