#pragma once

// The micro-kernels that multiply several small integers in each lane. Each gives nothing for a matmul that
// it does not suit.

#include "opsmith/schedules/cpu/matmul/micro_kernel.h"

namespace opsmith::detail {

/// For `ScaledBlocks`. Each block is summed in a tile of integers, which is then scaled into the sums.
std::optional<MicroKernel> block_kernel(const Matmul& matmul, const Machine& machine);
/// See analysis/saturation.h.
std::optional<MicroKernel> guarded_byte_kernel(const Matmul& matmul, const Machine& machine);
/// With an instruction that adds four products of bytes in 32 bits.
std::optional<MicroKernel> byte_kernel(const Matmul& matmul, const Machine& machine);
/// Any other product of words, in pairs of i16.
std::optional<MicroKernel> word_kernel(const Matmul& matmul, const Machine& machine);

}  // namespace opsmith::detail
