#pragma once

// The part of linking that differs between processors.

#include <cstddef>
#include <cstdint>

namespace opsmith::detail {

/// The ELF machine number of this processor.
extern const uint16_t host_elf_machine;

/// A symbol's far address, and a jump through it: its entries in a linker's GOT and PLT.
struct Stub {
  uint64_t address;
  uint32_t jump[2];
};

Stub make_stub(uint64_t address);

/// Patches `place` to refer to the symbol that `stub` stands for. There are `room` bytes from `place` on.
void relocate(uint32_t type, std::byte* place, size_t room, const Stub& stub, int64_t addend);

}  // namespace opsmith::detail
