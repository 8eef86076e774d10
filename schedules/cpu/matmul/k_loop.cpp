#include "opsmith/schedules/cpu/matmul/k_loop.h"

#include <algorithm>

namespace opsmith::detail {
namespace {

int64_t rounded_up(int64_t count, int64_t unit) { return (count + unit - 1) / unit * unit; }
int64_t points_of(const std::vector<Dim>& axes) { return product_of(extents_of(axes)).evaluate(); }

/// Moves the last of `from` to the front of `to`, while those stay within `limit` points.
void take_last_axes(std::vector<Dim>& from, std::vector<Dim>& to, int64_t limit) {
  while (from.size() > 1 && extent_of(from.back()).is_constant() &&
         proves_at_most(points_of(to) * extent_of(from.back()), limit)) {
    to.insert(to.begin(), from.back());
    from.pop_back();
  }
}

}  // namespace

int64_t KLoop::inner_points() const { return points_of(inner); }
int64_t KLoop::k_per_iteration() const { return unroll * points_of(unrolled_axes); }

Substitution KLoop::at(const Dim& first, const Dim& k) const {
  Substitution point(inner, unflatten(k % inner_points(), extents_of(inner)));
  point.set(blocked, first + (k / inner_points()));
  return point;
}

Body KLoop::for_each_block(const std::function<Body(const KBlock&)>& body) const {
  return nest(outer, loop("k_block", blocks_along_axis(), [&](const Dim& index) {
                const Dim first = index * block_extent;
                const Dim number = (flatten(outer, extents_of(outer)) * blocks_along_axis()) + index;
                return body({first, min(block_extent, extent_of(blocked) - first), number + 1});
              }));
}

Body KLoop::for_each_iteration(const KBlock& block,
                               const std::function<Body(const Dim&, const AtK&)>& body) const {
  std::vector<Dim> extents = extents_of(inner);
  extents.insert(extents.begin(), block.count);
  extents.back() = extents.back() / unroll;
  const std::vector<Dim> looped = new_indices(extents, "k");
  return nest(looped, body(flatten(looped, extents), [&](const Dim& k) {
                std::vector<Dim> values = looped;
                values.back() = (values.back() * unroll) + k;
                Substitution point(inner, {values.begin() + 1, values.end()});
                point.set(blocked, block.first + values[0]);
                return point;
              }));
}

Body KLoop::for_each_k(const KBlock& block, const std::function<Body(const Dim&)>& first,
                       const std::function<Body(const Substitution&, const Dim&)>& body,
                       const std::function<Body(const Substitution&, const Body&)>& around) const {
  std::vector<Dim> looped(inner.begin(), inner.end() - std::ssize(unrolled_axes));
  looped.insert(looped.begin(), new_index("k", block.count));
  const Dim length = extent_of(looped.back());
  looped.pop_back();
  const Dim earlier = flatten(looped, extents_of(looped));
  const auto unrolled_steps = [&](const Dim& k) {
    Body steps;
    for (int64_t i = 0; i < points_of(unrolled_axes); ++i) {
      std::vector<Dim> values = looped;
      values.push_back(k);
      std::ranges::copy(unflatten(i, extents_of(unrolled_axes)), std::back_inserter(values));
      Substitution point(inner, {values.begin() + 1, values.end()});
      point.set(blocked, block.first + values[0]);
      steps = steps + body(point, (((earlier * length) + k) * points_of(unrolled_axes)) + i);
    }
    return steps;
  };
  const auto start = [&](const Dim& iteration) { return first((earlier * (length / unroll)) + iteration); };
  const Body innermost = unrolled_loop("k", length, unroll, start, unrolled_steps);
  if (!around) return nest(looped, innermost);
  return {Loop{looped[0], around({{blocked}, {block.first + looped[0]}},
                                 nest(std::span(looped).subspan(1), innermost))}};
}

KLoop unroll_k(const std::vector<Dim>& k, int64_t most_unrolled, int64_t least_per_iteration) {
  KLoop loop{.outer = k};
  take_last_axes(loop.outer, loop.unrolled_axes, most_unrolled);
  loop.unroll = std::max<int64_t>(least_per_iteration / points_of(loop.unrolled_axes), 1);
  return loop;
}

KLoop block_k(KLoop loop, int64_t kc, bool b_is_packed, int64_t most_inner_points) {
  if (loop.inner.empty()) loop.inner = loop.unrolled_axes;
  if (b_is_packed) take_last_axes(loop.outer, loop.inner, most_inner_points);
  loop.blocked = loop.outer.back();
  loop.outer.pop_back();
  int64_t size = (kc + loop.inner_points() - 1) / loop.inner_points();
  if (const std::optional<int64_t> length = extent_of(loop.blocked).constant(); length && b_is_packed) {
    const int64_t count = std::max<int64_t>((*length + (size / 2)) / size, 1);
    const int64_t unit = loop.inner.empty() ? std::max<int64_t>(loop.unroll, 4) : 1;
    size = std::min(rounded_up((*length + count - 1) / count, unit), *length);
  }
  constexpr int64_t floats_per_cache_line = 16;
  loop.block_extent = !b_is_packed && !loop.inner.empty() ? rounded_up(size, floats_per_cache_line) : size;
  return loop;
}

}  // namespace opsmith::detail
