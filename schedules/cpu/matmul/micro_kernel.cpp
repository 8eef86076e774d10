#include "opsmith/schedules/cpu/matmul/micro_kernel.h"

namespace opsmith::detail {

int Products::registers(const Machine& machine) const {
  if (blocks) return machine.vector_registers * 5 / 8;  // Each sum has an integer and a float.
  // For the line of zeros, or for products on their way to a sum.
  const bool needs_spares = op == Op::dot_bytes && bytes != ByteProducts::unsigned_by_signed;
  return machine.vector_registers - (needs_spares ? 4 : 0);
}

Products products_of(const Group& group, const Roles& roles, const Machine& machine) {
  const Expr& product = group.folds[0].value;
  Products products{product->op, node_of(roles.packed) == node_of(product->operands[1])};
  if (product->op == Op::multiply) {
    products.blocks = blocks_of_words(roles, group.sweep);
    if (products.blocks) products.bytes = machine.byte_products;
  } else if (product->op == Op::dot_bytes && products.packs_second_factor) {
    const bool may_saturate = machine.byte_products == ByteProducts::in_16_bits;
    if (may_saturate && roles.is_in_panels) products.risks = risk_loads(group);
    if (!may_saturate || products.risks) products.bytes = machine.byte_products;
  }
  return products;
}

TileSums::TileSums(const ContractionShape& shape, const Products& products)
    : shape_(shape),
      products_(products),
      vectors_(shape.width / shape.lanes),
      registers_{new_buffer("sum", shape.dtype, (shape.height + zero_lines()) * shape.width)} {
  if (products.scale || products.blocks) {
    registers_.push_back(new_buffer("unscaled", products.blocks ? i32 : shape.dtype,
                                    shape.height * (vectors_ + vectors_of_ones()) * shape.lanes));
  }
}

/// A signed instruction takes each activation less 128. A further line of zeros measures what that loses.
int64_t TileSums::zero_lines() const {
  return products_.bytes == ByteProducts::signed_by_signed && !products_.blocks ? 1 : 0;
}

/// The weights' offset is multiplied by the sum of the activations, which is their product with ones.
int64_t TileSums::vectors_of_ones() const {
  return products_.blocks && products_.blocks->weights.offset ? 1 : 0;
}

Body TileSums::cleared(const Tensor& registers, int64_t lines, int64_t vectors) const {
  return step(shape_.lanes, [&](const Dim& lane) {
    std::vector<Write> writes;
    while (std::ssize(writes) < lines * vectors) {
      writes.push_back(
          {registers, (std::ssize(writes) * shape_.lanes) + lane, constant(0, registers.dtype())});
    }
    return writes;
  });
}

Expr TileSums::with_product(const Expr& sum, const Expr& scalar, const Expr& vector, ByteProducts way) const {
  if (products_.blocks) {  // The weights are small enough to pass as signed or as unsigned.
    if (way == ByteProducts::none) return make(Op::dot_bytes, {vector, scalar}) + sum;
    return make(way == ByteProducts::in_16_bits ? Op::add_byte_pairs : Op::add_dot_bytes,
                {vector, scalar, sum});
  }
  if (products_.op == Op::multiply) return product_added(vector, scalar, sum);
  if (way == ByteProducts::none) {
    return make(products_.op,
                products_.packs_second_factor ? std::vector{scalar, vector} : std::vector{vector, scalar}) +
           sum;
  }
  const Expr top_bits = constant(static_cast<int32_t>(0x80808080), i32);
  return make(Op::add_dot_bytes, {zero_lines() > 0 ? scalar ^ top_bits : scalar, vector, sum});
}

/// Adds one term to each sum.
Body TileSums::add_products(const Substitution& point, const Dim& term, const TilePart& part,
                            ByteProducts way) const {
  return step(shape_.lanes, [&](const Dim& lane) {
    std::vector<Expr> vectors;
    for (int64_t v = 0; shape_.own_panels && v < vectors_; ++v) {
      vectors.push_back(
          load(*shape_.own_panels, shape_.own_offset(part.panel, term, (v * shape_.lanes) + lane)));
    }
    if (!shape_.own_panels) vectors = shape_.in_vectors(shape_.roles.packed, point, part.panel, lane);
    if (vectors_of_ones() > 0) vectors.push_back(constant(0x01010101, i32));
    std::vector<Expr> scalars = shape_.in_lines(shape_.roles.direct, point, part);
    if (zero_lines() > 0) scalars.push_back(constant(0, i32));
    std::vector<Write> writes;
    for (const Expr& scalar : scalars) {
      for (const Expr& vector : vectors) {
        const Dim slot = (std::ssize(writes) * shape_.lanes) + lane;
        writes.push_back(
            {unscaled_sums(), slot, with_product(load(unscaled_sums(), slot), scalar, vector, way)});
      }
    }
    return writes;
  });
}

/// Adds a run of terms, in 16 bits if none of them could saturate.
Body TileSums::add_run(const RiskLoads& loads, const PointAt& point_at, const TilePart& part) const {
  const auto terms = [&](ByteProducts way) {
    return unrolled_loop(
        "k", loads.run, way == ByteProducts::none ? 1 : 2, [](const Dim&) { return Body(); },
        [&](const Dim& k) { return add_products(point_at(k), 0, part, way); });
  };
  const Dim lane = new_index("lane", 4 * loads.run);
  return {Fork{lane,
               may_saturate(shape_.in_lines(loads.activations, point_at(0), part),
                            shape_.in_vectors(loads.risks, point_at(0), part.panel, 0), lane),
               terms(ByteProducts::none), terms(ByteProducts::in_16_bits)}};
}

Body TileSums::add_scaled(const Substitution& point, const TilePart& part) const {
  const std::optional<ScaledBlocks>& blocks = products_.blocks;
  return step(shape_.lanes, [&](const Dim& lane) {
    const auto in_vectors = [&](const std::optional<Expr>& value) {
      return value ? shape_.in_vectors(*value, point, part.panel, lane) : std::vector<Expr>();
    };
    const std::vector<Expr> scales = in_vectors(blocks ? blocks->weights.scale : products_.scale);
    const std::vector<Expr> offsets = in_vectors(blocks ? blocks->weights.offset : std::nullopt);
    const std::vector<Expr> line_scales =
        blocks ? shape_.in_lines(blocks->activations.scale, point, part) : std::vector<Expr>();
    std::vector<Write> writes;
    for (int64_t line = 0; line < part.count; ++line) {
      const auto unscaled = [&](int64_t v) {
        const int64_t place = (line * (vectors_ + vectors_of_ones())) + v;
        const Expr sum = load(unscaled_sums(), (place * shape_.lanes) + lane);
        const bool is_in_halves = blocks && products_.bytes == ByteProducts::in_16_bits;
        return cast(is_in_halves ? make(Op::dot, {sum, constant(0x10001, i32)}) : sum, shape_.dtype);
      };
      for (int64_t v = 0; v < vectors_; ++v) {
        const Dim slot = (std::ssize(writes) * shape_.lanes) + lane;
        const Expr sum = offsets.empty() ? unscaled(v) : unscaled(v) + (offsets[v] * unscaled(vectors_));
        const Expr scale = blocks ? scales[v] * line_scales[line] : scales[v];
        writes.push_back({sums(), slot, product_added(sum, scale, load(sums(), slot))});
      }
    }
    return writes;
  });
}

Body TileSums::add_up(const SweepBlock& block, const TilePart& part,
                      const std::function<Body(const Dim&)>& first) const {
  const Body start = cleared(sums(), part.count + zero_lines(), vectors_);
  if (const std::optional<RiskLoads>& risks = products_.risks) {
    return start + shape_.sweep.over_turns(block, [&](const Dim& turn, const PointAt& point_at) {
      return first(turn) + add_run(*risks, point_at, part);
    });
  }
  const auto products = [&](const Substitution& point, const Dim& term) {
    return add_products(point, term, part, products_.bytes);
  };
  if (registers_.size() == 1) return start + shape_.sweep.over_terms(block, first, products);
  return start +
         shape_.sweep.over_terms(block, first, products, [&](const Substitution& point, const Body& loops) {
           return cleared(unscaled_sums(), part.count, vectors_ + vectors_of_ones()) + loops +
                  add_scaled(point, part);
         });
}

Body TileSums::for_each_sum(const TilePart& part,
                            const std::function<Write(int64_t, const Dim&, const Expr&)>& write) const {
  return step(shape_.lanes, [&](const Dim& lane) {
    std::vector<Write> writes;
    for (int64_t first = 0; first < part.count * shape_.width; first += shape_.lanes) {
      const Dim column = (first % shape_.width) + lane;
      Expr sum = load(sums(), first + lane);
      if (zero_lines() > 0) sum = sum - load(sums(), (part.count * shape_.width) + column);
      writes.push_back(write(first / shape_.width, column, sum));
    }
    return writes;
  });
}

}  // namespace opsmith::detail
