// A task copies its tile of the image, padding and all, into a *patch*. Seen as one long run, the patch turns
// each tap into a plain shift, so a vector of results may span several short rows. With a 3 x 3 window on
// rows of 4:
//
//   patch   0 0 0 0 0 0 | 0 a b c d 0 | 0 e f g h 0 | ...      tap (u, v) is a shift by 6*u + v
//   totals  y y y y . . | y y y y . . | y y y y                those at the dots are never read
//
// Where whole vectors cover a row with less to spare than that, each row starts a vector of its own.
// With a stride of 2, the even and the odd pixels go to planes of their own, and each tap is a shift in one.
//
//   parallel batch, tile of pixels, block of filters:
//     for each block of channels:
//       copy the patch
//       for each MR filters:
//         for each NR pixels of the run:
//           sums[MR, NR] += w[:, channel, tap] * patch[channel, shift + :], in registers
//         after the last block: y = epilogue(totals)

#include "opsmith/schedules/cpu/stencil.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "opsmith/base/memory.h"
#include "opsmith/schedules/analysis/estimates.h"
#include "opsmith/schedules/analysis/guards.h"
#include "opsmith/schedules/analysis/panels.h"
#include "opsmith/schedules/analysis/stencils.h"
#include "opsmith/schedules/analysis/tiling.h"
#include "opsmith/schedules/cpu/matmul/register_tile.h"
#include "opsmith/schedules/cpu/vector/bounded_loops.h"
#include "opsmith/schedules/cpu/vector/vectorise.h"

namespace opsmith::detail {
namespace {

// Terms that are summed in registers, between two visits to the totals.
constexpr int64_t terms_with_windows = 288;  // 32 channels of 3 x 3.
constexpr int64_t terms_without = 128;
constexpr int64_t fewest_channels = 8;          // In a block, for each filter.
constexpr int64_t fewest_hiding_filters = 8;    // Whose products take far longer than the copy.
constexpr int64_t most_filters = 96;            // In a task. Each further task copies the image again.
constexpr int64_t buffer_bytes = l2_bytes / 4;  // For the patch, and again for the totals.
constexpr int64_t fewest_pixels = 256;          // In a task, so that memory is read and written in runs.
constexpr int64_t most_pixels = 2048;           // With one channel, the patch and the totals then fit L1.
constexpr int64_t enough_tasks = 16;            // To share evenly. Past that, threads share the filters too.
constexpr int64_t widest_register_tile = 8;     // In vectors, where there are too few filters for a tall one.
constexpr int64_t most_unrolled_phases = 2;
constexpr int64_t longest_unrolled_window = 7;

/// The size of equal parts of `extent`, each at most `most`.
Dim evenly(const Dim& extent, const Dim& most) {
  return max(ceil_div(extent, max(ceil_div(extent, most), 1)), 1);
}

/// One axis of pixels, as a task sees it.
struct PixelAxis {
  Slide slide;
  Dim size;  // The most results that a task has along it,
  Dim first = 0;
  Dim count = 0;

  /// The patch's elements, in each phase, that `results` neighbours read.
  Dim reach(const Dim& results) const {
    return results + (slide.dilation * (extent_of(slide.tap) - 1) / slide.stride);
  }
  Dim pitch() const { return reach(size); }
};

class StencilWriter {
 public:
  StencilWriter(const Group& group, Stencil stencil, const Machine& machine, Knobs& knobs)
      : group_(group),
        stencil_(std::move(stencil)),
        machine_(machine),
        dtype_(group.reductions[0].value.dtype()),
        lanes_(machine.vector_bytes / size_of(dtype_)),
        filters_(count_of(stencil_.filters)),
        channels_(count_of(stencil_.channels)) {
    nest_.grid = stencil_.batch;
    nest_.threaded_axis = group.threaded_axis;
    block_channels(knobs);
    cut_pixels(knobs);
    lay_out_patch();
    choose_run();
    choose_register_tile(knobs);
    cut_filters();
  }

