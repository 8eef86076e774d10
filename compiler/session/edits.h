#pragma once

#include "opsmith/compiler/inference_session.h"

namespace opsmith::detail {

/// With the replacements and the outputs that the options ask for.
OnnxModel edited(const OnnxModel& model, const InferenceOptions& options);
/// Throws if the options ask for what a model that is compiled already cannot give.
void refuse_edits(const InferenceOptions& options);

}  // namespace opsmith::detail
