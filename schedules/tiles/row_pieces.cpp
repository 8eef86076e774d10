#include "opsmith/schedules/tiles/row_pieces.h"

#include <algorithm>
#include <cfloat>

#include "opsmith/schedules/analysis/axes.h"

namespace opsmith::detail {
namespace {

bool is_total(const Expr& node) { return node->op == Op::read && node->operands.empty(); }

/// An infinity would cancel itself.
Expr made_finite(const Expr& peak) {
  const Expr most = constant(peak.dtype() == f64 ? DBL_MAX : FLT_MAX, peak.dtype());
  return max(min(peak, most), -most);
}

/// Whether the condition is `x == extreme`, where that is the least or greatest x. It may hold for a NaN too.
bool is_at(const Reduction& extreme, const Expr& condition) {
  const auto compares_with = [&](const Expr& node, const Expr& other) {
    return node->op == Op::equal && node_of(node->operands[0]) == node_of(extreme.value) &&
           node_of(node->operands[1]) == node_of(other);
  };
  if (condition->op != Op::bit_or) return compares_with(condition, extreme.total);
  const Expr& second = condition->operands[1];
  return compares_with(condition->operands[0], extreme.total) && second->op == Op::bit_not &&
         compares_with(second->operands[0], extreme.value);
}

}  // namespace

Run run_at(const Dim& index, const Dim& size, const Dim& extent) {
  const bool is_even = size.is_constant() && proves_multiple(extent, size.evaluate());
  return {index * size, is_even ? size : min(size, extent - (index * size))};
}

bool has_totals(const Expr& value) { return std::ranges::any_of(post_order({value}), is_total); }

RowPieces::RowPieces(const Group& whole, const Dim& piece)
    : each_{
          .parallel_axes = whole.parallel_axes, .reduction_axes = whole.reduction_axes, .nodes = whole.nodes},
      all_{.parallel_axes = whole.parallel_axes,
           .reduction_axes = {piece},
           .outer_writes = whole.outer_writes,
           .nodes = whole.nodes} {
  each_.parallel_axes.insert(each_.parallel_axes.begin(), piece);
}

std::optional<RowPieces> RowPieces::split(const Group& whole, const Dim& piece) {
  RowPieces pieces(whole, piece);
  for (const Reduction& reduction : whole.reductions) {
    const bool is_first_pass = !has_totals(reduction.value);
    const auto combines_by = [&](Op op) { return reduction.combine == op && !reduction.combiner; };
    const bool is_extreme = combines_by(Op::min) || combines_by(Op::max);
    const std::optional<Expr> term = is_first_pass          ? pieces.in_each_piece(reduction, reduction.value)
                                     : combines_by(Op::add) ? pieces.sum_in_pieces(reduction)
                                     : is_extreme           ? pieces.place_in_pieces(reduction)
                                                            : std::nullopt;
    if (!term) return std::nullopt;
    pieces.all_.reductions.emplace_back(reduction).value = *term;
    if (!is_first_pass || !is_extreme) continue;
    const Peak& own = pieces.extremes_.emplace_back(reduction, pieces.each_.reductions.back().total, *term);
    if (combines_by(Op::max) && is_float(term->dtype())) {
      pieces.peaks_.push_back({reduction, made_finite(own.in_piece), made_finite(own.of_piece)});
    }
  }
  return pieces;
}

Expr RowPieces::stored_for_each_piece(const Expr& value) {
  const std::vector<Dim>& axes = each_.parallel_axes;
  const Write& write = each_.outer_writes.emplace_back(new_buffer("pieces", value.dtype(), count_of(axes)),
                                                       flatten(axes, extents_of(axes)), value);
  return load(write.buffer, write.offset);
}

Expr RowPieces::in_each_piece(Reduction reduction, const Expr& term) {
  reduction.value = term;
  reduction.total = new_total(term.dtype());
  return stored_for_each_piece(each_.reductions.emplace_back(reduction).total);
}

/// If the node is `x - c`, for an x whose greatest is known, and a c that is the same along the row.
const RowPieces::Peak* RowPieces::peak_of(const Expr& node) const {
  if (node->op != Op::subtract || uses(node->operands[1], column())) return nullptr;
  const auto peak = std::ranges::find(peaks_, node_of(node->operands[0]),
                                      [](const Peak& each) { return node_of(each.reduction.value); });
  return peak != peaks_.end() ? &*peak : nullptr;
}

std::optional<RowPieces::Factors> RowPieces::factors_of(const Expr& term) const {
  const Expr one = constant(1, term.dtype());
  if (!has_totals(term)) return Factors{term, one};
  if (!uses(term, column())) return Factors{one, term};
  if (const Peak* peak = term->op == Op::exp ? peak_of(term->operands[0]) : nullptr) {
    return Factors{exp(peak->reduction.value - peak->in_piece),
                   exp(peak->of_piece - term->operands[0]->operands[1])};
  }
  if (term->op != Op::multiply && term->op != Op::divide) return std::nullopt;
  const std::optional<Factors> a = factors_of(term->operands[0]);
  const std::optional<Factors> b = factors_of(term->operands[1]);
  if (!a || !b || (term->op == Op::divide && uses(term->operands[1], column()))) return std::nullopt;
  return Factors{make(term->op, {a->inner, b->inner}), make(term->op, {a->outer, b->outer})};
}

/// A term may ask whether it is at the peak, as those of a log-softmax do. Only a piece that has the peak
/// then needs the answer.
std::optional<Expr> RowPieces::sum_in_pieces(const Reduction& sum) {
  const Peak* asked = nullptr;
  Rewriter deny({}, [&](const Expr& node) {
    const Peak* peak = node->op == Op::equal ? peak_of(node->operands[0]) : nullptr;
    if (peak == nullptr || node_of(node->operands[0]->operands[1]) != node_of(peak->reduction.total) ||
        node->operands[1]->op != Op::constant || node->operands[1]->value != 0) {
      return node;
    }
    asked = peak;
    return constant(0, boolean);
  });
  for (const Peak& peak : peaks_) {
    deny.replace(peak.reduction.value, peak.reduction.value);  // So that it is still known.
  }
  const Expr below_peak = deny(sum.value);
  const std::optional<Factors> factors = is_float(sum.value.dtype()) ? factors_of(below_peak) : std::nullopt;
  if (!factors) return std::nullopt;
  const bool is_zero = factors->inner->op == Op::constant && factors->inner->value == 0;
  Expr rescaled = is_zero ? factors->inner : in_each_piece(sum, factors->inner) * factors->outer;
  if (asked == nullptr) return rescaled;

  Rewriter with_own_peak;
  with_own_peak.replace(asked->reduction.total, asked->in_piece);
  if (std::ranges::count_if(post_order({sum.value}), is_total) > 1) return std::nullopt;
  return select(asked->of_piece == asked->reduction.total, in_each_piece(sum, with_own_peak(sum.value)),
                rescaled);
}

/// An argmax takes the first place that has the extreme. Each piece finds its own, and is then asked as an
/// element was.
std::optional<Expr> RowPieces::place_in_pieces(const Reduction& place) {
  const std::vector<Expr>& operands = place.value->operands;
  if (place.value->op != Op::select || has_totals(operands[1]) || has_totals(operands[2]) ||
      uses(operands[2], column())) {
    return std::nullopt;
  }
  const auto extreme =
      std::ranges::find_if(extremes_, [&](const Peak& each) { return is_at(each.reduction, operands[0]); });
  if (extreme == extremes_.end()) return std::nullopt;
  Rewriter in_piece;
  in_piece.replace(extreme->reduction.total, extreme->in_piece);
  Rewriter of_piece;
  of_piece.replace(extreme->reduction.value, extreme->of_piece);
  return select(of_piece(operands[0]), in_each_piece(place, in_piece(place.value)), operands[2]);
}

}  // namespace opsmith::detail
