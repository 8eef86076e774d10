// In floats, each result carries rounding from all of its tile, and not only from its own window:
//
//   a tile of F(4, 3)   0   0   0   1   1   1e6
//   window 0            ---------                    has to give exactly 0
//   window 1                ---------                must not feel the 1e6,
//   window 2                    ---------            nor must this
//   window 3                        ---------
//
// A pixel's level is the sum over its channels of |x| times the channel's mean |weight|. A window's or a
// tile's is the sum of its pixels'.
//
// A guard lets a tile go this way only if its level is finite and at most `most_contrast` times that of
// its quietest window, and of the tile without its loudest pixel. The others are summed directly, from the
// filters as they were. Filters from which a model may expect exact results give every channel an infinite
// weight, so that all their tiles are.

#include "opsmith/schedules/tiles/winograd.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/panels.h"
#include "opsmith/schedules/analysis/winograd_cost.h"
#include "opsmith/schedules/tiles/winograd_tiles.h"

namespace opsmith::detail {
namespace {

/// An even tile of F(4, 3) has 4 times the level of a window, and 6 at a padded corner. This leaves room for
/// the contrast that photographs give the layers of trained networks.
constexpr double most_contrast = 32;
/// Together these keep every element below 2^120, from which no transform overflows.
constexpr double highest_level = 0x1p96;
constexpr double lowest_weight = 0x1p-24;

class GuardedWinograd : public WinogradTiles {
 public:
  using WinogradTiles::WinogradTiles;

  /// Infinity for a filter whose sums have a sign, a whole value or a zero that rounding would spoil: one
  /// that has a single sign, only integers, or mostly zeros. 0 for any other, and for one that is all zeros.
  Group exactness_group() const {
    Group group{.parallel_axes = {column_},
                .reduction_axes = group_.reduction_axes,
                .nodes = group_.nodes,
                .packs_weights = true};
    const auto count = [&](const Expr& holds) { return add_sum(group, cast(holds, f32)); };
    const Expr positive = count(filter_ > 0);
    const Expr negative = count(filter_ < 0);
    const Expr fractions = count(filter_ != trunc(filter_));
    const Expr is_exact = positive == 0 || negative == 0 || fractions == 0 ||
                          2 * (positive + negative) < count_of(group.reduction_axes);
    group.outer_writes = {
        {exactness_, column_, typed(select(is_exact && positive + negative > 0, INFINITY, 0))}};
    return group;
  }

  Group channel_weight_group() const {
    Group group{.parallel_axes = {channel_},
                .reduction_axes = group_.reduction_axes,
                .nodes = group_.nodes,
                .packs_weights = true};
    group.reduction_axes.back() = column_;
    const Expr total = add_sum(group, abs(filter_) + load(exactness_, column_));
    group.outer_writes = {
        {channel_weights_, channel_, (total / count_of(group.reduction_axes)) + lowest_weight}};
    return group;
  }

  TileFusion guarded_fusion() const {
    const Task task = new_task();
    const Dim& first = task.first;
    const Dim& count = task.count;
    const Tensor levels = new_buffer("levels", f32, points_ * task.size);
    const Tensor is_direct = new_buffer("is_direct", f32, task.size);
    const Tensor direct_count = new_buffer("direct_count", f32, 1);
    const auto as_guard = [](Group part) {
      part.is_guard = true;
      return part;
    };
    const auto unless_all_are_direct = [&](Group part) {
      part.condition = Condition{load(direct_count, 0) < count};
      return part;
    };
    const auto for_each_direct_tile = [&](const std::function<Group(const Dim& tile)>& make_part) {
      const Dim tile = new_index("tile", count);
      Group part = make_part(tile);
      part.condition = Condition{load(is_direct, tile) > 0, {tile}};
      return as_guard(part);
    };
    TileFusion fusion = fusion_of(task);
    fusion.setup = {as_guard(slice_by_slice(level_group(first, count, levels))),
                    as_guard(guard_group(first, count, levels, is_direct)),
                    as_guard(count_group(count, is_direct, direct_count)),
                    unless_all_are_direct(fusion.setup[0]), for_each_direct_tile([&](const Dim& tile) {
                      return slice_by_slice(copy_group(first, tile, task.image));
                    })};
    fusion.parts = {unless_all_are_direct(fusion.parts[0]), unless_all_are_direct(fusion.parts[1]),
                    for_each_direct_tile([&](const Dim& tile) {
                      return direct_group(tile, task.n_block, task.image, task.products);
                    }),
                    fusion.parts[2]};
    fusion.scratch.insert(fusion.scratch.end(), {levels, is_direct, direct_count});
    return fusion;
  }

