#include "opsmith/schedules/cpu/matmul/tile_writer.h"

namespace opsmith::detail {

TileWriter::TileWriter(const MatmulBlocking& blocking, KBlock block, TilePlace place,
                       std::function<Body(const Dim&)> first, LoopNest& nest)
    : blocking_(blocking),
      block_(std::move(block)),
      place_(std::move(place)),
      first_(std::move(first)),
      nest_(nest),
      sums_(new_registers("sum", blocking.dtype)) {}

Tensor TileWriter::new_registers(const std::string& name, DType dtype, std::optional<int64_t> rows) const {
  return nest_.registers.emplace_back(new_buffer(name, dtype, rows.value_or(place_.rows) * blocking_.nr));
}

Expr TileWriter::at(const Tensor& registers, int64_t row, int64_t vector, const Dim& lane) const {
  return load(registers, (row * blocking_.nr) + (vector * blocking_.lanes) + lane);
}

std::vector<Expr> TileWriter::in_rows(const Expr& value, const Substitution& at_k) const {
  const Expr at_point = Rewriter(at_k)(value);
  std::vector<Expr> values;
  values.reserve(place_.rows);
  for (int64_t row = 0; row < place_.rows; ++row) {
    values.push_back(Rewriter(blocking_.at_row(place_.first_row + row, place_.may_overhang))(at_point));
  }
  return values;
}

std::vector<Expr> TileWriter::in_vectors(const Expr& value, const Substitution& at_k, const Dim& lane) const {
  return blocking_.in_vectors(value, at_k, place_.n_tile, lane);
}

std::vector<Expr> TileWriter::column_of_a(const Substitution& at_k) const {
  if (!blocking_.packed_a) return in_rows(blocking_.matmul.a, at_k);
  std::vector<Expr> values;
  values.reserve(place_.rows);
  for (int64_t row = 0; row < place_.rows; ++row) {
    values.push_back(load(*blocking_.packed_a, (row * blocking_.k.kc()) + k_in_block(at_k)));
  }
  return values;
}

Dim TileWriter::k_in_block(const Substitution& at_k) const {
  const KLoop& k = blocking_.k;
  return ((at_k(k.blocked) - block_.first) * k.inner_points()) + flatten(at_k(k.inner), extents_of(k.inner));
}

Expr TileWriter::row_value(int64_t which, int64_t row, const Substitution& at_k) const {
  if (!blocking_.row_values) throw InternalError("a micro-kernel reads values that it has not asked for");
  return load(*blocking_.row_values,
              blocking_.row_value_offset(at_k(blocking_.k.blocked) - block_.first, row, which));
}

Body TileWriter::update(const Tensor& registers, const std::function<Update(const Dim&)>& for_lane) const {
  return step(blocking_.lanes, [&](const Dim& lane) {
    const Update next = for_lane(lane);
    std::vector<Write> writes;
    for (int64_t first = 0; first < registers.shape()[0].evaluate(); first += blocking_.lanes) {
      writes.push_back({registers, first + lane,
                        next(first / blocking_.nr, first % blocking_.nr / blocking_.lanes,
                             load(registers, first + lane))});
    }
    return writes;
  });
}

Body TileWriter::cleared(const Tensor& registers) const {
  return update(registers, [&](const Dim&) -> Update {
    return [&](int64_t, int64_t, const Expr&) { return blocking_.identity(registers.dtype()); };
  });
}

Body TileWriter::outer_product(const Tensor& registers, const Substitution& at_k,
                               const Product& product) const {
  return update(registers, [&](const Dim& lane) -> Update {
    std::vector<Expr> b;
    for (int64_t first = 0; blocking_.packed_b && first < blocking_.nr; first += blocking_.lanes) {
      b.push_back(load(*blocking_.packed_b,
                       blocking_.packed_b_offset(place_.n_tile, k_in_block(at_k), first + lane)));
    }
    if (!blocking_.packed_b) b = in_vectors(blocking_.matmul.b, at_k, lane);
    return [&product, a = column_of_a(at_k), b](int64_t row, int64_t vector, const Expr& sum) {
      return product(sum, a[row], b[vector]);
    };
  });
}

Body TileWriter::for_each_k(const std::function<Body(const Substitution&)>& body,
                            const std::function<Body(const Substitution&, const Body&)>& around) const {
  return blocking_.k.for_each_k(
      block_, first_, [&](const Substitution& at_k, const Dim&) { return body(at_k); }, around);
}

Body TileWriter::for_each_iteration(const std::function<Body(const AtK&)>& body) const {
  return blocking_.k.for_each_iteration(
      block_, [&](const Dim& iteration, const AtK& at_k) { return first_(iteration) + body(at_k); });
}

Body TileWriter::for_each_sum(const std::function<Write(int64_t, const Dim&, const Expr&)>& write) const {
  return step(blocking_.lanes, [&](const Dim& lane) {
    std::vector<Write> writes;
    for (int64_t first = 0; first < place_.rows * blocking_.nr; first += blocking_.lanes) {
      writes.push_back(write(first / blocking_.nr, (first % blocking_.nr) + lane, load(sums_, first + lane)));
    }
    return writes;
  });
}

}  // namespace opsmith::detail
