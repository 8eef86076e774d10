#include "opsmith/schedules/rewrites/phases.h"

#include <algorithm>
#include <numeric>

#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/guards.h"
#include "opsmith/schedules/analysis/inlining.h"

namespace opsmith::detail {
namespace {

constexpr int most_layers = 4;  // Of casts, views and pads that are looked through to find the zeros.
constexpr int64_t overlap_add_cost = 4;  // Of storing a product and adding it in, beside reading a channel.

/// Terms are 0 unless `output + dilation * tap + shift` is a multiple of `stride`. With the tap as
/// `stride * j + residue`, that sum is `stride * (q + dilation * j)`.
struct Upsampling {
  Dim output;
  Dim tap;
  int64_t stride;
  int64_t dilation;
  Dim shift;
  bool is_reversed;  // Then the above is true of the tap as counted from its end.

  int64_t taps() const { return extent_of(tap).evaluate(); }
  /// The phase of `output`. It counts the other way from the residue, so that it rises along with the output.
  Dim phase() const {
    int64_t inverse = 1;
    while (inverse * dilation % stride != 1) ++inverse;
    return ((inverse * (output + shift)) - 1) % stride;
  }
  Dim first_q() const { return ceil_div(shift, stride); }
  Dim q() const { return ((output + shift + (dilation * (stride - 1 - phase()))) / stride) - first_q(); }
  Dim q_count() const {
    return max(((extent_of(output) - 1 + shift + (dilation * (stride - 1))) / stride) + 1 - first_q(), 0);
  }
};

/// The phases along one axis that meet the same number of taps.
struct PhaseRange {
  int64_t first;
  int64_t count;
  int64_t taps;
};

/// If the margin is `-(e % stride)`, for an `e` of one output and one tap.
std::optional<Upsampling> as_upsampling(const Dim& margin, const Stage& stage) {
  for (const Term& term : terms(margin)) {
    const Atom& atom = *term.factors[0];
    const int64_t stride = atom.b.constant().value_or(0);
    if (atom.kind != Atom::Kind::quotient || stride < 2 || margin != -(atom.a % stride)) continue;
    const std::vector<Dim> outputs = used_by(atom.a, stage.indices);
    const std::vector<Dim> taps = used_by(atom.a, stage.inner_axes());
    if (outputs.size() != 1 || taps.size() != 1 || stride_of(atom.a, outputs[0]) != Dim(1)) continue;
    const int64_t slope = stride_of(atom.a, taps[0]).value_or(0).constant().value_or(0);
    if (std::gcd(slope, stride) != 1 || !extent_of(taps[0]).is_constant()) continue;
    const Dim shift =
        Substitution({outputs[0], taps[0]}, {0, slope < 0 ? extent_of(taps[0]) - 1 : 0})(atom.a);
    return Upsampling{outputs[0], taps[0], stride, std::abs(slope), shift, slope < 0};
  }
  return std::nullopt;
}

class PhaseSplitter {
 public:
  PhaseSplitter(const Stage& stage, Expr image, std::optional<Expr> weight)
      : stage_(stage), image_(std::move(image)), weight_(std::move(weight)) {}

  /// Takes the guards off the image, layer by layer, until one of them has zeros between its elements.
  bool find_zeros(const Separation& separation) {
    for (int layer = 0; layer < most_layers; ++layer) {
      if (const Guards guards = guards_of(image_); guards.filler && (*guards.filler)->value == 0) {
        image_ = assuming(guards.margins, image_);
        for (const Dim& margin : guards.margins) note(margin);
      }
      const auto moves_weight = [&](const Upsampling& axis) {
        return weight_ && uses(*weight_, axis.output);
      };
      if (!axes_.empty()) return std::ranges::none_of(axes_, moves_weight);
      int wanted = 1;
      image_ = with_maps_inlined(image_, stage_, separation, [&](const Tensor& map) {
        const Op op = map->value()->op;
        return (op == Op::select || op == Op::cast || op == Op::read) && wanted-- > 0;
      });
      if (wanted > 0) break;
    }
    return false;
  }

  Expr value() {
    if (weight_) products_ = products_first(*weight_);
    return weight_ && is_float(stage_.dtype) ? interleaved() + skipped_terms(*weight_) : interleaved();
  }

 private:
  /// The stage's value, given the ranges of phases along the first few axes.
  Expr interleaved(std::vector<PhaseRange> ranges = {}) const {
    if (ranges.size() == axes_.size()) return convolved(ranges);
    const Upsampling& axis = axes_[ranges.size()];
    const int64_t longer = axis.taps() % axis.stride;  // This many phases have a tap more than the others.
    const int64_t shorter = axis.stride - longer;
    ranges.push_back({0, shorter, axis.taps() / axis.stride});
    Expr of_shorter = interleaved(ranges);
    if (longer == 0) return of_shorter;
    ranges.back() = {shorter, longer, ranges.back().taps + 1};
    return select(Expr(axis.phase()) < shorter, of_shorter, interleaved(ranges));
  }