 private:
  /// The levels of one point lie together, for the guard to take a vector of tiles at a time.
  Dim level_offset(const Tensor& levels, const Dim& tile, const std::vector<Dim>& within) const {
    return (point_at(within) * (levels.shape()[0] / points_)) + tile;
  }

  Group level_group(const Dim& first, const Dim& count, const Tensor& levels) const {
    const Dim tile = new_index("i", count);
    const std::vector<Dim> within = new_indices(std::vector<Dim>(rank(), m_ + 2));
    Group group{.parallel_axes = within, .reduction_axes = {channel_}};
    const Expr level =
        add_sum(group, abs(element_of(first + tile, within)) * load(channel_weights_, channel_));
    group.parallel_axes.insert(group.parallel_axes.begin(), tile);
    group.outer_writes = {{levels, level_offset(levels, tile, within), level}};
    return group;
  }

  Group guard_group(const Dim& first, const Dim& count, const Tensor& levels, const Tensor& is_direct) const {
    const Dim tile = new_index("i", count);
    const Exprs pixels = at_each_point(rank(), m_ + 2, [&](const std::vector<Dim>& within) {
      return load(levels, level_offset(levels, tile, within));
    });
    const Exprs windows = along_each_axis(pixels, rank(), m_ + 2, [](const Exprs& line) {
      Exprs sums;
      for (size_t i = 2; i < line.size(); ++i) sums.push_back(line[i - 2] + line[i - 1] + line[i]);
      return sums;
    });
    const Expr whole = std::accumulate(pixels.begin() + 1, pixels.end(), pixels[0]);

    Substitution batch;
    const std::vector<Dim> corner = locate(first + tile, batch);
    // A huge pixel that lies in every window would still drown the results whose weight for it is tiny.
    Expr peak = pixels[0];
    for (const Expr& pixel : pixels) peak = select(pixel > peak, pixel, peak);
    Expr quietest = min(whole - peak, highest_level / most_contrast);
    for (int64_t window = 0; window < std::ssize(windows); ++window) {
      const std::vector<Dim> within = unflatten(window, std::vector<Dim>(rank(), m_));
      Expr has_result = true;
      for (size_t i = 0; i < rank(); ++i) {
        has_result = has_result && Expr(corner[i] + within[i]) < extent_of(image_.slides[i].output);
      }
      quietest = select(has_result && windows[window] < quietest, windows[window], quietest);
    }
    return {.parallel_axes = {tile},
            .outer_writes = {{is_direct, tile, cast(!(whole <= quietest * most_contrast), f32)}}};
  }

  static Group count_group(const Dim& count, const Tensor& is_direct, const Tensor& direct_count) {
    Group group{.reduction_axes = {new_index("k", count)}};
    group.outer_writes = {{direct_count, 0, add_sum(group, load(is_direct, group.reduction_axes[0]))}};
    return group;
  }

  /// A tile that is summed directly has its own elements in the place of their transform.
  Group copy_group(const Dim& first, const Dim& tile, const Planes& image) const {
    const std::vector<Dim> within = new_indices(std::vector<Dim>(rank(), m_ + 2));
    Group group{.parallel_axes = within,
                .outer_writes = {{image.buffer, image.offset(point_at(within), tile, channel_),
                                  element_of(first + tile, within)}}};
    group.parallel_axes.push_back(channel_);
    return group;
  }

