#pragma once

// What a session makes of the types that a model declares.

#include "opsmith/compiler/inference_session.h"

namespace opsmith::detail {

/// Those of a model that is compiled already.
std::vector<ValueInfo> infos_of(const std::vector<Parameter>& parameters);
/// "f32[batch, 3, ?]"
std::string described(const ValueInfo& info);
void check_type(const ValueInfo& input, const Array& array);

/// Exporters often give one name to sizes that need not be equal, and other runtimes ignore names.
bool contradicts_names(const std::vector<ValueInfo>& inputs, const Feeds& feeds);
/// With the names apart that only have to agree once a branch is taken: see branch_inputs.h.
std::vector<ValueInfo> with_names_by_branch(std::vector<ValueInfo> inputs, const OnnxModel& model);
/// The other inputs follow the named sizes that this fixes.
void replace_shapes(std::vector<ValueInfo>& inputs, const std::map<std::string, Shape>& shapes);
/// With a new symbol for each size that is not fixed.
Shape open_shape(const ValueInfo& input, const Array& array);

}  // namespace opsmith::detail
