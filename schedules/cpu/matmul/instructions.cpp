#include "opsmith/schedules/cpu/matmul/instructions.h"

namespace opsmith::detail {

int Instructions::free_registers(const Machine& machine) const {
  if (blocks) return machine.vector_registers * 5 / 8;  // Each sum has an integer and a float.
  constexpr int spares = 4;  // For the row of zeros, or for products on their way to a sum.
  const bool needs_spares = op != Op::multiply && op != Op::dot && bytes != ByteProducts::unsigned_by_signed;
  return machine.vector_registers - (needs_spares ? spares : 0);
}

Instructions choose_instructions(const Matmul& matmul, const Machine& machine) {
  if (matmul.is_pairwise) return {matmul.combine, true};
  Instructions chosen{matmul.product->op, node_of(matmul.b) == node_of(matmul.product->operands[1])};
  if (chosen.op == Op::multiply) {
    chosen.blocks = blocks_of_words(matmul);
    if (chosen.blocks) chosen.bytes = machine.byte_products;
  } else if (chosen.op == Op::dot_bytes && chosen.b_is_second) {
    const bool may_saturate = machine.byte_products == ByteProducts::in_16_bits;
    if (may_saturate && matmul.b_is_packed) chosen.risks = risk_loads(matmul);
    if (!may_saturate || chosen.risks) chosen.bytes = machine.byte_products;
  }
  return chosen;
}

}  // namespace opsmith::detail
