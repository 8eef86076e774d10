// A task first works out its patch of the image, padding and all, so the loop over the taps has no edges.
// That loop then takes a *strip* of neighbouring windows at a time, which share most of their loads.

#include "opsmith/schedules/cpu/window.h"

#include <algorithm>

#include "opsmith/schedules/analysis/locality.h"
#include "opsmith/schedules/analysis/sliding.h"
#include "opsmith/schedules/analysis/tiling.h"
#include "opsmith/schedules/cpu/vector/vectorise.h"

namespace opsmith::detail {
namespace {

/// The fold's value is the image's element, times a weight if there is one.
struct Window {
  Sliding image;
  std::optional<Expr> weight;

  const Slide* slide_of(const Dim& row) const {
    const auto found = std::ranges::find(image.slides, row, &Slide::row);
    return found != image.slides.end() ? &*found : nullptr;
  }
};

std::optional<Window> window_of(const Group& group) {
  constexpr int64_t most_taps = 1024;  // They are added up in one run.
  if (group.folds.size() != 1 || !group.point_writes.empty() || group.rows.size() < 2 ||
      size_of(group.folds[0].value.dtype()) < 4) {
    return std::nullopt;
  }
  const int64_t taps = product_of(extents_of(group.sweep)).constant().value_or(0);
  if (taps < 2 || taps > most_taps) return std::nullopt;

  const auto slides_over = [&](const Expr& image,
                               const std::optional<Expr>& weight) -> std::optional<Window> {
    const Sliding sliding = find_slides(image, group.rows, group.sweep);
    const auto is_close = [](const Slide& slide) { return slide.stride <= 8 && slide.dilation <= 8; };
    const auto overlaps = [](const Slide& slide) {
      return proves_at_most(slide.stride + 1, extent_of(slide.tap));
    };
    const bool fits = sliding.slides.size() == group.sweep.size() &&
                      std::ranges::all_of(sliding.slides, is_close) &&
                      std::ranges::any_of(sliding.slides, overlaps);
    return fits ? std::optional(Window{sliding, weight}) : std::nullopt;
  };
  const auto& [combine, value, total, is_running] = group.folds[0];
  for (int i = 0; i < 2 && combine == Op::add && value->op == Op::multiply; ++i) {
    if (auto window = slides_over(value->operands[i], value->operands[1 - i])) return window;
  }
  return slides_over(value, std::nullopt);
}

/// A size up to `most` that cuts `extent` into equal parts, or nearly, and is a multiple of `unit`.
int64_t even_size(const Dim& extent, int64_t most, int64_t unit) {
  const Dim known = extent.constant().value_or(most);
  return unit * max(ceil_div(ceil_div(known, ceil_div(known, most)), unit), 1).evaluate();
}

class WindowWriter {
 public:
  WindowWriter(const Group& group, Window window, const Machine& machine, Knobs& knobs)
      : group_(group),
        window_(std::move(window)),
        machine_(machine),
        dtype_(group.folds[0].value.dtype()),
        lanes_(machine.vector_bytes / size_of(dtype_)),
        rows_(group.rows) {
    // Lanes follow the image's memory, and a strip follows a window.
    const auto move_to = [&](size_t end, const std::function<bool(const Dim&)>& suits) {
      const auto found = std::find_if(rows_.rend() - static_cast<ptrdiff_t>(end), rows_.rend(), suits);
      if (found != rows_.rend()) {
        std::rotate(found.base() - 1, found.base(), rows_.begin() + static_cast<ptrdiff_t>(end));
      }
    };
    const Group image{.row_writes = {{group.row_writes[0].buffer, 0, window_.image.value}}};
    move_to(rows_.size(),
            [&](const Dim& row) { return contiguity(image, row) > 0 && !proves_at_most(extent_of(row), 7); });
    move_to(rows_.size() - 1, [&](const Dim& row) { return window_.slide_of(row) != nullptr; });
    strip_ = even_size(extent_of(strip_row()), 8, 1);
    cut_into_patches(knobs);
  }

