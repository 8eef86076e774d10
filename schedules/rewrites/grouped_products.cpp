// y[t, n] = sum x[t, k] * w[expert[t], k, n] reads a whole matrix for each row. So the rows are sorted by a
// count into blocks that each have one matrix. With blocks of 2:
//
//   expert   1 0 1 1         block    0      1      2
//   slot     2 0 3 4         owner    0      1      1
//                            row      1 0    0 2    3 0        A slot that is left over takes row 0.

#include "opsmith/schedules/rewrites/grouped_products.h"

#include <algorithm>
#include <cmath>

#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/contractions.h"
#include "opsmith/schedules/analysis/estimates.h"

namespace opsmith::detail {
namespace {

constexpr double fewest_rows_per_matrix = 3;  // With fewer, reading the matrices is all of the work anyway.
constexpr double smallest_matrix = 1024;      // A smaller one costs no more than sorting its row.
constexpr double most_matrices = 512;         // The count takes a step and 4 bytes for each row and matrix.
constexpr int64_t block_unit = 12;            // A multiple of the usual MR.
constexpr double rows_per_packing = 8;        // That cost as much as packing a matrix does.

using Dims = std::vector<Dim>;

/// A product whose B uses the rows only through one index that is loaded.
struct GroupedProduct {
  Expr a;
  Expr b;
  int axis;  // Of B, where that index is.
  Dims rows;
  Dims columns;
};

std::optional<GroupedProduct> as_grouped(const Stage& stage, const Expr& a, const Expr& b) {
  if (b->op != Op::read) return std::nullopt;
  const auto is_loaded = [](const Expr& index) { return index->op != Op::size; };
  const auto choice = std::ranges::find_if(b->operands, is_loaded);
  if (std::ranges::count_if(b->operands, is_loaded) != 1 || uses_any(*choice, stage.inner_axes())) {
    return std::nullopt;
  }
  GroupedProduct product{a, b, static_cast<int>(choice - b->operands.begin())};
  for (const Dim& axis : stage.indices) {
    (uses(a, axis) || uses(*choice, axis) ? product.rows : product.columns).push_back(axis);
  }
  const auto mixes = [&](const Expr& index) { return !is_loaded(index) && uses_any(index, product.rows); };
  const Dim& choices = tensor_of(b).shape()[product.axis];
  const double matrices = estimate(choices);
  const bool pays = uses_any(*choice, product.rows) && uses_any(b, product.columns) &&
                    choices.is_constant() && matrices <= most_matrices &&
                    (!count_of(product.rows).is_constant() ||
                     estimate_count(product.rows) >= fewest_rows_per_matrix * matrices) &&
                    estimate_count(product.columns) * estimate_count(stage.inner_axes()) >= smallest_matrix;
  return pays && std::ranges::none_of(b->operands, mixes) ? std::optional(product) : std::nullopt;
}

Dims chained(Dims first, const Dims& rest) {
  first.insert(first.end(), rest.begin(), rest.end());
  return first;
}

class RowSorter {
 public:
  RowSorter(const Stage& stage, GroupedProduct product)
      : stage_(stage),
        product_(std::move(product)),
        rows_(count_of(product_.rows)),
        matrices_(tensor_of(product_.b).shape()[product_.axis]) {
    // Each block packs its matrix, and each matrix leaves up to a block unused. This balances the two.
    const double best = std::sqrt(rows_per_packing * estimate(rows_) / std::max(estimate(matrices_), 1.0));
    size_ = block_unit * std::max<int64_t>(std::lround(best / block_unit), 1);
    blocks_ = min(rows_, (rows_ / size_) + matrices_);
  }

  Expr value() const {
    const Dim t = new_index("i", rows_);
    const Dim g = new_index("i", matrices_);
    Rewriter to_row({product_.rows, unflatten(t, extents_of(product_.rows))});
    const Tensor choice = made("choice", {t}, Map{to_row(product_.b->operands[product_.axis])});
    const Expr chosen = element(choice, {t});
    const Tensor seen = made("seen", {t, g}, Scan{Op::add, 0, cast(chosen == g, i32)});
    const auto seen_at = [&](const Expr& row, const Expr& matrix) {
      return cast(read(seen, {row, matrix}, true), i64);
    };
    const auto blocks_of = [&](const Expr& matrix) {
      return (seen_at(max(rows_ - 1, 0), matrix) + (size_ - 1)) / size_;
    };
    const Tensor ends = made("ends", {g}, Scan{Op::add, 0, blocks_of(g)});
    const Tensor slot =
        made("slot", {t},
             Map{((read(ends, {chosen}, true) - blocks_of(chosen)) * size_) + seen_at(t, chosen) - 1});

    const Dim block = new_index("i", blocks_);
    const Dim within = new_index("i", size_);
    const Tensor owner = made("owner", {block}, Reduce{Op::add, {g}, cast(element(ends, {g}) <= block, i64)});
    const Tensor row = made("row", {new_index("i", blocks_ * size_)},
                            Scatter{std::nullopt, constant(0, i64), {t}, {element(slot, {t})}, t});
    const Dims k = stage_.inner_axes();
    std::vector<Expr> in_a(k.begin(), k.end());
    in_a.insert(in_a.begin(), element(row, {(block * size_) + within}));
    const Tensor a = made("rows", chained({block, within}, k),
                          Map{read(made("factor", chained({t}, k), Map{to_row(product_.a)}), in_a)});
    std::vector<Expr> in_b = product_.b->operands;
    in_b[product_.axis] = min(element(owner, {block}), max(matrices_ - 1, 0));
    const Expr term = element(a, a->indices) * read(tensor_of(product_.b), in_b, product_.b->may_be_empty);
    const Tensor sums = made("sums", chained({block, within}, product_.columns), Reduce{Op::add, k, term});

    const Expr place = max(element(slot, {flatten(product_.rows, extents_of(product_.rows))}), 0);
    std::vector<Expr> in_sums = {place / size_, place % size_};
    in_sums.insert(in_sums.end(), product_.columns.begin(), product_.columns.end());
    return read(sums, in_sums);
  }

 private:
  template <class Body>
  Tensor made(const std::string& name, const Dims& indices, const Body& body) const {
    return make_tensor({.name = stage_.name + "/" + name,
                        .location = stage_.location,
                        .impl_mode = stage_.impl_mode,
                        .node = stage_.node,
                        .dtype = body.value.dtype(),
                        .shape = extents_of(indices),
                        .indices = indices,
                        .body = body});
  }

  const Stage& stage_;
  GroupedProduct product_;
  Dim rows_;
  Dim matrices_;
  int64_t size_;
  Dim blocks_;
};

Tensor with_rows_grouped(Stage stage) {
  const Reduce* reduce = stage.reduction();
  if (reduce == nullptr || !is_sum_of_products(reduce->combine, reduce->value)) {
    return make_tensor(std::move(stage));
  }
  const std::vector<Expr> factors = reduce->value->operands;
  std::optional<GroupedProduct> product = as_grouped(stage, factors[0], factors[1]);
  if (!product) product = as_grouped(stage, factors[1], factors[0]);
  if (product) stage.body = Map{RowSorter(stage, *product).value()};
  return make_tensor(std::move(stage));
}

}  // namespace

std::vector<Tensor> group_rows_by_matrix(const std::vector<Tensor>& tensors) {
  return rewrite_stages(tensors, with_rows_grouped);
}

}  // namespace opsmith::detail
