// A reduction inside a formula becomes a stage of its own, over the indices that it leaves free.

#include <algorithm>

#include "opsmith/base/bits.h"
#include "opsmith/dsl/ir/axis_ranges.h"
#include "opsmith/dsl/ir/call.h"
#include "opsmith/dsl/reduce.h"

namespace opsmith {

using namespace detail;

namespace {

using Values = Reducer::Values;

// A reduction within one over loaded bounds is unrolled up to this, where it cannot be stored: see `lift`.
constexpr int64_t most_terms_in_a_term = 256;

const Dim& variable_of(const Axis& axis) { return axis->range ? axis->range->variable : axis->size; }

bool mentions(const Expr& value, const Dim& index) {
  return std::ranges::count(indices_in(value), index) > 0;
}

bool bounds_use(const AxisRange& range, const Dim& index) {
  return mentions(range.begin, index) || mentions(range.end, index);
}

/// A formula's own indices come first and in order, so that the stage is laid out like its reader.
std::pair<bool, int64_t> place_in_stage(const Dim& index) {
  const std::string& text = as_atom(index)->text;
  return {text[0] != 'i', std::stoll(text.substr(text.rfind('.') + 1))};
}

class Lifter {
 public:
  Lifter(Call call, Op combine, std::shared_ptr<const Combiner> combiner = nullptr)
      : call_(std::move(call)), reduce_{combine, std::move(combiner)} {}

  Values lift(Values terms, std::span<const Axis> axes) {
    check(axes);
    // An axis whose bounds use an earlier one goes into a reduction within this.
    for (size_t inner = 1; inner < axes.size(); ++inner) {
      const auto is_used = [&](const Axis& outer) {
        return bounds_use(*axes[inner]->range, variable_of(outer));
      };
      if (!axes[inner]->range || std::ranges::none_of(axes.first(inner), is_used)) continue;
      terms = Lifter(*this).lift(terms, axes.subspan(inner));
      axes = axes.first(inner);
    }
    for (const Expr& term : terms) note_reaches(term);
    reduce_.terms = std::move(terms);
    for (const Axis& axis : axes) add_axis(axis);
    // Whether this lies under a `select` shows only in the formula round it.
    for (Reach& each : reaches_) each.reach = if_any_element(each, extents_of(reduce_.axes));

    Values totals = can_store() && !is_one_tuple() ? stored() : unrolled();
    for (Expr& total : totals) total = with_reaches(total, reaches_);
    return totals;
  }

 private:
  void check(std::span<const Axis> axes) const {
    for (const Axis& axis : axes) {
      if (is_index(variable_of(axis)) && std::ranges::count(axes, variable_of(axis), variable_of) == 1) {
        continue;
      }
      call_.fail("got the axis {}, expected distinct axes from reduce_axis", axis);
    }
  }

  void note_reaches(const Expr& value) { std::ranges::copy(reaches_in(value), std::back_inserter(reaches_)); }

  void add_axis(const Axis& axis) {
    if (!axis->range) {
      reduce_.axes.push_back(axis->size);
      return;
    }
    const ExactRange exact = exact_range(*axis->range, reduce_.terms, reaches_);
    reduce_.axes.push_back(exact.axis);
    std::ranges::copy(exact.loaded, std::back_inserter(reduce_.loaded));
    Rewriter rewrite({{axis->range->variable}, {exact.variable}}, without_needless_doubt);
    for (Expr& term : reduce_.terms) term = rewrite(term);
    note_reaches(axis->range->begin);
    note_reaches(axis->range->end);
  }

  /// A read that was clamped may now be known to lie inside its tensor, which is then not empty.
  static Expr without_needless_doubt(const Expr& node) {
    const std::optional<std::vector<Dim>> indices = node->may_be_empty ? static_indices(node) : std::nullopt;
    const auto is_inside = [](const Dim& index, const Dim& extent) {
      return proves_at_most(index + 1, extent);
    };
    const bool is_sure = indices && std::ranges::equal(*indices, tensor_of(node).shape(), is_inside);
    return is_sure ? read(tensor_of(node), node->operands) : node;
  }

  std::vector<Dim> free_indices() const {
    Values values = reduce_.terms;
    std::vector<Dim> own = reduce_.axes;
    for (const Dim& axis : reduce_.axes) values.emplace_back(extent_of(axis));
    for (const CheckedIndex& loaded : reduce_.loaded) {
      values.push_back(loaded.value);
      own.push_back(loaded.index);
    }
    std::vector<Dim> free;
    for (const Expr& value : values) {
      for (const Dim& index : indices_in(value)) {
        if (std::ranges::count(own, index) + std::ranges::count(free, index) == 0) free.push_back(index);
      }
    }
    std::ranges::sort(free, {}, place_in_stage);
    return free;
  }

