// A task first copies its tile of the image, padding and all, so the loop over the taps has no edges. That
// loop then takes a *strip* of neighbouring windows at a time, which share most of their loads. With three
// taps and a strip of four:
//
//   padded tile    a b c d e f        six loads, each a vector along the lanes' axis,
//   window 0       a b c              for twelve multiply-adds
//   window 1         b c d
//   window 2           c d e
//   window 3             d e f

#include "opsmith/schedules/cpu/window.h"

#include <algorithm>

#include "opsmith/schedules/analysis/locality.h"
#include "opsmith/schedules/analysis/sliding.h"
#include "opsmith/schedules/analysis/tiling.h"
#include "opsmith/schedules/cpu/vector/vectorise.h"

namespace opsmith::detail {
namespace {

// Its sums leave half of AVX2's registers for the image and the weights.
constexpr int64_t longest_strip = 8;
constexpr int64_t most_unrolled_taps = 7;
constexpr int64_t results_per_tile = 16384;  // 64 KiB of f32, so the padded tile stays in L2.
constexpr int64_t most_strips_per_tile = 4;  // Along their axis, which leaves room for the others.
constexpr int64_t usual_room = 16;           // The guess, once a symbolic size has taken its part of a tile.
// Lanes along channels: a few cache lines of them, or all if that would leave only a sliver.
constexpr int64_t channels_per_tile = 64;
constexpr int64_t most_whole_channels = 96;
constexpr int64_t widest_vector = 16;
// Lanes along a window's axis. Borders are known only along a whole one, so only a very long one is cut.
constexpr int64_t pixels_per_tile = 2048;

/// A size up to `most` that cuts `extent` into equal parts, or nearly, and is a multiple of `unit`.
int64_t even_size(const Dim& extent, int64_t most, int64_t unit) {
  const Dim known = constant_bound(extent).value_or(most);
  return unit * max(ceil_div(ceil_div(known, ceil_div(known, most)), unit), 1).evaluate();
}

class WindowWriter {
 public:
  WindowWriter(const Group& group, WindowReduction window, const Machine& machine, Knobs& knobs)
      : group_(group),
        window_(std::move(window)),
        machine_(machine),
        dtype_(group.reductions[0].value.dtype()),
        lanes_(machine.vector_bytes / size_of(dtype_)),
        axes_(group.parallel_axes) {
    // Lanes follow the image's memory, and a strip follows a window.
    const auto move_to = [&](size_t end, const std::function<bool(const Dim&)>& suits) {
      const auto found = std::find_if(axes_.rend() - static_cast<ptrdiff_t>(end), axes_.rend(), suits);
      if (found != axes_.rend()) {
        std::rotate(found.base() - 1, found.base(), axes_.begin() + static_cast<ptrdiff_t>(end));
      }
    };
    const Group image{.outer_writes = {{group.outer_writes[0].buffer, 0, window_.image.value}}};
    move_to(axes_.size(), [&](const Dim& axis) {
      return contiguity(image, axis) > 0 && !is_too_short_for_lanes(extent_of(axis));
    });
    move_to(axes_.size() - 1, [&](const Dim& axis) { return window_.slide_of(axis) != nullptr; });
    strip_ = even_size(extent_of(strip_axis()), longest_strip, 1);
    cut_into_tiles(knobs);
  }

  LoopNest write() {
    nest_.scratch = {new_buffer("patch", dtype_, product_of(pitches_)),
                     new_buffer("total", dtype_, strip_ * sizes_.back())};
    nest_.registers = {new_buffer("partial", dtype_, strip_ * lanes_)};
    const Body strips = loop("strip", ceil_div(counts_[axes_.size() - 2], strip_), [&](const Dim& strip) {
      return vector_loops(counts_.back(), {lanes_, lanes_},
                          [&](const Lanes& lanes) { return reduce_strip(strip * strip_, lanes); })
                 .both() +
             finish(strip * strip_);
    });
    nest_.body = fill_padded_tile() + nest(outer_, strips);
    return nest_;
  }

