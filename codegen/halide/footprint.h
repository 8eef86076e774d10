#pragma once

#include "opsmith/base/array.h"

namespace opsmith::detail {

/// If the weights are large, gives back the memory that compiling has left resident: the heap that it has
/// freed, and the pages of LLVM's code, which are read from their file again if another compile needs them.
/// For a small model that would only slow the next compile.
void make_room_for(const std::vector<Array>& weights);

}  // namespace opsmith::detail