  bool is_one_tuple() const { return reduce_.combiner && product_of(extents_of(reduce_.axes)) == 1; }

  const AxisRange* range_of(const Dim& variable) const {
    const auto found = std::ranges::find_if(
        reaches_, [&](const Reach& reach) { return reach.range && reach.range->variable == variable; });
    return found != reaches_.end() ? found->range.get() : nullptr;
  }

  /// An outer axis with loaded bounds is stored over all of the tensor that it indexes. That would be far too
  /// much if the stage also had the index that picks its range.
  bool can_store() const {
    const std::vector<Dim> free = free_indices();
    return std::ranges::all_of(free, [&](const Dim& index) {
      if (!is_unbounded(index)) return true;
      const AxisRange* range = range_of(index);
      return range != nullptr &&
             std::ranges::none_of(free, [&](const Dim& other) { return bounds_use(*range, other); });
    });
  }

  Values stored() {
    std::vector<Dim> indices = free_indices();
    std::vector<Dim> places = indices;
    bool may_be_empty = false;
    Stage stage{.body = reduce_};
    for (size_t i = 0; i < indices.size(); ++i) {
      if (!is_unbounded(indices[i])) continue;
      const AxisRange& range = *range_of(indices[i]);
      const Dim room = room_for(range, reaches_).value_or(0);
      indices[i] = new_index("k", room);
      places[i] = max(min(range.origin + range.variable, room - 1), 0);
      may_be_empty |= !proves_at_most(1, room);
      Rewriter rewrite({{range.variable}, {indices[i] - range.origin}}, without_needless_doubt);
      rewrite_body(stage, rewrite);
    }
    Values totals;
    for (const Tensor& total : tensors_for(*stage.as<GeneralReduce>(), indices)) {
      totals.push_back(read(total, {places.begin(), places.end()}, may_be_empty));
    }
    return totals;
  }

  std::vector<Tensor> tensors_for(GeneralReduce reduce, const std::vector<Dim>& indices) {
    const DType dtype = reduce.terms[0].dtype();
    if (!reduce.combiner && std::ranges::none_of(extents_of(reduce.axes), has_index)) {
      return {call_.reduce(reduce.combine, indices, reduce.axes, reduce.terms[0])};
    }
    if (!reduce.combiner) reduce.terms[0] = cast(reduce.terms[0], arithmetic_dtype(dtype));
    Stage all = call_.stage(reduce.terms[0].dtype(), indices);
    all.body = reduce;
    const Expr tuple = element(make_tensor(std::move(all)), indices);
    std::vector<Tensor> totals;
    for (const Expr& term : reduce.terms) {
      Stage component = call_.stage(term.dtype(), indices);
      component.body = Component{tuple, totals.size()};
      totals.push_back(make_tensor(std::move(component)));
    }
    if (totals[0].dtype() != dtype) {
      totals[0] = call_.map_over(indices, cast(element(totals[0], indices), dtype));
    }
    return totals;
  }

  Values unrolled() const {
    const std::vector<Dim> extents = extents_of(reduce_.axes);
    const int64_t count = product_of(extents).constant().value_or(0);
    if (count < 1 || count > most_terms_in_a_term) {
      call_.fail(
          "got a reduction within one whose bounds are loaded, and that uses both its axis and what picks "
          "its "
          "range; expected a constant number of terms up to {}, or a `compute` of its own over all positions",
          most_terms_in_a_term);
    }
    const DType dtype = reduce_.terms[0].dtype();
    Values totals;
    for (int64_t point = 0; point < count; ++point) {
      Rewriter rewrite({reduce_.axes, unflatten(point, extents)});
      Values terms = reduce_.terms;
      for (Expr& term : terms) {
        term = reduce_.combiner ? rewrite(term) : cast(rewrite(term), arithmetic_dtype(dtype));
      }
      totals = point == 0         ? terms
               : reduce_.combiner ? (*reduce_.combiner)(totals, terms)
                                  : Values{make(reduce_.combine, {totals[0], terms[0]})};
    }
    totals[0] = cast(totals[0], dtype);
    return totals;
  }

