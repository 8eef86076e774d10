// LLVM regroups integer sums that are unrolled together, and then runs out of registers. So these are
// unrolled only as far as their instructions need.

#include "opsmith/schedules/cpu/matmul/integer_kernels.h"

#include "opsmith/schedules/analysis/contractions.h"
#include "opsmith/schedules/analysis/saturation.h"
#include "opsmith/schedules/analysis/scaled_blocks.h"
#include "opsmith/schedules/cpu/matmul/tile_writer.h"

namespace opsmith::detail {
namespace {

constexpr int byte_spares = 4;  // For the row of zeros, or for products on their way to a sum.
constexpr int32_t one_in_each_half = 0x00010001;

bool b_is_second(const Matmul& matmul) { return node_of(matmul.b) == node_of(matmul.product->operands[1]); }
bool is_of_bytes(const Matmul& matmul) { return matmul.product->op == Op::dot_bytes && b_is_second(matmul); }

Expr with_bytes(const Expr& sum, const Expr& a, const Expr& b) {
  return make(Op::add_dot_bytes, {a, b, sum});
}
Expr with_widened_bytes(const Expr& sum, const Expr& a, const Expr& b) {
  return make(Op::dot_bytes, {a, b}) + sum;
}

MicroKernel kernel_of_words(const Matmul& matmul, int spare_registers, const TileWriter::Product& product) {
  const auto emit = [product](const TileWriter& tile) {
    return tile.cleared(tile.sums()) + tile.for_each_k([&](const Substitution& at_k) {
      return tile.outer_product(tile.sums(), at_k, product);
    });
  };
  return {matmul.a,        matmul.b, unroll_k(matmul.k, 1, 1),  emit,
          spare_registers, false,    /*uses_dot_products=*/true};
}

/// A signed instruction takes each activation less 128. A further row of zeros measures what that loses.
Body emit_signed_bytes(const TileWriter& tile) {
  const Expr top_bits = constant(static_cast<int32_t>(0x80808080), i32);
  const Tensor lost = tile.new_registers("zeros", i32, /*rows=*/1);
  const auto products = [&](const Substitution& at_k) {
    return tile.outer_product(tile.sums(), at_k, [&](const Expr& sum, const Expr& a, const Expr& b) {
      return with_bytes(sum, a ^ top_bits, b);
    }) + tile.outer_product(lost, at_k, [&](const Expr& sum, const Expr&, const Expr& b) {
      return with_bytes(sum, top_bits, b);
    });
  };
  return tile.cleared(tile.sums()) + tile.cleared(lost) + tile.for_each_k(products) +
         tile.update(tile.sums(), [&](const Dim& lane) -> TileWriter::Update {
           return [&, lane](auto, auto v, const Expr& sum) { return sum - tile.at(lost, 0, v, lane); };
         });
}

/// Adds a run of K, in 16 bits if none of them could saturate.
Body guarded_run(const TileWriter& tile, const RiskLoads& loads, const AtK& at_k) {
  const auto run_of = [&](const TileWriter::Product& product, int64_t unroll) {
    return unrolled_loop(
        "k", loads.run, unroll, [](const Dim&) { return Body(); },
        [&](const Dim& k) { return tile.outer_product(tile.sums(), at_k(k), product); });
  };
  const Dim lane = new_index("lane", 4 * loads.run);
  return {IfAnyLane{
      lane,
      may_saturate(tile.in_rows(loads.activations, at_k(0)), tile.in_vectors(loads.risks, at_k(0), 0), lane),
      run_of(with_widened_bytes, 1), run_of(with_bytes, 2)}};
}

/// Whether the weights' offset is the same in every column, as it is without zero points.
bool has_one_offset(const ScaledBlocks& blocks) {
  return blocks.weights.offset && indices_in(*blocks.weights.offset).empty();
}

/// A row's scale, and what the weights' offset is multiplied by, or else the product of the two.
MicroKernel::RowValues row_values_of(const ScaledBlocks& blocks) {
  const Expr total = new_total(i16);
  std::vector<Expr> values = {blocks.activations.scale()};
  if (const std::optional<Expr>& offset = blocks.weights.offset) {
    values.push_back(has_one_offset(blocks) ? cast(total, f32) * cast(*offset, f32) : cast(total, f32));
  }
  return {values, total, cast(blocks.activations.whole, i16), blocks.term};
}

Body scale_block(const TileWriter& tile, const ScaledBlocks& blocks, const Tensor& integers,
                 bool are_in_halves, const Substitution& at_k) {
  const std::optional<Expr>& offset = blocks.weights.offset;
  return tile.update(tile.sums(), [&](const Dim& lane) -> TileWriter::Update {
    return [&, lane, scales = tile.in_vectors(blocks.weights.scale(), at_k, lane),
            offsets = tile.in_vectors(cast(offset.value_or(0), f32), at_k, lane)](auto row, auto v,
                                                                                  const Expr& sum) {
      const Expr own = tile.at(integers, row, v, lane);
      Expr total = cast(are_in_halves ? make(Op::dot, {own, constant(one_in_each_half, i32)}) : own, f32);
      if (offset) {
        const Expr terms = tile.row_value(1, row, at_k);
        total = total + (has_one_offset(blocks) ? terms : offsets[v] * terms);
      }
      return product_added(total, scales[v] * tile.row_value(0, row, at_k), sum);
    };
  });
}

}  // namespace

std::optional<MicroKernel> block_kernel(const Matmul& matmul, const Machine& machine) {
  const std::optional<ScaledBlocks> blocks = matmul.b_is_packed && matmul.product->op == Op::multiply
                                                 ? as_scaled_blocks(matmul.b, matmul.a, matmul.k)
                                                 : std::nullopt;
  if (!blocks) return std::nullopt;
  const Dim word = new_index("k", extent_of(blocks->term) / 4);
  const auto side_by_side = [&](const Expr& value) {
    const auto byte = [&](int i) { return Rewriter({{blocks->term}, {(4 * word) + i}})(value) << (8 * i); };
    return byte(0) | byte(1) | byte(2) | byte(3);
  };
  const auto emit = [blocks = *blocks, words = extent_of(word).evaluate(),
                     way = machine.byte_products](const TileWriter& tile) {
    const Tensor integers = tile.new_registers("unscaled", i32);
    const bool are_in_halves = way == ByteProducts::in_16_bits;
    // The weights are small enough to pass as signed or as unsigned.
    const auto product = [&](const Expr& sum, const Expr& a, const Expr& b) {
      if (are_in_halves) return make(Op::add_byte_pairs, {b, a, sum});
      return way == ByteProducts::none ? with_widened_bytes(sum, b, a) : with_bytes(sum, b, a);
    };
    return tile.cleared(tile.sums()) + tile.for_each_iteration([&](const AtK& at_k) {
      const auto one_word = [&](const Dim& i) { return tile.outer_product(integers, at_k(i), product); };
      // Codes that are taken out of their words here need constant shifts.
      const int64_t unroll = tile.blocking().packed_b ? 1 : words - 1;
      return tile.cleared(integers) + one_word(0) +
             unrolled_loop(
                 "k", words - 1, unroll, [](const Dim&) { return Body(); },
                 [&](const Dim& i) { return one_word(i + 1); }) +
             scale_block(tile, blocks, integers, are_in_halves, at_k(0));
    });
  };
  // LLVM makes one load of the first, and one shift and one mask of the second.
  MicroKernel kernel{.a = side_by_side(cast(cast(blocks->activations.whole, u8), i32)),
                     .b = side_by_side(blocks->weights.whole),
                     .k = unroll_k({blocks->block, word}, 1, extent_of(word).evaluate()),
                     .emit = emit,
                     .spare_registers = 2,
                     .widens_b_once = true,
                     .uses_dot_products = true,
                     .row_values = row_values_of(*blocks)};
  kernel.beside_b = blocks->weights.scale();
  kernel.k.inner = {word};
  kernel.k.outer = {blocks->block};
  return kernel;
}

std::optional<MicroKernel> guarded_byte_kernel(const Matmul& matmul, const Machine& machine) {
  const bool may_saturate = machine.byte_products == ByteProducts::in_16_bits;
  const std::optional<RiskLoads> loads =
      is_of_bytes(matmul) && may_saturate && matmul.b_is_packed ? risk_loads(matmul) : std::nullopt;
  if (!loads) return std::nullopt;
  const auto emit = [loads = *loads](const TileWriter& tile) {
    return tile.cleared(tile.sums()) +
           tile.for_each_iteration([&](const AtK& at_k) { return guarded_run(tile, loads, at_k); });
  };
  return MicroKernel{matmul.a,    matmul.b, unroll_k(matmul.k, 1, loads->run), emit,
                     byte_spares, false,    /*uses_dot_products=*/true};
}

std::optional<MicroKernel> byte_kernel(const Matmul& matmul, const Machine& machine) {
  if (!is_of_bytes(matmul)) return std::nullopt;
  if (machine.byte_products == ByteProducts::unsigned_by_signed) {
    return kernel_of_words(matmul, 0, with_bytes);
  }
  if (machine.byte_products != ByteProducts::signed_by_signed) return std::nullopt;
  MicroKernel kernel = kernel_of_words(matmul, byte_spares, with_bytes);
  kernel.emit = emit_signed_bytes;
  return kernel;
}

std::optional<MicroKernel> word_kernel(const Matmul& matmul, const Machine& /*machine*/) {
  if (!is_dot_product(matmul.product)) return std::nullopt;
  const Op op = matmul.product->op;
  return kernel_of_words(matmul, op == Op::dot ? 0 : byte_spares,
                         [op, in_order = b_is_second(matmul)](const Expr& sum, const Expr& a, const Expr& b) {
                           return make(op, in_order ? std::vector{a, b} : std::vector{b, a}) + sum;
                         });
}

}  // namespace opsmith::detail
