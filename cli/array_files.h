#pragma once

#include "opsmith/compiler/inference_session.h"

namespace opsmith::cli {

/// Each of `given` is `NAME=FILE`, or a file alone: an `.npz` of inputs by name, or the model's next input.
Feeds read_inputs(const std::vector<std::string>& given, const std::vector<ValueInfo>& inputs);

/// An `.npz` with at least one array.
Feeds read_named_arrays(const std::filesystem::path& path);

}  // namespace opsmith::cli