  /// The zeros times the weights that a result's phase passes over. That is NaN if one of those is not
  /// finite.
  Expr skipped_terms(const Expr& weight) const {
    std::vector<Dim> strides;
    std::vector<Dim> residues;
    for (const Upsampling& axis : axes_) {
      strides.emplace_back(axis.stride);
      residues.push_back(axis.stride - 1 - axis.phase());
    }
    const std::vector<Dim> own = used_by(weight, stage_.indices);
    const auto sum_at = [&](const Dim& index, const std::vector<Dim>& over, const Expr& term,
                            const Dim& place) {
      Stage sum{.name = stage_.name + " of zeros",
                .location = stage_.location,
                .node = stage_.node,
                .dtype = stage_.dtype,
                .indices = own};
      sum.indices.insert(sum.indices.begin(), index);
      sum.shape = extents_of(sum.indices);
      sum.body = Reduce{Op::add, over, term};
      if (count_of(over) == 1) sum.body = Map{Rewriter({over, std::vector<Dim>(over.size())})(term)};
      std::vector<Dim> places = sum.indices;
      places[0] = place;
      return element(make_tensor(std::move(sum)), places);
    };

    const Dim residue = new_index("i", product_of(strides));
    const std::vector<Dim> digits = unflatten(residue, strides);
    std::vector<Dim> terms = stage_.inner_axes();
    Substitution to_residue;
    Expr is_tap = true;
    for (size_t i = 0; i < axes_.size(); ++i) {
      const Upsampling& axis = axes_[i];
      const Dim j = new_index("k", ceil_div(axis.taps(), axis.stride));
      const Dim tap = (axis.stride * j) + digits[i];
      const Dim clamped = min(tap, axis.taps() - 1);
      to_residue.set(axis.tap, axis.is_reversed ? axis.taps() - 1 - clamped : clamped);
      is_tap = is_tap && Expr(tap) < axis.taps();
      std::ranges::replace(terms, axis.tap, j);
    }
    const Expr zero = constant(0, stage_.dtype);
    const Dim other = new_index("k", extent_of(residue));
    const Expr of_other =
        sum_at(residue, terms, select(is_tap, Rewriter(to_residue)(weight) * zero, zero), other);
    const Dim asked = new_index("i", extent_of(residue));
    return sum_at(asked, {other}, select(Expr(other) == asked, zero, of_other), flatten(residues, strides));
  }

  void note(const Dim& margin) {
    margins_.push_back(margin);
    const std::optional<Upsampling> found = as_upsampling(margin, stage_);
    const auto clashes = [&](const Upsampling& other) {
      return other.output == found->output || other.tap == found->tap;
    };
    if (found && std::ranges::none_of(axes_, clashes)) axes_.push_back(*found);
  }

  /// The image, or 0 outside it, at points that lie just outside the stage's own too.
  Expr image_at(const Substitution& point) const {
    Expr is_inside = true;
    for (const Dim& margin : margins_) is_inside = is_inside && Expr(point(margin)) >= 0;
    return select(is_inside, clamped_afresh(image_, point), constant(0, image_.dtype()));
  }

  static Expr clamped_afresh(const Expr& value, const Substitution& point) {
    return Rewriter(point, [](const Expr& node) {
      return node->op == Op::read ? tensor_of(node)(node->operands) : node;
    })(value);
  }

  Stage helper_stage() const {
    Stage helper = stage_;
    helper.is_fence = false;
    helper.requirements.clear();
    helper.updates.reset();
    helper.layout = {};
    return helper;
  }

  /// Each range of phases makes its own pass over the image. Where those would cost more than the taps do,
  /// one matmul gives every pixel's products with every tap, and the phases only add them up. This is a read
  /// of those.
  std::optional<Expr> products_first(const Expr& weight) const {
    std::vector<Dim> channels = stage_.inner_axes();
    std::vector<Dim> columns = own_axes(weight, image_, stage_.indices);
    if (columns.size() > 1) return std::nullopt;
    Stage products = helper_stage();
    std::vector<Dim> places = stage_.indices;
    const Dim replaced = columns.empty() ? axes_[0].output : columns[0];
    const ptrdiff_t column_axis = std::ranges::find(places, replaced) - places.begin();
    int64_t passes = 1;
    Substitution to_source;
    for (const Upsampling& axis : axes_) {
      passes *= axis.taps() > axis.stride && axis.taps() % axis.stride != 0 ? 2 : 1;
      std::erase(channels, axis.tap);
      columns.insert(columns.begin(), axis.tap);
      const Dim source = new_index("i", axis.q_count() + (axis.dilation * ((axis.taps() - 1) / axis.stride)));
      const Dim reach =
          (axis.dilation * (axis.is_reversed ? axis.taps() - 1 - axis.tap : axis.tap)) + axis.shift;
      to_source.set(axis.output, (axis.stride * (axis.first_q() + source)) - reach);
      std::ranges::replace(products.indices, axis.output, source);
      std::ranges::replace(places, axis.output, ((axis.output + reach) / axis.stride) - axis.first_q());
    }
    const Expr image = image_at(to_source);
    if (uses_any(image, columns) ||
        proves_at_most((passes - 1) * count_of(channels), overlap_add_cost * count_of(columns)) ||
        !(count_of(channels) * count_of(columns)).is_constant()) {
      return std::nullopt;
    }

    const Dim column = new_index("i", count_of(columns));
    if (columns.size() == axes_.size()) {
      products.indices.insert(products.indices.begin() + column_axis, column);
      places.insert(places.begin() + column_axis, column);
    }
    products.indices[column_axis] = column;
    places[column_axis] = flatten(columns, extents_of(columns));
    products.shape = extents_of(products.indices);
    products.body = Reduce{Op::add, channels,
                           image * Rewriter({columns, unflatten(column, extents_of(columns))})(weight)};
    return element(make_tensor(std::move(products)), places);
  }

