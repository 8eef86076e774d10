#pragma once

#include "memory.h"

namespace cuda_emulator {

struct Grid {
  uint32_t blocks;
  uint32_t threads;
  uint32_t shared_bytes;
};

/// Runs a kernel to its end. A `Fault` names the instruction and the thread.
void launch(const Program& program, const Grid& grid, const std::vector<Word>& parameters,
            GlobalMemory& memory);

}  // namespace cuda_emulator
