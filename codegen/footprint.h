#pragma once

namespace opsmith::detail {

/// Gives back the memory that compiling has left resident: the heap that it has freed, and the pages of
/// LLVM's code, which are read from their file again if another compile needs them.
void release_compiler_memory();

}  // namespace opsmith::detail
