#include "opsmith/dsl/recurrence.h"

#include <algorithm>

#include "opsmith/dsl/ir/call.h"
#include "opsmith/dsl/ir/steps.h"

namespace opsmith {

using namespace detail;

namespace {

/// Each step sees its part of `x`.
Tensor slice_at(Call& call, const Tensor& x, int axis, const Expr& position) {
  Shape shape = x.shape();
  shape.erase(shape.begin() + axis);
  return call.map(shape, [&](const std::vector<Dim>& indices) {
    std::vector<Expr> at(indices.begin(), indices.end());
    at.insert(at.begin() + axis, position);
    return read(x, at);
  });
}

/// `next` under the very shape of `state`, where only a run can tell that the two agree.
Tensor as_state(Call& call, size_t number, const Tensor& next, const Tensor& state) {
  const auto may_agree = [](const Dim& a, const Dim& b) { return !is_refuted({a, Relation::equal, b, {}}); };
  if (next.dtype() != state.dtype() || !std::ranges::equal(next.shape(), state.shape(), may_agree)) {
    call.fail("state {}: got {} from the step, expected {}, as in `init`", number, next, state);
  }
  for (int axis = 0; axis < state.rank(); ++axis) {
    call.check_size(next.shape()[axis], Relation::equal, state.shape()[axis], [&] {
      return formatted("state {}: {} from the step against {} in `init`, axis {}", number, next, state, axis);
    });
  }
  if (next.shape() == state.shape()) return next;
  return call.map(state.shape(), [&](const std::vector<Dim>& i) { return call.broadcast_element(next, i); });
}

}  // namespace

Scanned scan(const ScanStep& step, const std::vector<Tensor>& init, const std::vector<Tensor>& xs, int axis,
             bool reverse, Location caller) {
  Call call("scan", caller);
  if (xs.empty()) call.fail("argument `xs`: got no sequence, expected at least one");
  const Dim length = xs[0].shape()[call.axis(axis, xs[0].rank())];
  const Expr position = whole_read(carried(call, i64, {}));
  std::vector<Tensor> slices;
  for (const Tensor& x : xs) {
    const int along = call.axis(axis, x.rank());
    call.check_size(x.shape()[along], Relation::equal, length, [&] {
      return formatted("the length of sequence {} ({}) against that of the first ({})", slices.size(), x,
                       xs[0]);
    });
    slices.push_back(slice_at(call, x, along, position));
  }
  std::vector<Tensor> state;
  state.reserve(init.size());
  for (const Tensor& first : init) state.push_back(carried(call, first.dtype(), first.shape()));

  const Scanned made = step(state, slices);
  if (made.state.size() != init.size()) {
    call.fail("got {} states from the step, expected {}, as in `init`", made.state.size(), init.size());
  }
  Recurrence recurrence{{new_index("t", length)}, reverse, position};
  for (size_t i = 0; i < init.size(); ++i) {
    recurrence.first.push_back(whole_read(init[i]));
    recurrence.current.push_back(whole_read(state[i]));
    recurrence.next.push_back(whole_read(as_state(call, i, made.state[i], state[i])));
  }
  std::vector<int> axes;
  for (const Tensor& y : made.ys) {
    recurrence.emitted.push_back(whole_read(y));
    axes.push_back(call.axis(axis, y.rank() + 1));
  }
  const std::vector<Tensor> results = results_of(call, std::move(recurrence), axes);
  const auto first_y = results.begin() + std::ssize(init);
  return {{results.begin(), first_y}, {first_y, results.end()}};
}

std::pair<Tensor, Tensor> scan(
    const std::function<std::pair<Tensor, Tensor>(const Tensor&, const Tensor&)>& step, const Tensor& init,
    const Tensor& xs, int axis, bool reverse, Location caller) {
  const auto with_lists = [&](const std::vector<Tensor>& state, const std::vector<Tensor>& x) {
    const auto [next, y] = step(state[0], x[0]);
    return Scanned{{next}, {y}};
  };
  const Scanned all = scan(with_lists, std::vector{init}, std::vector{xs}, axis, reverse, caller);
  return {all.state[0], all.ys[0]};
}

}  // namespace opsmith