  LoopNest write() {
    const Dim& written = group_.outer_writes[0].offset;
    // A transposing store needs many filters at once.
    finishes_each_tile_ = estimate_stride(written, pixels_.back().slide.output) <= 1;
    keeps_one_tile_ = finishes_each_tile_ && channel_blocks() == 1;
    const Dim patch_size =
        (channels_per_block_ * plane_) +
        (tile_.vectors * (lanes_ + pixels_.back().pitch() - row_in_run_));  // What the last tile overhangs.
    nest_.scratch = {
        new_buffer("patch", dtype_, patch_size),
        new_buffer("total", dtype_, (keeps_one_tile_ ? tile_.rows : filter_room_) * total_pitch())};
    nest_.registers = {new_buffer("sum", dtype_, tile_.rows * tile_.vectors * lanes_)};

    const Guards guards = guards_of(stencil_.image);
    const Dim i = new_index("i", patch_size);
    const Body fill = map_loops({i}, {{patch(), i, guards.filler.value_or(constant(0, dtype_))}}, machine_);
    // The padding stays from one block of channels to the next, unless the channel says where it lies.
    const bool padding_moves = std::ranges::any_of(guards.margins, [&](const Dim& margin) {
      return std::ranges::any_of(stencil_.channels,
                                 [&](const Dim& axis) { return depends_on(margin, axis); });
    });
    nest_.body = (padding_moves ? Body() : fill) + loop("k_block", channel_blocks(), [&](const Dim& block) {
                   return (padding_moves ? fill : Body()) + copy_patch(block, guards) +
                          loop("m_tile", ceil_div(filter_count_, tile_.rows),
                               [&](const Dim& tile) { return filter_tile(block, tile); });
                 });
    if (!finishes_each_tile_) nest_.body = nest_.body + epilogue(0, filter_count_);
    return nest_;
  }

 private:
  const Tensor& patch() const { return nest_.scratch[0]; }
  const Tensor& totals() const { return nest_.scratch[1]; }
  const Tensor& sums() const { return nest_.registers[0]; }

  int64_t usual_filters() const {
    return std::clamp<int64_t>(std::llround(estimate(filters_)), 1, most_filters);
  }
  Dim channel_blocks() const { return max(ceil_div(channels_, channels_per_block_), 1); }
  Dim channels_in(const Dim& block) const {
    return proves_multiple(channels_, channels_per_block_) && channels_.is_constant()
               ? channels_per_block_
               : min(channels_per_block_, channels_ - (block * channels_per_block_));
  }

  template <class Part>
  std::vector<Dim> for_each_pixel_axis(const Part& part) const {
    std::vector<Dim> dims(pixels_.size());
    std::ranges::transform(pixels_, dims.begin(), part);
    return dims;
  }
  std::vector<Dim> strides() const {
    return for_each_pixel_axis([](const PixelAxis& axis) { return axis.slide.stride; });
  }
  std::vector<Dim> pitches() const { return for_each_pixel_axis(&PixelAxis::pitch); }

  /// An odd number of cache lines keeps the channels out of each other's sets.
  void lay_out_patch() {
    const int64_t line = cache_line_bytes / size_of(dtype_);
    phase_size_ = named_size(nest_, "phase", product_of(pitches()));
    plane_ =
        line * named_size(nest_, "lines", (ceil_div(product_of(strides()) * phase_size_, line) / 2 * 2) + 1);
  }
  Dim patch_offset(const Dim& channel, const std::vector<Dim>& phases, const std::vector<Dim>& places) const {
    return (channel * plane_) + (flatten(phases, strides()) * phase_size_) + flatten(places, pitches());
  }

