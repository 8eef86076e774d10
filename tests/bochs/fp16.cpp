// An EVEX instruction, in which the bits of register numbers are inverted, but for ModRM's:
//
//   0x62  [R X B R' 0 map]  [W vvvv 1 pp]  [z LL b V' mask]  opcode  [mod reg rm]  SIB?  displacement?
//
// R' and R extend reg. X and B extend rm. V' extends vvvv, which is a further source.

#include "fp16.h"

#include <initializer_list>

namespace bochs {
namespace {

constexpr int fp16_map = 5;
constexpr int both_registers = 0xC0;  // As ModRM's mod.

uint8_t code[32];
uint8_t* end;

void emit(std::initializer_list<int> bytes) {
  for (const int byte : bytes) *end++ = static_cast<uint8_t>(byte);
}

/// From ModRM on, or 0 if its address counts from the instruction's own.
int operand_bytes(const uint8_t* operands) {
  const int mod = operands[0] >> 6;
  const bool has_sib = mod != 3 && (operands[0] & 7) == 4;
  const bool has_no_base = mod == 0 && (operands[has_sib ? 1 : 0] & 7) == 5;
  if (has_no_base && !has_sib) return 0;
  return (has_sib ? 2 : 1) + (mod == 1 ? 1 : mod == 2 || has_no_base ? 4 : 0);
}

}  // namespace

const uint8_t* substitute_for(const uint8_t* instruction) {
  const int extensions = instruction[1] & 0xF0;
  const int opcode = instruction[4];
  const uint8_t* const operands = instruction + 5;
  const int length = operand_bytes(operands);
  if (instruction[0] != 0x62 || (instruction[1] & 7) != fp16_map || (instruction[2] & 3) != 1 ||
      length == 0) {
    return nullptr;
  }
  const int reg = operands[0] >> 3 & 7;
  const int reg_as_rm = (extensions & 0x80) >> 2 | (extensions & 0x10) << 2;
  const auto emit_operands = [&] {
    for (int i = 0; i < length; ++i) emit({operands[i]});
  };

  end = code;
  if (opcode == 0x7E) {
    emit({0x62, extensions | 3, instruction[2], instruction[3], 0x15});
    emit_operands();
    emit({0});
  } else if (opcode == 0x6E) {
    const int source = (extensions & 0x80) >> 1 | (7 - reg) << 3 | 5;
    const int high_source = (extensions & 0x10) >> 1;
    emit({0x62, (extensions & 0x90) | reg_as_rm | 1, source, high_source, 0xEF,
          both_registers | reg << 3 | reg});
    emit({0x62, extensions | 1, source, high_source, 0xC4});
    emit_operands();
    emit({0});
  } else if (opcode == 0x1D && operands[0] >= both_registers) {
    const int rm_as_reg = (extensions & 0x20) << 2 | (extensions & 0x40) >> 2;
    emit({0x62, rm_as_reg | reg_as_rm | 3, instruction[2], instruction[3], opcode});
    emit({both_registers | (operands[0] & 7) << 3 | reg, 4});
  } else {
    return nullptr;
  }
  emit({0xFF, 0x25, 0, 0, 0, 0});  // A jump to the address that follows.
  for (int i = 0; i < 8; ++i) {
    emit({static_cast<uint8_t>(reinterpret_cast<uintptr_t>(operands + length) >> (8 * i))});
  }
  return code;
}

}  // namespace bochs
