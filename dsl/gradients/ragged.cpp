#include "opsmith/dsl/gradients/ragged.h"

#include "opsmith/dsl/ir/axis_ranges.h"

namespace opsmith::detail {
namespace {

/// An axis whose bounds are loaded, as `exact_range` writes them.
struct LoadedRange {
  CheckedIndex first;
  CheckedIndex count;

  Dim room() const { return extent_of(first.index) - 1; }
};

std::optional<LoadedRange> range_of(const Domain& domain, const Dim& axis) {
  const auto count = std::ranges::find(domain.loaded, extent_of(axis), &CheckedIndex::index);
  return count != domain.loaded.end() ? std::optional(LoadedRange{count[-1], *count}) : std::nullopt;
}

/// Writes the axis as `position - first`. Where `first` does not cancel, it is loaded on the spot.
Expr at_position(const StageWriter& writer, const LoadedRange& range, const Dim& axis, const Dim& position,
                 const Expr& formula) {
  const Dim& first = range.first.index;
  return Rewriter({{axis}, {position - first}}, [&](const Expr& node) {
    if (!depends_on(node->size, first)) return clamped_again(node);
    const std::optional<Dim> stride = stride_of(node->size, first);
    if (!stride) writer.refuse("this use of a position within a loaded range", "it only added or scaled");
    return Expr(node->size - (*stride * first)) + (range.first.value * *stride);
  })(formula);
}

Expr covers(const LoadedRange& range, const Dim& position) {
  return range.first.value <= position && position < range.first.value + range.count.value;
}

/// For each position, the least or the greatest range that ends after it, or starts at it or before.
Tensor farthest_range(const StageWriter& writer, const LoadedRange& range, const std::vector<Dim>& picks,
                      Op op) {
  const Dim room = range.room();
  const Expr edge = op == Op::max ? range.first.value : room - (range.first.value + range.count.value);
  const Expr none = op == Op::max ? Dim(-1) : product_of(extents_of(picks));
  const Tensor marks = writer.stage(
      i64, new_indices({room}),
      Scatter{op, none, picks, {select(range.count.value > 0, edge, -1)}, flatten(picks, extents_of(picks))});
  const std::vector<Dim> i = new_indices({room});
  const Tensor running = writer.stage(i64, i, Scan{op, 0, element(marks, i)});
  return writer.map(i, element(running, {op == Op::max ? i[0] : room - 1 - i[0]}));
}

/// `picks` choose the range. `value` is in terms of `position`.
Expr summed_over_ranges(const StageWriter& writer, const LoadedRange& range, const std::vector<Dim>& picks,
                        const Dim& position, const std::vector<Dim>& kept, Domain all, const Expr& value) {
  const Dim ranges = product_of(extents_of(picks));
  const Expr lowest = element(farthest_range(writer, range, picks, Op::min), {position});
  const Expr highest = element(farthest_range(writer, range, picks, Op::max), {position});
  const Dim first = new_index("first", ranges + 1);
  const Dim count = new_index("count", ranges - first + 1);
  all.loaded = {{first, lowest}, {count, max(highest + 1 - lowest, 0)}};
  Rewriter pick(
      {picks, unflatten(first + all.indices.emplace_back(new_index("k", count)), extents_of(picks))});
  return element(writer.fold(Op::add, kept, all, pick(select(covers(range, position), value, 0))), kept);
}

}  // namespace

Enclosure enclosed(const StageWriter& writer, const Domain& domain, std::vector<Expr> formulas) {
  Enclosure box{domain.indices, constant(1, boolean)};
  for (Dim& axis : box.indices) {
    if (!has_index(extent_of(axis))) continue;
    const std::optional<LoadedRange> range = range_of(domain, axis);
    const Dim whole =
        range ? new_index("k", range->room()) : enclosing_range(Dim(0), extent_of(axis)).variable;
    if (!proves_at_most(extent_of(whole).constant().value_or(0), INT32_MAX)) {
      writer.refuse("a range that indexes no tensor as it is", "a read such as x[k], which bounds it");
    }
    for (Expr& formula : formulas) {
      formula = range ? at_position(writer, *range, axis, whole, formula)
                      : Rewriter({{axis}, {whole}}, clamped_again)(formula);
    }
    box.is_inside = box.is_inside && (range ? covers(*range, whole) : Expr(whole) < extent_of(axis));
    axis = whole;
  }
  box.formulas = std::move(formulas);
  return box;
}

BoxedRead in_a_box(const StageWriter& writer, const Domain& domain, const std::vector<Expr>& positions,
                   const Expr& value) {
  std::vector<Dim> ragged;
  std::vector<Dim> even;
  for (const Dim& index : domain.indices) (has_index(extent_of(index)) ? ragged : even).push_back(index);
  if (ragged.empty()) return {even, positions, value};
  const auto is_read = [&](const std::vector<Dim>& indices) {
    return std::ranges::any_of(positions,
                               [&](const Expr& position) { return mentions_any(position, indices); });
  };
  std::vector<Dim> bounding;  // The indices that the extents use.
  for (const Dim& axis : ragged) std::ranges::copy(indices_in(extent_of(axis)), std::back_inserter(bounding));
  if (!is_read(ragged)) {
    const auto loads = [&](const Dim& index) {
      return std::ranges::any_of(domain.loaded,
                                 [&](const CheckedIndex& each) { return mentions_any(each.value, {index}); });
    };
    std::erase_if(even, [&](const Dim& index) {
      return !is_read({index}) && !is_among(index, bounding) && !loads(index);
    });
    return {even, positions, element(writer.fold(Op::add, even, domain, value), even)};
  }

  std::vector<Expr> formulas = positions;
  formulas.push_back(value);
  const Enclosure box = enclosed(writer, domain, formulas);
  const std::vector<Expr> boxed(box.formulas.begin(), box.formulas.end() - 1);
  const std::optional<LoadedRange> range = ragged.size() == 1 ? range_of(domain, ragged[0]) : std::nullopt;
  const std::vector<Dim> picks = range ? indices_in(range->first.value + range->count.value) : bounding;
  const bool reads_picks =
      std::ranges::any_of(boxed, [&](const Expr& position) { return mentions_any(position, picks); });
  if (range && !picks.empty() && !reads_picks) {
    Domain others{box.indices};
    const Dim position = box.indices[std::ranges::find(domain.indices, ragged[0]) - domain.indices.begin()];
    std::erase_if(others.indices, [&](const Dim& index) { return is_among(index, picks); });
    std::vector<Dim> kept = {position};
    std::ranges::copy_if(others.indices, std::back_inserter(kept),
                         [&](const Dim& index) { return is_read({index}); });
    return {kept, boxed,
            summed_over_ranges(writer, *range, picks, position, kept, others, box.formulas.back())};
  }
  return {box.indices, boxed, masked_by(box.is_inside, box.formulas.back())};
}

}  // namespace opsmith::detail