  /// The last two axes of pixels are taken as one *run*. The others are loops round it.
  size_t outer_axes() const { return pixels_.size() - std::min<size_t>(pixels_.size(), 2); }
  Dim run_length(Dim PixelAxis::* length) const {
    const Dim rows = pixels_.size() > 1 ? pixels_.end()[-2].*length : 1;
    return ((rows - 1) * row_in_run_) + pixels_.back().*length;
  }
  /// Where a vector of the run lies in the patch.
  Dim in_patch(const Dim& column) const {
    const Dim pitch = pixels_.back().pitch();
    return row_in_run_ == pitch ? column : column + (column / row_in_run_ * (pitch - row_in_run_));
  }
  /// Finding a vector's row takes a division, which by an unknown size only a long sum hides.
  void choose_run() {
    const PixelAxis& inner = pixels_.back();
    const bool may_skip = pixels_.size() > 1 && inner.pitch() != inner.size &&
                          (inner.size.is_constant() || channels_per_block_ >= fewest_channels);
    row_in_run_ = may_skip
                      ? named_size(nest_, "row", min(inner.pitch(), ceil_div(inner.size, lanes_) * lanes_))
                      : inner.pitch();
  }
  std::vector<Dim> total_extents() const {
    std::vector<Dim> extents = for_each_pixel_axis(&PixelAxis::size);
    extents.resize(outer_axes());
    extents.push_back(ceil_div(run_length(&PixelAxis::size), lanes_ * tile_.vectors) * lanes_ *
                      tile_.vectors);
    return extents;
  }
  Dim total_pitch() const { return product_of(total_extents()) + lanes_; }
  Dim total_offset(const Dim& first_filter, const Dim& filter, std::vector<Dim> outer,
                   const Dim& in_run) const {
    outer.push_back(in_run);
    return (((keeps_one_tile_ ? 0 : first_filter) + filter) * total_pitch()) +
           flatten(outer, total_extents());
  }

  /// With few filters, copying is most of the work. That goes best in long runs, and so in few channels.
  void block_channels(Knobs& knobs) {
    const int64_t taps = count_of(stencil_.taps()).evaluate();
    const int64_t usual =
        std::min(taps > 1 ? terms_with_windows : terms_without, taps * fewest_channels * usual_filters());
    const Dim terms =
        knobs.choose({"tile_depth", 1, 4096, "the terms of each sum that are taken at a time"}, usual);
    const Dim most = max(terms / taps, 1);
    channels_per_block_ = (channels_.is_constant() ? evenly(channels_, most) : most).evaluate();
  }

  int64_t usual_pixels() const {
    int64_t phases = 1;
    // A size that is not known may well be small.
    const auto at_least = [](const Dim& size) { return estimate(size.is_constant() ? size : panel_width); };
    double all = at_least(count_of(stencil_.batch));
    for (const Slide& slide : stencil_.pixels) {
      phases *= slide.stride;
      all *= at_least(capacity_of(slide.output));
    }
    const int64_t kept_filters = channel_blocks() == 1 ? 1 : usual_filters();
    const int64_t fitting =
        buffer_bytes / size_of(dtype_) / std::max(channels_per_block_ * phases, kept_filters);
    const double tasks = machine_.threads == 1 ? 1 : enough_tasks;
    const auto shared = static_cast<int64_t>(std::min<double>(all / tasks, most_pixels));
    return std::max(std::min(fitting, shared), fewest_pixels);
  }

  /// Where copying is most of the work, the axes outside this one should get tiles well beyond their halos.
  int64_t room_for_halos(const Slide& inner) const {
    int64_t room = 1;
    for (const Slide* slide = stencil_.pixels.data();
         slide != &inner && usual_filters() < fewest_hiding_filters; ++slide) {
      const double halo = estimate(PixelAxis{*slide}.reach(0));
      room *= std::llround(std::clamp(2 * halo, 1.0, std::max(estimate(extent_of(slide->output)), 1.0)));
    }
    return room;
  }