  LoopNest write() {
    nest_.scratch = {new_buffer("patch", dtype_, product_of(pitches_)),
                     new_buffer("total", dtype_, strip_ * sizes_.back())};
    nest_.registers = {new_buffer("partial", dtype_, strip_ * lanes_)};
    const Body strips = loop("strip", ceil_div(counts_[rows_.size() - 2], strip_), [&](const Dim& strip) {
      return vector_loops(counts_.back(), {lanes_, lanes_},
                          [&](const Lanes& lanes) { return fold_strip(strip * strip_, lanes); })
                 .both() +
             finish(strip * strip_);
    });
    nest_.body = fill_patch() + nest(outer_, strips);
    return nest_;
  }

 private:
  const Dim& strip_row() const { return rows_[rows_.size() - 2]; }
  const Tensor& patch() const { return nest_.scratch[0]; }
  const Tensor& totals() const { return nest_.scratch[1]; }
  const Tensor& partials() const { return nest_.registers[0]; }

  /// The image's elements that `count` windows along `row` pass over.
  Dim reach(const Dim& row, const Dim& count) const {
    const Slide* slide = window_.slide_of(row);
    if (slide == nullptr) return count;
    return (slide->stride * (count - 1)) + (slide->dilation * (extent_of(slide->tap) - 1)) + 1;
  }

  void cut_into_patches(Knobs& knobs) {
    Dim left = choose_tile(knobs, "results", 16384);
    sizes_.resize(rows_.size());
    for (size_t i = rows_.size(); i-- > 0;) {
      const Dim& extent = extent_of(rows_[i]);
      if (i + 1 < rows_.size()) {
        const int64_t unit = i + 2 == rows_.size() ? strip_ : 1;
        const int64_t most = std::max(left.constant().value_or(16), unit);
        sizes_[i] = even_size(extent, unit > 1 ? std::min(most, 4 * unit) : most, unit);
      } else if (window_.slide_of(rows_[i]) == nullptr) {
        sizes_[i] = even_size(extent, proves_at_most(extent, 96) ? 96 : 64, 16);
      } else {  // Borders are known only along a whole axis.
        sizes_[i] = proves_at_most(4096, extent) ? 2048 : max(extent, 1);
      }
      left = left / reach(rows_[i], sizes_[i]);
    }
    for (size_t i = 0; i < rows_.size(); ++i) {
      const Dim& extent = extent_of(rows_[i]);
      const bool is_whole = proves_at_most(extent, sizes_[i]) && proves_at_most(1, extent);
      const Dim which =
          is_whole ? 0 : nest_.grid.emplace_back(new_index("tile", ceil_div(extent, sizes_[i])));
      if (group_.parallel == rows_[i]) nest_.parallel = which;
      const bool is_first = proves_at_most(extent, sizes_[i]);
      firsts_.push_back(is_first ? 0 : which * sizes_[i]);
      counts_.push_back(is_first ? extent : min(sizes_[i], extent - firsts_[i]));
      pitches_.push_back(reach(rows_[i], sizes_[i]));
      if (i + 2 < rows_.size()) outer_.push_back(new_index("i", counts_[i]));
    }
    pitches_.back() = ceil_div(pitches_.back(), lanes_) * lanes_;
  }

  /// Windows past the end of a strip repeat the last element, and their results are never read.
  Body fill_patch() const {
    std::vector<Dim> axes;
    Substitution in_patch;
    for (size_t i = 0; i < rows_.size(); ++i) {
      const bool overhangs = rows_[i] == strip_row() && !proves_multiple(extent_of(rows_[i]), strip_);
      axes.push_back(
          new_index("i", reach(rows_[i], overhangs ? ceil_div(counts_[i], strip_) * strip_ : counts_[i])));
      const Slide* slide = window_.slide_of(rows_[i]);
      const Dim& variable = slide != nullptr ? slide->place : rows_[i];
      const Dim position = (firsts_[i] * (slide != nullptr ? slide->stride : 1)) + axes[i];
      in_patch.set(variable, overhangs ? min(position, extent_of(variable) - 1) : position);
    }
    return map_loops(axes, {{patch(), flatten(axes, pitches_), Rewriter(in_patch)(window_.image.value)}},
                     machine_);
  }