  /// A read of a new stage, which has the results of these phases.
  Expr convolved(const std::vector<PhaseRange>& ranges) const {
    if (std::ranges::count(ranges, 0, &PhaseRange::taps) > 0) return constant(0, stage_.dtype);
    Stage part = helper_stage();
    std::vector<Dim> places = stage_.indices;  // Where the stage reads it.
    std::vector<Dim> taps = products_ ? used_by(*products_, stage_.inner_axes()) : stage_.inner_axes();

    // The phases and the filters share an axis, with the filters innermost.
    const std::vector<Dim> filters =
        weight_ ? own_axes(*weight_, image_, stage_.indices) : std::vector<Dim>();
    std::vector<Dim> counts;
    std::vector<Dim> digits;
    for (size_t i = 0; i < axes_.size(); ++i) {
      counts.emplace_back(ranges[i].count);
      digits.push_back(max(min(axes_[i].phase() - ranges[i].first, ranges[i].count - 1), 0));
      if (ranges[i].count == 1) digits.back() = 0;
    }
    counts.push_back(filters.empty() ? 1 : extent_of(filters.back()));
    digits.push_back(filters.empty() ? 0 : filters.back());
    const Dim shared = new_index("i", product_of(counts));
    const std::vector<Dim> parts = unflatten(extent_of(shared) == 1 ? 0 : shared, counts);
    Substitution to_part;
    const auto position_of = [&](const Dim& axis) {
      return std::ranges::find(part.indices, axis) - part.indices.begin();
    };
    if (filters.empty()) {
      const ptrdiff_t before = position_of(axes_[0].output);
      part.indices.insert(part.indices.begin() + before, shared);
      places.insert(places.begin() + before, flatten(digits, counts));
    } else {
      to_part.set(filters.back(), parts.back());
      places[position_of(filters.back())] = flatten(digits, counts);
      std::ranges::replace(part.indices, filters.back(), shared);
    }

    for (size_t i = 0; i < axes_.size(); ++i) {
      const Upsampling& axis = axes_[i];
      const Dim q = new_index("i", axis.q_count());
      const Dim j = new_index("k", ranges[i].taps);
      const Dim residue = axis.stride - 1 - ranges[i].first - parts[i];
      const Dim tap = (ranges[i].taps == 1 ? 0 : axis.stride * j) + residue;
      to_part.set(axis.output, (axis.stride * (axis.first_q() + q)) - (axis.dilation * residue) - axis.shift);
      to_part.set(axis.tap, axis.is_reversed ? axis.taps() - 1 - tap : tap);
      places[position_of(axis.output)] = axis.q();
      std::ranges::replace(part.indices, axis.output, q);
      std::ranges::replace(taps, axis.tap, j);
    }

    const Expr term = products_ ? clamped_afresh(*products_, to_part)
                      : weight_ ? image_at(to_part) * clamped_afresh(*weight_, to_part)
                                : image_at(to_part);
    part.shape = extents_of(part.indices);
    part.body = Reduce{Op::add, taps, term};
    if (count_of(taps) == 1) part.body = Map{Rewriter({taps, std::vector<Dim>(taps.size())})(term)};
    return element(make_tensor(std::move(part)), places);
  }

  const Stage& stage_;
  Expr image_;  // Where none of the margins is negative. Elsewhere it is 0.
  std::optional<Expr> weight_;
  std::optional<Expr> products_;
  std::vector<Dim> margins_;
  std::vector<Upsampling> axes_;
};

}  // namespace

std::vector<Tensor> split_into_phases(const std::vector<Tensor>& tensors, const Separation& separation) {
  return rewrite_stages(tensors, [&](Stage stage) {
    const Reduce* reduce = stage.reduction();
    if (reduce == nullptr || reduce->combine != Op::add || has_index(count_of(reduce->axes))) {
      return make_tensor(std::move(stage));
    }
    const std::vector<Expr>& factors = reduce->value->operands;
    std::vector<PhaseSplitter> readings;
    if (reduce->value->op == Op::multiply) {
      for (const int side : {0, 1}) readings.emplace_back(stage, factors[side], factors[1 - side]);
    } else {
      readings.emplace_back(stage, reduce->value, std::nullopt);
    }
    for (PhaseSplitter& splitter : readings) {
      if (!splitter.find_zeros(separation)) continue;
      stage.body = Map{splitter.value()};
      break;
    }
    return make_tensor(std::move(stage));
  });
}

}  // namespace opsmith::detail