  void cut_pixels(Knobs& knobs) {
    Dim room = choose_tile(knobs, "pixels", usual_pixels());
    for (const Slide& slide : stencil_.pixels | std::views::reverse) {
      const Dim& extent = extent_of(slide.output);
      const Dim capacity = capacity_of(slide.output);
      Dim size = evenly(
          capacity, max(room / room_for_halos(slide), pixels_.empty() ? min(room, fewest_pixels / 2) : 1));
      if (pixels_.empty() && size != capacity && size.is_constant()) size = ceil_div(size, lanes_) * lanes_;
      PixelAxis axis{slide, named_size(nest_, "pixels", size)};
      const bool is_whole = size == capacity;
      Dim tile = 0;
      if (!is_whole || !proves_at_most(1, extent)) {
        tile = new_index("tile", ceil_div(extent, axis.size));
        nest_.grid.insert(nest_.grid.begin() + std::ssize(stencil_.batch), tile);
      }
      if (group_.threaded_axis == slide.output) nest_.threaded_axis = tile;
      axis.first = is_whole ? 0 : tile * axis.size;
      axis.count = is_whole ? extent : min(axis.size, extent - axis.first);
      pixels_.insert(pixels_.begin(), axis);
      room = max(room / size, 1);
    }
  }

  void choose_register_tile(Knobs& knobs) {
    const RegisterTile best =
        best_tile(filters_, ceil_div(run_length(&PixelAxis::size), lanes_),
                  /*has_edge_tiles=*/false, machine_.vector_registers, widest_register_tile);
    tile_ = {knobs.choose({"tile_lines", 1, 16, "the rows of the register tile"}, best.rows).evaluate(),
             knobs
                 .choose({"tile_vectors", 1, 8, "its width in vectors"},
                         std::min(best.vectors, widest_register_tile))
                 .evaluate()};
  }

  void cut_filters() {
    const Dim tiles = ceil_div(filters_, tile_.rows);
    const Dim other_tasks = count_of(nest_.grid);
    Dim blocks = max(ceil_div(filters_, most_filters), 1);
    if (!has_index(other_tasks * tiles) && !proves_at_most(enough_tasks, other_tasks)) {
      const Dim unit = ceil_div(machine_.threads, max(other_tasks, 1));
      blocks = max(unit * ceil_div(blocks, unit), 1);
    }
    const Dim each = has_index(tiles) ? ceil_div(most_filters, tile_.rows) : max(ceil_div(tiles, blocks), 1);
    filter_room_ = tile_.rows * (tiles == 1 ? 1 : named_size(nest_, "more_tiles", each));
    const Dim count = ceil_div(filters_, filter_room_);
    const Dim block = count == 1 ? 0 : nest_.grid.emplace_back(new_index("m_block", count));
    if (std::ranges::count(stencil_.filters, group_.threaded_axis) > 0) nest_.threaded_axis = block;
    first_filter_ = block * filter_room_;
    filter_count_ = min(filter_room_, filters_ - first_filter_);
    const Dim results = product_of(for_each_pixel_axis(&PixelAxis::size)) * usual_filters();
    if (channels_ == 1) nest_.tiles_per_task = max(most_pixels / results, 1);
  }