  /// One tap of the window at `within`, which counts from the patch's corner.
  Expr combined(const Expr& partial, std::vector<Dim> within, const Substitution& at_tap) const {
    Substitution point = at_tap;
    for (size_t i = 0; i < rows_.size(); ++i) {
      const Dim position = firsts_[i] + within[i];
      point.set(rows_[i], rows_[i] == strip_row() ? min(position, extent_of(rows_[i]) - 1) : position);
      if (const Slide* slide = window_.slide_of(rows_[i])) {
        within[i] = (slide->stride * within[i]) + (slide->dilation * at_tap(slide->tap));
      }
    }
    const Expr element = load(patch(), flatten(within, pitches_));
    if (!window_.weight) return make(group_.folds[0].combine, {partial, element});
    return product_added(element, Rewriter(point)(*window_.weight), partial);
  }

  Body fold_strip(const Dim& first, const Lanes& lanes) const {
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
    // The taps along the strip are written out, so that a load serves each window that it lies in.
    std::vector<Dim> looped = group_.sweep;
    Body taps;
    const Slide* slide = window_.slide_of(strip_row());
    if (slide != nullptr && proves_at_most(extent_of(slide->tap), 7)) {
      std::erase(looped, slide->tap);
      for (int64_t i = 0; i < extent_of(slide->tap).evaluate(); ++i) {
        taps = taps + one_tap({{slide->tap}, {i}});
      }
    } else {
      taps = one_tap({});
    }
    const Expr identity = constant(identity_of(group_.folds[0].combine, dtype_), dtype_);
    return for_each_window([&](int64_t, const Dim& slot) -> Write { return {partials(), slot, identity}; }) +
           nest(looped, taps) + for_each_window([&](int64_t window, const Dim& slot) -> Write {
             return {totals(), (window * sizes_.back()) + lanes.position, load(partials(), slot)};
           });
  }

  Body finish(const Dim& first) {
    const Dim window = new_index("i", min(strip_, counts_[rows_.size() - 2] - first));
    const Dim lane = new_index("j", counts_.back());
    std::vector<Dim> point = outer_;
    point.insert(point.end(), {first + window, lane});
    for (size_t i = 0; i < point.size(); ++i) point[i] = firsts_[i] + point[i];
    Rewriter rewrite({rows_, point});
    rewrite.replace(group_.folds[0].total,
                    load(totals(), (window * sizes_.back()) + lane + hidden_zero(nest_)));
    return map_loops({window, lane}, rewritten(group_.row_writes, rewrite), machine_);
  }

  const Group& group_;
  Window window_;
  Machine machine_;
  DType dtype_;
  int64_t lanes_;
  int64_t strip_ = 0;      // The windows in one.
  std::vector<Dim> rows_;  // The last has the lanes, and the one before it the strips.
  // For each row: the most windows in a task, this task's first and its count, and the patch's length.
  std::vector<Dim> sizes_;
  std::vector<Dim> firsts_;
  std::vector<Dim> counts_;
  std::vector<Dim> pitches_;
  std::vector<Dim> outer_;  // An index within the task for each row but the last two.
  LoopNest nest_ = {.rule = "window"};
};

}  // namespace

std::optional<LoopNest> window_rule(const Group& group, const Machine& machine, Knobs& knobs) {
  const auto is_fixed = [](const Dim& row) { return !has_index(extent_of(row)); };
  const std::optional<Window> window = window_of(group);
  if (!window || group.row_writes.empty() || !std::ranges::all_of(group.rows, is_fixed)) return std::nullopt;
  return WindowWriter(group, *window, machine, knobs).write();
}

}  // namespace opsmith::detail
