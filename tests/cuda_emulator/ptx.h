#pragma once

// A kernel, decoded once. Every operand is a *slot* of a thread's register file, constants too:
//
//   add.s32 %r2, %r1, 4;              compute  slot 7 = add<int32_t>(slot 5, slot 6)   where slot 6 starts as 4
//   @%p1 ld.global.f32 %f1, [%rd3+8]; load     slot 9 = 4 bytes at slot 8 + 8          if slot 4

#include <array>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace cuda_emulator {

/// A register. A narrower value is its low bytes.
using Word = uint64_t;
using Operation = Word (*)(const Word* operands);

/// What the hardware would refuse, or would do differently from one run to the next.
struct Fault : std::runtime_error {
  using runtime_error::runtime_error;
};

enum class Space : uint8_t { generic, global, shared, local, parameter };

/// As on sm_90, which keeps the first kilobyte for itself.
inline constexpr Word first_shared_address = 0x400;
/// A generic address has its space above these bits, or 0 there for global memory.
inline constexpr int window_bits = 56;

struct Instruction {
  enum class Kind : uint8_t { compute, load, store, branch, barrier, exit, trap };

  Kind kind = Kind::compute;
  bool runs_if = true;
  uint32_t guard = 0;
  uint32_t result = 0;                    // Or the base of an address, or where a branch goes.
  std::array<uint32_t, 4> operands = {};  // Or the elements that are loaded or stored.
  Operation operation = nullptr;          // For a load, it widens an element.

  Space space = Space::generic;
  uint8_t element_bytes = 0;
  uint8_t elements = 0;
  bool is_read_only = false;  // `ld.global.nc`, whose cache does not see this launch's stores.
  int64_t offset = 0;

  uint32_t line = 0;
};

struct Program {
  enum : uint8_t { always, thread_index, block_index, thread_count, block_count };  // The first slots.

  std::string name;
  size_t parameter_count = 0;  // Each is a word.
  size_t local_bytes = 0;
  std::vector<Word> slots;  // As a thread starts.
  std::vector<Instruction> code;
  std::vector<std::string> lines;
};

/// Takes a module of one kernel, as LLVM writes it. Anything that it does not know is a `Fault`.
Program parse_ptx(std::string_view text);

}  // namespace cuda_emulator