  Call call_;
  GeneralReduce reduce_;
  std::vector<Reach> reaches_;
};

Expr lifted(Call call, Op combine, const Expr& value, const ReduceAxes& axes) {
  if (!traits(combine).operands.contains(value.dtype())) {
    call.fail("got {}, expected {}", value.dtype(), traits(combine).operands.name);
  }
  return Lifter(std::move(call), combine).lift({typed(value)}, axes)[0];
}

/// Runs the user's function once, on stand-ins of the values' dtypes.
Combiner traced(Call& call, const Reducer& reducer, const Values& values) {
  Combiner combiner;
  for (size_t i = 0; i < values.size(); ++i) {
    const DType dtype = values[i].dtype();
    const auto stand_in = [&](char tuple) {
      return whole_read(
          call.placeholder({}, dtype, formatted("{}{}_{}", std::string(1, tuple), i, dtype), {}));
    };
    combiner.earlier.push_back(stand_in('a'));
    combiner.later.push_back(stand_in('b'));
    const Expr& identity =
        combiner.identity.emplace_back(call.scalar("identity", reducer.identity[i], dtype));
    if (identity->op != Op::constant) call.fail("argument `identity`: got {}, expected a constant", identity);
  }
  combiner.results = reducer.combine(combiner.earlier, combiner.later);
  if (combiner.results.size() != values.size()) {
    call.fail("got {} values from `combine`, expected {}", combiner.results.size(), values.size());
  }
  for (size_t i = 0; i < values.size(); ++i) {
    const Expr& result = combiner.results[i] = adapted(combiner.results[i], values[i].dtype());
    if (result.dtype() == values[i].dtype()) continue;
    call.fail("value {}: got {} from `combine`, expected {}", i, result.dtype(), values[i].dtype());
  }
  for (const Expr& node : post_order(combiner.results)) {
    const auto is_in = [&](const Values& tuple) {
      return std::ranges::count(tuple, node_of(node), node_of) > 0;
    };
    if (node->size.is_constant() &&
        (node->op != Op::read || is_in(combiner.earlier) || is_in(combiner.later))) {
      continue;
    }
    call.fail("got {} in `combine`, expected only its arguments and constants; pass it as one more value",
              node);
  }
  return combiner;
}

Expr bound_of(const Call& call, const Expr& bound) {
  if (!is_integer(bound.dtype())) call.fail("got a bound of dtype {}, expected an integer", bound.dtype());
  const Expr wide = cast(bound.dtype() == u64 ? min(bound, INT64_MAX) : bound, i64);
  return wide->op == Op::constant ? Expr(Dim(static_cast<int64_t>(wide->value))) : wide;
}

}  // namespace

Axis reduce_axis(const Expr& extent, Location caller) {
  Call call("reduce_axis", caller);
  const Expr end = bound_of(call, extent);
  if (!is_fixed(end)) return reduce_axis(0, end, caller);
  call.check_extents({end->size});
  return bare_index(new_index("k", end->size));
}

Axis reduce_axis(const Expr& begin, const Expr& end, Location caller) {
  const Call call("reduce_axis", caller);
  const Expr first = bound_of(call, begin);
  const Expr last = bound_of(call, end);
  const bool is_plain =
      is_fixed(first) && first->size == 0 && is_fixed(last) && proves_nonnegative(last->size);
  return is_plain ? reduce_axis(last, caller) : bare_index(enclosing_range(first, last));
}

Expr sum(const Expr& value, const ReduceAxes& axes, Location caller) {
  return lifted({"sum", caller}, Op::add, value, axes);
}
Expr product(const Expr& value, const ReduceAxes& axes, Location caller) {
  return lifted({"product", caller}, Op::multiply, value, axes);
}
Expr maximum(const Expr& value, const ReduceAxes& axes, Location caller) {
  return lifted({"maximum", caller}, Op::max, value, axes);
}
Expr minimum(const Expr& value, const ReduceAxes& axes, Location caller) {
  return lifted({"minimum", caller}, Op::min, value, axes);
}

Values Reducer::operator()(const Values& values, const ReduceAxes& axes, Location caller) const {
  Call call("reducer", caller);
  if (values.empty() || values.size() != identity.size()) {
    call.fail("got {} values and an identity of {}, expected as many, and at least one", values.size(),
              identity.size());
  }
  return call.blamed([&] {
    // A literal, such as the 1 that counts terms, takes the dtype of its identity.
    Values terms = values;
    for (size_t i = 0; i < terms.size(); ++i) {
      const bool follows =
          terms[i]->is_literal && (is_float(identity[i].dtype()) || !identity[i]->is_literal);
      terms[i] = follows ? adapted(terms[i], identity[i].dtype()) : typed(terms[i]);
    }
    return Lifter(call, Op::add, std::make_shared<const Combiner>(traced(call, *this, terms)))
        .lift(terms, axes);
  });
}

Expr Reducer::operator()(const Expr& value, const ReduceAxes& axes, Location caller) const {
  return (*this)(Values{value}, axes, caller)[0];
}

Reducer reducer(Reducer::Combine combine, Values identity) {
  return {std::move(combine), std::move(identity)};
}

Reducer reducer(const std::function<Expr(const Expr&, const Expr&)>& combine, const Expr& identity) {
  return {[combine](const Values& a, const Values& b) { return Values{combine(a[0], b[0])}; }, {identity}};
}

}  // namespace opsmith