 private:
  const Dim& strip_axis() const { return axes_[axes_.size() - 2]; }
  const Tensor& padded_tile() const { return nest_.scratch[0]; }
  const Tensor& totals() const { return nest_.scratch[1]; }
  const Tensor& partials() const { return nest_.registers[0]; }

  /// The image's elements that `count` windows along `axis` pass over.
  Dim reach(const Dim& axis, const Dim& count) const {
    const Slide* slide = window_.slide_of(axis);
    if (slide == nullptr) return count;
    return (slide->stride * (count - 1)) + (slide->dilation * (extent_of(slide->tap) - 1)) + 1;
  }

  void cut_into_tiles(Knobs& knobs) {
    Dim left = choose_tile(knobs, "results", results_per_tile);
    sizes_.resize(axes_.size());
    for (size_t i = axes_.size(); i-- > 0;) {
      const Dim& extent = extent_of(axes_[i]);
      if (i + 1 < axes_.size()) {
        const int64_t unit = i + 2 == axes_.size() ? strip_ : 1;
        const int64_t most = std::max(left.constant().value_or(usual_room), unit);
        sizes_[i] = even_size(extent, unit > 1 ? std::min(most, most_strips_per_tile * unit) : most, unit);
      } else if (window_.slide_of(axes_[i]) == nullptr) {
        sizes_[i] = even_size(
            extent, proves_at_most(extent, most_whole_channels) ? most_whole_channels : channels_per_tile,
            widest_vector);
      } else {
        sizes_[i] = proves_at_most(2 * pixels_per_tile, extent) ? pixels_per_tile : max(most_of(extent), 1);
      }
      left = left / reach(axes_[i], sizes_[i]);
    }
    for (size_t i = 0; i < axes_.size(); ++i) {
      const Dim& extent = extent_of(axes_[i]);
      const bool is_whole = proves_at_most(extent, sizes_[i]) && proves_at_most(1, extent);
      const Dim which =
          is_whole ? 0 : nest_.grid.emplace_back(new_index("tile", ceil_div(extent, sizes_[i])));
      if (group_.threaded_axis == axes_[i]) nest_.threaded_axis = which;
      const bool is_first = proves_at_most(extent, sizes_[i]);
      firsts_.push_back(is_first ? 0 : which * sizes_[i]);
      counts_.push_back(is_first ? extent : min(sizes_[i], extent - firsts_[i]));
      pitches_.push_back(reach(axes_[i], sizes_[i]));
      if (i + 2 < axes_.size()) outer_.push_back(new_index("i", counts_[i]));
    }
    pitches_.back() = ceil_div(pitches_.back(), lanes_) * lanes_;
  }

  /// Windows past the end of a strip repeat the last element, and their results are never read.
  Body fill_padded_tile() const {
    std::vector<Dim> axes;
    Substitution in_tile;
    for (size_t i = 0; i < axes_.size(); ++i) {
      const bool overhangs = axes_[i] == strip_axis() && !proves_multiple(extent_of(axes_[i]), strip_);
      axes.push_back(
          new_index("i", reach(axes_[i], overhangs ? ceil_div(counts_[i], strip_) * strip_ : counts_[i])));
      const Slide* slide = window_.slide_of(axes_[i]);
      const Dim& variable = slide != nullptr ? slide->place : axes_[i];
      const Dim position = (firsts_[i] * (slide != nullptr ? slide->stride : 1)) + axes[i];
      in_tile.set(variable, overhangs ? min(position, extent_of(variable) - 1) : position);
    }
    return map_loops(axes, {{padded_tile(), flatten(axes, pitches_), Rewriter(in_tile)(window_.image.value)}},
                     machine_);
  }

