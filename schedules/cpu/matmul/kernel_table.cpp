#include "opsmith/schedules/cpu/matmul/kernel_table.h"

#include "opsmith/schedules/analysis/quantised.h"
#include "opsmith/schedules/cpu/matmul/integer_kernels.h"
#include "opsmith/schedules/cpu/matmul/tile_writer.h"

namespace opsmith::detail {
namespace {

// A loop of three iterations is mostly overhead, so the last axes of K are unrolled whole up to these sizes.
constexpr int64_t most_unrolled_taps = 9;  // A 3 x 3 window.
// Of a word of narrow weights, whose shifts have to be constants.
constexpr int64_t most_unrolled_fields = 16;
constexpr int64_t fewest_k_per_iteration = 4;

Expr with_plain_product(const Expr& sum, const Expr& a, const Expr& b) { return product_added(b, a, sum); }

std::optional<MicroKernel> pairwise_kernel(const Matmul& matmul, const Machine& /*machine*/) {
  if (!matmul.is_pairwise) return std::nullopt;
  const auto emit = [matmul](const TileWriter& tile) {
    return tile.cleared(tile.sums()) + tile.for_each_k([&](const Substitution& at_k) {
      return tile.outer_product(tile.sums(), at_k, [&](const Expr& total, const Expr& a, const Expr& b) {
        Rewriter rewrite(at_k);
        rewrite.replace(matmul.a, a);
        rewrite.replace(matmul.b, b);
        const Expr term = rewrite(matmul.product);
        return matmul.combine == Op::add && term->op == Op::multiply
                   ? product_added(term->operands[0], term->operands[1], total)
                   : make(matmul.combine, {total, term});
      });
    });
  };
  return MicroKernel{matmul.a,
                     matmul.b,
                     unroll_k(matmul.k, 1, 1),
                     emit,
                     /*spare_registers=*/4,
                     /*widens_b_once=*/is_float(matmul.b.dtype())};
}

Body emit_products(const TileWriter& tile) {
  return tile.cleared(tile.sums()) + tile.for_each_k([&](const Substitution& at_k) {
    return tile.outer_product(tile.sums(), at_k, with_plain_product);
  });
}

/// A scale that does not change along the inner axes of K is applied to their sum, and not to each weight.
Body emit_scaled_products(const TileWriter& tile) {
  const MatmulBlocking& blocking = tile.blocking();
  const Scaled b = without_scales(blocking.matmul.b, blocking.k.inner);
  if (blocking.packed_b || b.scales.empty() || blocking.k.inner.size() == blocking.k.unrolled_axes.size()) {
    return emit_products(tile);
  }
  const Expr scale = Scaled{b.rest, {b.scales.begin() + 1, b.scales.end()}}.applied_to(b.scales[0]);
  const Tensor unscaled = tile.new_registers("unscaled", blocking.dtype);
  const auto products = [&](const Substitution& at_k) {
    return tile.update(unscaled, [&](const Dim& lane) -> TileWriter::Update {
      return [a = tile.column_of_a(at_k), b = tile.in_vectors(b.rest, at_k, lane)](
                 auto row, auto v, const Expr& sum) { return with_plain_product(sum, a[row], b[v]); };
    });
  };
  const auto then_scaled = [&](const Substitution& at_k, const Body& loops) {
    return tile.cleared(unscaled) + loops +
           tile.update(tile.sums(), [&](const Dim& lane) -> TileWriter::Update {
             return
                 [&, lane, scales = tile.in_vectors(scale, at_k, lane)](auto row, auto v, const Expr& sum) {
                   return product_added(tile.at(unscaled, row, v, lane), scales[v], sum);
                 };
           });
  };
  return tile.cleared(tile.sums()) + tile.for_each_k(products, then_scaled);
}

std::optional<MicroKernel> narrow_weight_kernel(const Matmul& matmul, const Machine& /*machine*/) {
  if (!matmul.b_is_packed || matmul.b->op == Op::read) return std::nullopt;
  return MicroKernel{.a = matmul.a,
                     .b = matmul.b,
                     .k = unroll_k(matmul.k, most_unrolled_fields, fewest_k_per_iteration),
                     .emit = emit_scaled_products,
                     .widens_b_once = is_float(matmul.b.dtype())};
}

using Entry = std::optional<MicroKernel> (*)(const Matmul& matmul, const Machine& machine);

// The first that suits a matmul is taken, and otherwise the plain one.
// clang-format off
constexpr Entry micro_kernels[] = {
//                          A x B                   B in memory                    on x86
    pairwise_kernel,     // any two, by any term    elements                       its combiner
    block_kernel,        // i8 x int4, in blocks    eight codes to a word          vpmaddubsw, then vfmadd
    guarded_byte_kernel, // u8 x i8, before VNNI    four to a word, and `risks`    vpmaddubsw where it is safe
    byte_kernel,         // u8 x i8                 four to a word                 vpdpbusd
    word_kernel,         // i16 x i16, or bytes     two or four to a word          vpmaddwd
    narrow_weight_kernel // f32 x a formula         fields: see narrow_weights.h   vfmadd
};
// clang-format on

}  // namespace

MicroKernel choose_micro_kernel(const Matmul& matmul, const Machine& machine) {
  for (const Entry entry : micro_kernels) {
    if (std::optional<MicroKernel> kernel = entry(matmul, machine)) return *std::move(kernel);
  }
  return {matmul.a, matmul.b, unroll_k(matmul.k, most_unrolled_taps, fewest_k_per_iteration), emit_products};
}

}  // namespace opsmith::detail