  /// It writes over what interpolation made of that tile.
  Group direct_group(const Dim& tile, const Dim& n_block, const Planes& image, const Planes& results) const {
    const std::vector<Dim> result = new_indices(std::vector<Dim>(rank(), m_));
    std::vector<Dim> within = result;
    for (size_t i = 0; i < rank(); ++i) within[i] = within[i] + image_.slides[i].tap;
    const Dim column = part_of(extent_of(column_), n_block * width_, width_);
    const Expr filter = Rewriter({{column_}, {(n_block * width_) + column}})(filter_);

    Group group{.parallel_axes = result, .reduction_axes = group_.reduction_axes};
    group.parallel_axes.push_back(column);
    const Expr total =
        add_sum(group, load(image.buffer, image.offset(point_at(within), tile, channel_)) * filter);
    group.outer_writes = {
        {results.buffer, results.offset(flatten(result, extents_of(result)), tile, column), total}};
    return group;
  }

  Tensor exactness_ = new_buffer("exact filters", f32, extent_of(column_));
  Tensor channel_weights_ = new_buffer("channel weights", f32, extent_of(channel_));
};

/// The factors of a product of words at one `channel`: the image as i16, and the filter as i32. Nothing,
/// unless a word of the image is four neighbouring bytes.
std::optional<std::pair<Expr, Expr>> bytes_apart(const Expr& product, const Dim& word, const Dim& channel) {
  const std::vector<Expr> bytes = loads_in({product->operands[0]});
  const Dim first = bytes[0]->operands[0]->size;
  for (size_t i = 0; i < bytes.size(); ++i) {
    if (bytes[i]->operands.size() > 1 || bytes[i]->operands[0]->size != first + static_cast<int64_t>(i)) {
      return std::nullopt;
    }
  }
  if (bytes.size() != 4 || stride_of(first, word) != Dim(4)) return std::nullopt;
  const Expr weights = Rewriter({{word}, {channel / 4}})(product->operands[1]);
  return std::pair(cast(load(tensor_of(bytes[0]), first - (4 * word) + channel), i16),
                   weights << cast(24 - (channel % 4 * 8), i32) >> 24);
}

/// Returns the groups that prepare the `filters`.
std::vector<Group> convert_to_winograd(Group& group, const Tensor& filters) {
  const int m = filters->weight_layout.winograd_m;
  if (m == 0 || group.reductions.size() != 1 || !group.inner_writes.empty()) return {};
  const Expr product = group.reductions[0].value;
  if (product->op != Op::multiply && product->op != Op::dot_bytes) return {};
  const Expr filter = product->operands[1];
  if (filter->op != Op::read || !tensor_of(filter).is(filters)) return {};
  const std::vector<Dim> columns = used_by(filter, group.parallel_axes);
  if (columns.size() != 1 || !lies_in_panels(filter, columns[0], group.reduction_axes)) return {};
  const auto windows_of = [&](const Expr& image) {
    return winograd_windows(image, group.parallel_axes, group.reduction_axes);
  };

  if (product->op == Op::dot_bytes) {
    const Dim channel = new_index("k", 4 * extent_of(group.reduction_axes.back()));
    const auto factors = bytes_apart(product, group.reduction_axes.back(), channel);
    const std::optional<Sliding> image = factors ? windows_of(factors->first) : std::nullopt;
    if (!factors || !image) return {};
    const WinogradTiles winograd(group, *image, factors->second, columns[0], channel, m);
    group.tile_fusion = std::make_shared<const TileFusion>(winograd.tile_fusion());
    return {winograd.filter_group()};
  }
  const std::optional<Sliding> image = windows_of(product->operands[0]);
  if (!image) return {};
  const GuardedWinograd winograd(group, *image, filter, columns[0], group.reduction_axes.back(), m);
  group.tile_fusion = std::make_shared<const TileFusion>(winograd.guarded_fusion());
  return {winograd.filter_group(), winograd.exactness_group(), winograd.channel_weight_group()};
}

}  // namespace

std::vector<Group> use_winograd(std::vector<Group> groups) {
  std::vector<Group> converted;
  for (Group& group : groups) {
    for (const Tensor& input : group.inputs()) {
      std::ranges::copy(convert_to_winograd(group, input), std::back_inserter(converted));
    }
    converted.push_back(std::move(group));
  }
  return converted;
}

}  // namespace opsmith::detail