  Body copy_patch(const Dim& block, const Guards& guards) const {
    const auto copy_phase = [&](const Dim& last_phase) {
      std::vector<Dim> phases;
      std::vector<Dim> places;
      std::vector<Dim> axes;
      std::vector<Dim> margins;
      const Dim channel = channels_ == 1 ? 0 : new_index("i", channels_in(block));
      Substitution in_image = at(stencil_.channels, (block * channels_per_block_) + channel);
      for (const PixelAxis& axis : pixels_) {
        const int64_t stride = axis.slide.stride;
        phases.push_back(&axis == &pixels_.back() ? last_phase
                         : stride == 1            ? 0
                                                  : axes.emplace_back(new_index("phase", stride)));
        places.push_back(new_index("i", axis.reach(axis.count)));
        const Dim position = ((axis.first + places.back()) * stride) + phases.back();
        in_image.set(axis.slide.place, position);
        if (stride > 1) margins.push_back(extent_of(axis.slide.place) - 1 - position);
      }
      if (channels_ != 1) axes.push_back(channel);
      std::ranges::copy(places, std::back_inserter(axes));
      const Expr image = Rewriter(in_image)(stencil_.image);
      for (const Dim& margin : guards.margins) margins.push_back(in_image(margin));
      return loops_within(margins, axes, {patch(), patch_offset(channel, phases, places), image}, machine_);
    };
    const int64_t phases = pixels_.back().slide.stride;
    if (phases > most_unrolled_phases) return loop("phase", phases, copy_phase);
    Body body;
    for (int64_t phase = 0; phase < phases; ++phase) body = body + copy_phase(phase);
    return body;
  }

  static Substitution at(const std::vector<Dim>& axes, const Dim& position) {
    return {axes, unflatten(position, extents_of(axes))};
  }

  /// MR filters against all of the patch. After the last block of channels, their results are finished.
  Body filter_tile(const Dim& block, const Dim& tile) {
    const Dim first = tile * tile_.rows;
    std::vector<Dim> outer(outer_axes());
    for (size_t i = 0; i < outer.size(); ++i) outer[i] = new_index("i", pixels_[i].count);
    const int64_t width = lanes_ * tile_.vectors;
    const Body run = loop("n_tile", ceil_div(run_length(&PixelAxis::count), width), [&](const Dim& n_tile) {
      return register_tile(block, first, outer, n_tile * width);
    });
    Body body = {NoInline{nest(outer, run)}};
    if (!finishes_each_tile_) return body;
    return body + if_at_most(channel_blocks(), block + 1,
                             [&] { return epilogue(first, min(tile_.rows, filter_count_ - first)); });
  }

  /// A step that makes a write for each of the register tile's sums.
  Body for_each_sum(const std::function<Write(int64_t row, int64_t column, const Dim& lane, const Dim& slot)>&
                        write) const {
    return step(lanes_, [&](const Dim& lane) {
      std::vector<Write> writes;
      writes.reserve(tile_.rows * tile_.vectors);
      for (int64_t i = 0; i < tile_.rows * tile_.vectors; ++i) {
        writes.push_back(write(i / tile_.vectors, i % tile_.vectors * lanes_, lane, (i * lanes_) + lane));
      }
      return writes;
    });
  }

