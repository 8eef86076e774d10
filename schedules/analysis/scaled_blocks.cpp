#include "opsmith/schedules/analysis/scaled_blocks.h"

namespace opsmith::detail {

std::optional<ScaledBlocks> as_scaled_blocks(const Expr& weights, const Expr& activations,
                                             const std::vector<Dim>& k_axes) {
  constexpr Interval codes_of_4_bits{0, 15};
  const int64_t terms = count_of(k_axes).constant().value_or(0);
  for (const int64_t size : {32, 16}) {
    if (activations->op != Op::multiply || activations.dtype() != f32 || terms <= size || terms % size != 0) {
      continue;
    }
    const Dim block = new_index("k", terms / size);
    const Dim term = new_index("k", size);
    Rewriter split({k_axes, unflatten((block * size) + term, extents_of(k_axes))});
    const std::optional<Quantised> given = as_quantised(split(activations), {term});
    const std::optional<Quantised> bytes = given ? given->within(i8) : std::nullopt;
    std::optional<Quantised> codes =
        bytes && !bytes->offset ? as_quantised(split(weights), {term}) : std::nullopt;
    if (!codes) continue;
    codes->integer.reset();  // They are best left as they are stored, with their zero point as the offset.
    codes = codes->within(codes_of_4_bits);
    if (bytes && codes) return ScaledBlocks{*codes, *bytes, block, term};
  }
  return std::nullopt;
}

}  // namespace opsmith::detail
