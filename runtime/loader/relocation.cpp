#include "opsmith/runtime/loader/relocation.h"

#include <elf.h>

#include <cstring>

#include "opsmith/base/text.h"

namespace opsmith::detail {
namespace {

uint64_t address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

/// Replaces `width` bits at bit `shift` of the word at `place`.
template <class Word>
void patch(std::byte* place, size_t room, uint64_t value, int shift = 0, int width = 8 * sizeof(Word)) {
  if (room < sizeof(Word)) fail("a relocation lies outside its section");
  Word word = 0;
  std::memcpy(&word, place, sizeof(word));
  const uint64_t mask = (~uint64_t{0} >> (64 - width)) << shift;
  word = static_cast<Word>((word & ~mask) | ((value << shift) & mask));
  std::memcpy(place, &word, sizeof(word));
}

/// `to - from`, which has to fit in a signed field of `bits`.
uint64_t distance(uint64_t from, uint64_t to, int bits) {
  const auto difference = static_cast<int64_t>(to - from);
  const int64_t limit = int64_t{1} << (bits - 1);
  if (difference < -limit || difference >= limit) fail("a relocation's target is out of reach");
  return to - from;
}

}  // namespace

#ifdef __aarch64__

const uint16_t host_elf_machine = EM_AARCH64;

Stub make_stub(uint64_t address) { return {address, {0x58ffffd0, 0xd61f0200}}; }  // ldr x16, .-8; br x16

void relocate(uint32_t type, std::byte* place, size_t room, const Stub& stub, int64_t addend) {
  const uint64_t here = address_of(place);
  const uint64_t target = stub.address + addend;
  const auto page_of = [&](uint64_t address) {
    const uint64_t pages = distance(here >> 12, address >> 12, 21);
    patch<uint32_t>(place, room, pages, 29, 2);
    patch<uint32_t>(place, room, pages >> 2, 5, 19);
  };
  const auto offset_in_page = [&](uint64_t address, int scale) {
    if (address % (1U << scale) != 0) fail("a relocation's target is not aligned");
    patch<uint32_t>(place, room, (address & 0xfff) >> scale, 10, 12);
  };
  const auto got_entry = [&] {
    // Here, unlike on x86-64, the addend would be part of the entry.
    if (addend != 0) fail("a relocation through the GOT has an addend");
    return address_of(&stub.address);
  };
  switch (type) {
    case R_AARCH64_ABS64: return patch<uint64_t>(place, room, target);
    case R_AARCH64_PREL32: return patch<uint32_t>(place, room, distance(here, target, 32));
    case R_AARCH64_CALL26:
    case R_AARCH64_JUMP26:
      // The stub leads only to the symbol itself, and a section's is called at an offset.
      return patch<uint32_t>(place, room,
                             distance(here, addend == 0 ? address_of(stub.jump) : target, 28) >> 2, 0, 26);
    case R_AARCH64_ADR_PREL_PG_HI21: return page_of(target);
    case R_AARCH64_ADR_GOT_PAGE: return page_of(got_entry());
    case R_AARCH64_LD64_GOT_LO12_NC: return offset_in_page(got_entry(), 3);
    case R_AARCH64_ADD_ABS_LO12_NC:
    case R_AARCH64_LDST8_ABS_LO12_NC: return offset_in_page(target, 0);
    case R_AARCH64_LDST16_ABS_LO12_NC: return offset_in_page(target, 1);
    case R_AARCH64_LDST32_ABS_LO12_NC: return offset_in_page(target, 2);
    case R_AARCH64_LDST64_ABS_LO12_NC: return offset_in_page(target, 3);
    case R_AARCH64_LDST128_ABS_LO12_NC: return offset_in_page(target, 4);
    default: fail("the object has a relocation of the unknown type {}", type);
  }
}

#else

const uint16_t host_elf_machine = EM_X86_64;

Stub make_stub(uint64_t address) { return {address, {0xfff225ff, 0xccccffff}}; }  // jmp *-14(%rip)

void relocate(uint32_t type, std::byte* place, size_t room, const Stub& stub, int64_t addend) {
  const auto relative_to = [&](uint64_t address) {
    patch<uint32_t>(place, room, distance(address_of(place), address + addend, 32));
  };
  switch (type) {
    case R_X86_64_64: patch<uint64_t>(place, room, stub.address + addend); break;
    case R_X86_64_PC32: relative_to(stub.address); break;
    // A call's addend of -4 means the symbol itself, which is all that the stub leads to.
    case R_X86_64_PLT32: relative_to(addend == -4 ? address_of(stub.jump) : stub.address); break;
    case R_X86_64_GOTPCREL:
    case R_X86_64_GOTPCRELX:
    case R_X86_64_REX_GOTPCRELX: relative_to(address_of(&stub.address)); break;
    default: fail("the object has a relocation of the unknown type {}", type);
  }
}

#endif

}  // namespace opsmith::detail
