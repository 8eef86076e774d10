#pragma once

// Sapphire Rapids has AVX512-FP16, and Bochs does not. LLVM uses three of its instructions, and older ones do
// the same:
//
//   vmovw r/m16, xmm      ->   vpextrw r/m16, xmm, 0
//   vmovw xmm, r/m16      ->   vpxord xmm, xmm, xmm;  vpinsrw xmm, xmm, r/m16, 0
//   vcvtps2phx to, from   ->   vcvtps2ph to, from, 4

#include <cstdint>

namespace bochs {

/// Code that does what the instruction does, and then jumps to the next. Null for any other instruction.
const uint8_t* substitute_for(const uint8_t* instruction);

}  // namespace bochs
