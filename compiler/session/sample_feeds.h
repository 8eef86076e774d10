#pragma once

#include "opsmith/compiler/inference_session.h"

namespace opsmith::detail {

/// Makes up the inputs that `feeds` lacks: floats in [-1, 1], and integers that are 0 or 1, so that they are
/// valid as indices and as masks. A size that nothing fixes is 1 on the first axis, and 64 on any other.
Feeds completed(const InferenceSession& session, Feeds feeds);

}  // namespace opsmith::detail