  /// One tap of the window at `within`, which counts from the tile's corner.
  Expr combined(const Expr& partial, std::vector<Dim> within, const Substitution& at_tap) const {
    Substitution point = at_tap;
    for (size_t i = 0; i < axes_.size(); ++i) {
      const Dim position = firsts_[i] + within[i];
      point.set(axes_[i], axes_[i] == strip_axis() ? min(position, extent_of(axes_[i]) - 1) : position);
      if (const Slide* slide = window_.slide_of(axes_[i])) {
        within[i] = (slide->stride * within[i]) + (slide->dilation * at_tap(slide->tap));
      }
    }
    const Expr element = load(padded_tile(), flatten(within, pitches_));
    if (!window_.weight) return make(group_.reductions[0].combine, {partial, element});
    return product_added(element, Rewriter(point)(*window_.weight), partial);
  }

  Body reduce_strip(const Dim& first, const Lanes& lanes) const {
    const auto for_each_window = [&](const std::function<Write(int64_t window, const Dim& slot)>& write) {
      std::vector<Write> writes;
      writes.reserve(strip_);
      for (int64_t i = 0; i < strip_; ++i) writes.push_back(write(i, (i * lanes_) + lanes.lane));
      return lanes.step(writes);
    };
    const auto one_tap = [&](const Substitution& at_tap) {
      return for_each_window([&](int64_t window, const Dim& slot) -> Write {
        std::vector<Dim> within = outer_;
        within.insert(within.end(), {first + window, lanes.position});
        return {partials(), slot, combined(load(partials(), slot), within, at_tap)};
      });
    };
    // The taps along the strip are unrolled, so that a load serves each window that it lies in.
    std::vector<Dim> looped = group_.reduction_axes;
    Body taps;
    const Slide* slide = window_.slide_of(strip_axis());
    if (slide != nullptr && proves_at_most(extent_of(slide->tap), most_unrolled_taps)) {
      std::erase(looped, slide->tap);
      for (int64_t i = 0; i < extent_of(slide->tap).evaluate(); ++i) {
        taps = taps + one_tap({{slide->tap}, {i}});
      }
    } else {
      taps = one_tap({});
    }
    const Expr identity = constant(identity_of(group_.reductions[0].combine, dtype_), dtype_);
    return for_each_window([&](int64_t, const Dim& slot) -> Write { return {partials(), slot, identity}; }) +
           nest(looped, taps) + for_each_window([&](int64_t window, const Dim& slot) -> Write {
             return {totals(), (window * sizes_.back()) + lanes.position, load(partials(), slot)};
           });
  }

  Body finish(const Dim& first) {
    const Dim window = new_index("i", min(strip_, counts_[axes_.size() - 2] - first));
    const Dim lane = new_index("j", counts_.back());
    std::vector<Dim> point = outer_;
    point.insert(point.end(), {first + window, lane});
    for (size_t i = 0; i < point.size(); ++i) point[i] = firsts_[i] + point[i];
    Rewriter rewrite({axes_, point});
    rewrite.replace(group_.reductions[0].total,
                    load(totals(), (window * sizes_.back()) + lane + hidden_zero(nest_)));
    return map_loops({window, lane}, rewritten(group_.outer_writes, rewrite), machine_);
  }

  const Group& group_;
  WindowReduction window_;
  Machine machine_;
  DType dtype_;
  int64_t lanes_;
  int64_t strip_ = 0;      // The windows in one.
  std::vector<Dim> axes_;  // The last has the lanes, and the one before it the strips.
  // For each axis: the most windows in a task, this task's first and its count, and the padded tile's length.
  std::vector<Dim> sizes_;
  std::vector<Dim> firsts_;
  std::vector<Dim> counts_;
  std::vector<Dim> pitches_;
  std::vector<Dim> outer_;  // An index within the task for each axis but the last two.
  LoopNest nest_ = {.rule = "window"};
};

}  // namespace

LoopNest window_rule(const Group& group, const Machine& machine, Knobs& knobs) {
  const std::optional<WindowReduction> window = as_window_reduction(group);
  if (!window) throw InternalError("a group that has no window was classified as one");
  return WindowWriter(group, *window, machine, knobs).write();
}

}  // namespace opsmith::detail
