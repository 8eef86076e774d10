#pragma once

// A string is an i64: its position in a table of the model's strings, which a caller extends with its own. So
// any operator that only moves elements or compares them for equality works on strings as it is.

#include "opsmith/importer/translate/translator.h"

namespace opsmith::detail {

/// Runs `translate` on the node's inputs as plain tensors, and marks the results that are strings. Throws if
/// the node would need their letters.
Items with_strings_as_numbers(NodeInHand& node, const std::function<Items()>& translate);

}  // namespace opsmith::detail
