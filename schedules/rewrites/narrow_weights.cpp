#include "opsmith/schedules/rewrites/narrow_weights.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "opsmith/base/bits.h"
#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/ranges.h"

namespace opsmith::detail {
namespace {

constexpr int word_bits = 32;

/// The length of the runs along `axis` over which `value` does not change, as a block's scale does not.
int64_t run_along(const Expr& value, const Dim& axis) {
  int64_t run = 0;
  for (const Expr& node : post_order({value})) {
    for_each_atom(node->size, [&](const AtomPtr& atom) {
      if (atom->kind == Atom::Kind::quotient && depends_on(atom->a, axis)) {
        run = std::gcd(run, atom->b.constant().value_or(1));
      }
    });
  }
  if (run <= 1) return 1;
  const Dim within = new_index("k", run);
  const Dim which = new_index("k", ceil_div(extent_of(axis), run));
  return uses(Rewriter({{axis}, {(which * run) + within}})(value), within) ? 1 : run;
}

int64_t distinct_elements(const Expr& value) {
  int64_t count = 1;
  for (const Dim& axis : indices_in(value)) {
    count = checked_multiply(count, ceil_div(extent_of(axis), run_along(value, axis)).evaluate());
  }
  return count;
}

int64_t bits_read_by(const Expr& value) {
  int64_t bits = 0;
  std::unordered_map<const Stage*, int64_t> taken;
  for (const Expr& node : post_order({value})) {
    if (node->op != Op::read) continue;
    int64_t& count = taken[stage_of(tensor_of(node))];
    const int64_t more =
        std::min(distinct_elements(node), tensor_of(node).shape().element_count().evaluate() - count);
    count += more;
    bits += more * bit_width(node.dtype());
  }
  return bits;
}

struct Width {
  int bits;
  bool is_signed = false;
};

Width width_of(const Expr& value) {
  if (value.dtype() == boolean) return {1};
  if (is_whole_number(value.dtype())) {
    const auto [low, high] = range_of(value);
    for (int bits = 1; bits < bit_width(value.dtype()); bits *= 2) {
      if (low >= 0 && high < (1LL << bits)) return {bits};
      if (low >= -(1LL << (bits - 1)) && high < (1LL << (bits - 1))) return {bits, true};
    }
  }
  return {bit_width(value.dtype()), is_whole_number(value.dtype()) && lowest(value.dtype()) < 0};
}

class Fields {
 public:
  Fields(const std::vector<Dim>& outer, const Dim& n, const std::vector<Dim>& k_axes)
      : outer_(outer), n_(n), k_axes_(k_axes) {}

  /// It may take half as much again, for what is added to make an axis even.
  bool is_field(const Expr& value) const {
    if (!uses(value, n_) || value->op == Op::size) return false;
    const int64_t bits =
        checked_multiply(distinct_elements(value) * run_along(value, n_), width_of(value).bits);
    return bits > 0 && 2 * bits <= 3 * bits_read_by(value);
  }

  Expr stored(const Expr& field, const StorePanels& store) const {
    // An axis of the panels for each that the field uses, with an element for each run.
    std::vector<Dim> axes;
    Substitution to_runs;
    Substitution from_runs;
    for (const Dim& axis : k_axes_) {
      if (!uses(field, axis)) continue;
      const int64_t run = run_along(field, axis);
      axes.push_back(run == 1 ? axis : new_index("k", ceil_div(extent_of(axis), run)));
      to_runs.set(axis, axes.back() * run);
      from_runs.set(axes.back(), axis / run);
    }
    const Expr value = Rewriter(to_runs)(field);
    const Width width = width_of(field);
    const bool shares_words =
        width.bits < 8 && !axes.empty() && proves_at_most(word_bits / width.bits, 2 * extent_of(axes.back()));
    return Rewriter(from_runs)(shares_words ? in_words(value, axes, width, store)
                                            : one_by_one(value, axes, width, store));
  }

 private:
  Expr in_panels(const Expr& value, const std::vector<Dim>& axes, const StorePanels& store) const {
    std::vector<Dim> outer = outer_;
    std::erase_if(outer, [&](const Dim& axis) { return !uses(value, axis); });
    return store(panels_of(value, outer, n_, axes));
  }

  Expr one_by_one(const Expr& value, const std::vector<Dim>& axes, Width width,
                  const StorePanels& store) const {
    const DType small = width.bits <= 8 ? (width.is_signed ? i8 : u8) : width.is_signed ? i16 : u16;
    const bool shrinks =
        is_integer(value.dtype()) && width.bits <= 16 && size_of(small) < size_of(value.dtype());
    return cast(in_panels(shrinks ? cast(value, small) : value, axes, store), value.dtype());
  }

  /// Neighbours along the last axis share the 32 bits of a lane, so two shifts take a vector of them out.
  /// Each four go to the four bytes, so that one mask leaves them ready for a product of bytes.
  Expr in_words(const Expr& value, std::vector<Dim> axes, Width width, const StorePanels& store) const {
    const bool is_code = is_narrow_float(value.dtype());
    const int count = word_bits / width.bits;
    const int mask = (1 << width.bits) - 1;
    const Dim axis = axes.back();
    const Dim word = axes.back() = new_index("k", ceil_div(extent_of(axis), count));
    const Expr code = cast(is_code ? bitcast(value, u8) : value, i32) & mask;
    const auto shift_of = [&](const Dim& i) { return (i % 4 * 8) + (i % count / 4 * width.bits); };
    Expr bits = constant(0, i32);
    for (int i = 0; i < count; ++i) {
      bits = bits | (Rewriter({{axis}, {min((word * count) + i, extent_of(axis) - 1)}})(code)
                     << shift_of(i).evaluate());
    }
    const Expr loaded = Rewriter({{word}, {axis / count}})(in_panels(bits, axes, store));
    const Dim shift = shift_of(axis);
    const Expr taken = width.is_signed
                           ? loaded << cast(word_bits - width.bits - shift, i32) >> (word_bits - width.bits)
                           : (loaded >> cast(shift, i32)) & mask;
    return is_code ? bitcast(cast(taken, u8), value.dtype()) : cast(taken, value.dtype());
  }

  const std::vector<Dim>& outer_;
  const Dim& n_;
  const std::vector<Dim>& k_axes_;
};

}  // namespace

std::optional<Expr> in_narrow_panels(const Expr& factor, const std::vector<Dim>& outer, const Dim& n,
                                     const std::vector<Dim>& k_axes, const StorePanels& store) {
  const Fields fields(outer, n, k_axes);
  std::vector<Expr> found;
  for (const Expr& node : post_order({factor}, [&](const Expr& node) { return fields.is_field(node); })) {
    if (node->op == Op::size && uses(node, n)) return std::nullopt;
    if (fields.is_field(node)) found.push_back(node);
  }
  Rewriter rewrite;
  for (const Expr& field : found) rewrite.replace(field, fields.stored(field, store));
  return rewrite(factor);
}

}  // namespace opsmith::detail
