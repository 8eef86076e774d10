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

int64_t SweepBlocks::tap_count() const { return points_of(taps); }
int64_t SweepBlocks::terms_per_turn() const { return unrolling * points_of(written_taps); }

Substitution SweepBlocks::at_term(const Dim& first, const Dim& term) const {
  Substitution point(taps, unflatten(term % tap_count(), extents_of(taps)));
  point.set(cut, first + (term / tap_count()));
  return point;
}

Body SweepBlocks::over_turns(const SweepBlock& block,
                             const std::function<Body(const Dim&, const PointAt&)>& body) const {
  std::vector<Dim> extents = extents_of(taps);
  extents.insert(extents.begin(), block.count);
  extents.back() = extents.back() / unrolling;
  const std::vector<Dim> looped = new_indices(extents, "k");
  return nest(looped, body(flatten(looped, extents), [&](const Dim& term) {
                std::vector<Dim> values = looped;
                values.back() = (values.back() * unrolling) + term;
                Substitution point(taps, {values.begin() + 1, values.end()});
                point.set(cut, block.first + values[0]);
                return point;
              }));
}

Body SweepBlocks::over_terms(const SweepBlock& block, const std::function<Body(const Dim&)>& first,
                             const std::function<Body(const Substitution&, const Dim&)>& body,
                             const std::function<Body(const Substitution&, const Body&)>& around) const {
  std::vector<Dim> looped(taps.begin(), taps.end() - std::ssize(written_taps));
  looped.insert(looped.begin(), new_index("k", block.count));
  const Dim length = extent_of(looped.back());
  looped.pop_back();
  const Dim earlier = flatten(looped, extents_of(looped));
  const auto written = [&](const Dim& k) {
    Body steps;
    for (int64_t tap = 0; tap < points_of(written_taps); ++tap) {
      std::vector<Dim> values = looped;
      values.push_back(k);
      std::ranges::copy(unflatten(tap, extents_of(written_taps)), std::back_inserter(values));
      Substitution point(taps, {values.begin() + 1, values.end()});
      point.set(cut, block.first + values[0]);
      steps = steps + body(point, (((earlier * length) + k) * points_of(written_taps)) + tap);
    }
    return steps;
  };
  const auto start = [&](const Dim& turn) { return first((earlier * (length / unrolling)) + turn); };
  const Body inner = unrolled_loop("k", length, unrolling, start, written);
  if (!around) return nest(looped, inner);
  return {
      Loop{looped[0], around({{cut}, {block.first + looped[0]}}, nest(std::span(looped).subspan(1), inner))}};
}

SweepBlocks with_written_taps(const std::vector<Dim>& sweep, int64_t most_written, int64_t least_per_turn) {
  SweepBlocks blocks{.outer = sweep};
  take_last_axes(blocks.outer, blocks.written_taps, most_written);
  blocks.unrolling = std::max<int64_t>(least_per_turn / points_of(blocks.written_taps), 1);
  return blocks;
}

SweepBlocks cut_into_blocks(SweepBlocks blocks, int64_t terms, bool is_in_panels, int64_t most_taps) {
  blocks.taps = blocks.written_taps;
  if (is_in_panels) take_last_axes(blocks.outer, blocks.taps, most_taps);
  blocks.cut = blocks.outer.back();
  blocks.outer.pop_back();
  int64_t size = (terms + blocks.tap_count() - 1) / blocks.tap_count();
  if (const std::optional<int64_t> length = blocks.depth().constant(); length && is_in_panels) {
    const int64_t count = std::max<int64_t>((*length + (size / 2)) / size, 1);
    const int64_t unit = blocks.taps.empty() ? std::max<int64_t>(blocks.unrolling, 4) : 1;
    size = std::min(rounded_up((*length + count - 1) / count, unit), *length);
  }
  blocks.size = !is_in_panels && !blocks.taps.empty() ? rounded_up(size, 16) : size;  // Cache lines.
  return blocks;
}

}  // namespace opsmith::detail
