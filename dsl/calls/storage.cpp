#include "opsmith/dsl/storage.h"

#include <algorithm>

#include "opsmith/base/blocking.h"
#include "opsmith/dsl/ir/call.h"

namespace opsmith {

using namespace detail;

namespace {

/// Checks that one side of the map names each axis once, and counts its axes from the front.
void settle_side(const Call& call, std::vector<AxisMove>& moves, Axes AxisMove::* side, const Shape& shape) {
  std::vector<int64_t> seen;
  for (AxisMove& move : moves) {
    for (int64_t& axis : move.*side) seen.push_back(axis = call.axis(axis, shape.rank()));
  }
  std::ranges::sort(seen);
  if (seen.size() != shape.size() || std::ranges::adjacent_find(seen) != seen.end()) {
    call.fail("argument `axes_map`: got the axes [{}], expected each axis of {} once", joined(seen), shape);
  }
}

}  // namespace

Tensor with_format(const Tensor& x, Format format, Format ori_format, Location caller) {
  const Call call("with_format", caller);
  const Layout layout = completed({format, ori_format});

  call.blamed([&] { return stored_shape(x.shape(), x.dtype(), layout); });
  if (x->is_laid_out && x->layout == layout) return x;  // It may be in place, which a copy would not be.
  Stage stage = call.copy(x);
  stage.layout = layout;
  stage.is_laid_out = true;
  return make_tensor(std::move(stage));
}

Tensor in_place(const Tensor& input, const Tensor& value, Location caller) {
  Call call("in_place", caller);
  call.check_same_dtype("value", value, "input", input);
  call.check_same_shape("value", value, "input", input);
  // A scatter is updated where it lies, so a copy of it would cost more than the scatter itself.
  const bool is_scatter = value->as<Scatter>() != nullptr && value.shape() == input.shape();
  Stage stage = is_scatter ? *stage_of(value) : call.copy(value);
  stage.layout = input->layout;
  stage.is_laid_out = true;
  stage.updates = input->updates.value_or(input);
  return make_tensor(std::move(stage));
}

Tensor transdata(const Tensor& x, const Shape& dst_shape, const std::vector<AxisMove>& axes_map,
                 const Expr& pad_value, Location caller) {
  Call call("transdata", caller);
  std::vector<AxisMove> moves = axes_map;
  settle_side(call, moves, &AxisMove::from, x.shape());
  settle_side(call, moves, &AxisMove::to, dst_shape);
  const Expr filler = call.scalar("pad_value", pad_value, x.dtype());

  return call.map(dst_shape, [&](const std::vector<Dim>& i) {
    std::vector<Dim> source(x.rank());
    Expr is_inside = true;
    for (const AxisMove& move : moves) {
      const auto& [from, to] = move;
      const auto check = [&](const Dim& got, Relation relation, const Dim& expected) {
        call.check_size(got, relation, expected, [&] {
          return formatted("axes [{}] of {} to axes [{}] of {}", joined(move.from), x.shape(),
                           joined(move.to), dst_shape);
        });
      };
      if (from.empty() || to.empty() || from.size() + to.size() > 3) {
        call.fail("argument `axes_map`: got [{}] to [{}], expected one axis to one or two, or two to one",
                  joined(from), joined(to));
      }
      const Dim& size = x.shape()[from[0]];
      if (to.size() == 2) {
        const Dim& block = dst_shape[to[1]];
        check(block, Relation::at_least, 1);
        check(dst_shape[to[0]], Relation::equal, ceil_div(size, block));
        // Clamping within the block lets a blocked source see that the block is the same.
        const Dim first = i[to[0]] * block;
        source[from[0]] = first + min(i[to[1]], size - 1 - first);
        is_inside = is_inside && Expr(first + i[to[1]]) < size;
      } else if (from.size() == 2) {
        const Dim& block = x.shape()[from[1]];
        check(dst_shape[to[0]], Relation::at_most, size * block);
        source[from[0]] = i[to[0]] / block;
        source[from[1]] = i[to[0]] % block;
      } else {
        check(dst_shape[to[0]], Relation::equal, size);
        source[from[0]] = i[to[0]];
      }
    }
    return select(is_inside, element(x, source), filler);
  });
}

}  // namespace opsmith
