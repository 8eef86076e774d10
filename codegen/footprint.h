#pragma once

#include <cstddef>

namespace opsmith::detail {

/// Gives back the memory that compiling has left resident: the heap that it has freed, and the pages of
/// LLVM's code, which are read from their file again if another compile needs them.
void release_compiler_memory();

/// Before fewer weights than this are paged in, that would only slow the next compile.
inline constexpr size_t large_weight_bytes = size_t{16} << 20;

}  // namespace opsmith::detail