  Body register_tile(const Dim& block, const Dim& first_filter, const std::vector<Dim>& outer,
                     const Dim& first_column) const {
    const Op combine = group_.reductions[0].combine;
    const Dim channel = new_index("k", channels_in(block));
    const auto one_tap = [&](const Dim& last_tap) {
      std::vector<Dim> phases;
      std::vector<Dim> places = outer;
      places.resize(pixels_.size());
      Substitution term = at(stencil_.channels, (block * channels_per_block_) + channel);
      for (size_t i = 0; i < pixels_.size(); ++i) {
        const Slide& slide = pixels_[i].slide;
        const Dim tap = i + 1 == pixels_.size() ? last_tap : extent_of(slide.tap) == 1 ? 0 : slide.tap;
        term.set(slide.tap, tap);
        phases.push_back(tap * slide.dilation % slide.stride);
        places[i] = places[i] + (tap * slide.dilation / slide.stride);
      }
      const Dim start = patch_offset(channel, phases, places);
      std::vector<Expr> weights;
      for (int64_t row = 0; stencil_.weight && row < tile_.rows; ++row) {
        Dim filter = first_filter_ + first_filter + row;
        if (!proves_multiple(filters_, tile_.rows)) filter = min(filter, filters_ - 1);
        weights.push_back(Rewriter(at(stencil_.filters, filter))(Rewriter(term)(*stencil_.weight)));
      }
      return for_each_sum([&](int64_t row, int64_t column, const Dim& lane, const Dim& slot) -> Write {
        const Expr pixel = load(patch(), start + in_patch(first_column + column) + lane);
        const Expr sum = load(sums(), slot);
        if (weights.empty()) return {sums(), slot, make(combine, {sum, pixel})};
        return {sums(), slot, product_added(pixel, weights[row], sum)};
      });
    };
    std::vector<Dim> looped = stencil_.taps();
    const int64_t last_taps = extent_of(looped.back()).evaluate();
    looped.back() = channel;
    std::ranges::rotate(looped, looped.end() - 1);
    std::erase_if(looped, [&](const Dim& axis) { return axis != channel && extent_of(axis) == 1; });
    const Body taps = unrolled_loop(
        "k", last_taps, last_taps <= longest_unrolled_window ? last_taps : 1,
        [](const Dim&) { return Body(); }, one_tap);

    const Expr identity = constant(identity_of(combine, dtype_), dtype_);
    return for_each_sum([&](int64_t, int64_t, const Dim&, const Dim& slot) -> Write {
             return {sums(), slot, identity};
           }) +
           nest(looped, taps) +
           for_each_sum([&](int64_t row, int64_t column, const Dim& lane, const Dim& slot) -> Write {
             const Dim place = total_offset(first_filter, row, outer, first_column + column + lane);
             const Expr sum = load(sums(), slot);
             return {totals(), place,
                     select(Expr(block) < 1, sum, make(combine, {load(totals(), place), sum}))};
           });
  }

  /// The maps after the reduction, and the stores, for some of the task's filters.
  Body epilogue(const Dim& first_filter, const Dim& count) {
    const Dim filter = filters_ == 1 ? 0 : new_index("i", count);
    Substitution in_task = at(stencil_.filters, first_filter_ + first_filter + filter);
    std::vector<Dim> axes = new_indices(for_each_pixel_axis(&PixelAxis::count));
    for (size_t i = 0; i < axes.size(); ++i) in_task.set(pixels_[i].slide.output, pixels_[i].first + axes[i]);
    const std::vector<Dim> outer(axes.begin(), axes.begin() + static_cast<ptrdiff_t>(outer_axes()));
    const Dim in_run = (axes.size() > 1 ? axes.end()[-2] * row_in_run_ : 0) + axes.back();
    Rewriter rewrite(in_task);
    rewrite.replace(group_.reductions[0].total,
                    load(totals(), total_offset(first_filter, filter, outer, in_run) + hidden_zero(nest_)));
    if (filters_ != 1) axes.insert(axes.begin(), filter);
    return merged_loops(axes, rewritten(group_.outer_writes, rewrite), machine_);
  }

  const Group& group_;
  Stencil stencil_;
  Machine machine_;
  DType dtype_;
  int64_t lanes_;
  Dim filters_;
  Dim channels_;
  int64_t channels_per_block_ = 0;
  std::vector<PixelAxis> pixels_;
  Dim phase_size_;  // In the patch,
  Dim plane_;       // and of all the phases of one channel.
  Dim row_in_run_;  // From one row's first result to the next's.
  RegisterTile tile_ = {};
  Dim filter_room_;  // The most filters that a task has, in whole register tiles.
  Dim first_filter_;
  Dim filter_count_;
  bool finishes_each_tile_ = false;  // Or else all of the task's filters at the end.
  bool keeps_one_tile_ = false;      // In the totals.
  LoopNest nest_ = {.rule = "stencil"};
};

}  // namespace

LoopNest stencil_rule(const Group& group, const Machine& machine, Knobs& knobs) {
  std::optional<Stencil> stencil = find_stencil(group);
  if (!stencil) throw InternalError("a group that is no stencil was classified as one");
  return StencilWriter(group, *std::move(stencil), machine, knobs).write();
}

}  // namespace opsmith::detail
