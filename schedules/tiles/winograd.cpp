// The image is cut into tiles, and both it and the filters are evaluated at a few points. At each point the
// convolution is then a plain matmul of tiles by channels by filters, and the results are
// interpolated from those products. A task does all of that for a block of tiles, in its own memory.
//
// Each result then carries rounding from all of its tile, and not only from its own window:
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

#include "opsmith/base/text.h"
#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/panels.h"
#include "opsmith/schedules/analysis/winograd_cost.h"
#include "opsmith/schedules/ir/machine.h"
#include "opsmith/schedules/tiles/winograd_transforms.h"

namespace opsmith::detail {
namespace {

/// An even tile of F(4, 3) has 4 times the level of a window, and 6 at a padded corner. This leaves room for
/// the contrast that photographs give the layers of trained networks.
constexpr double most_contrast = 32;
/// Together these keep every element below 2^120, from which no transform overflows.
constexpr double highest_level = 0x1p96;
constexpr double lowest_weight = 0x1p-24;

/// Whole register tiles on every target, with few columns to spare.
int64_t width_for(int64_t columns) {
  const auto padded = [&](int64_t width) { return (columns + width - 1) / width * width; };
  return std::min<int64_t>(std::ranges::min({most_winograd_filters, int64_t{48}, int64_t{32}}, {}, padded),
                           padded(panel_width));
}

/// An even number of blocks, each with enough tiles to repay a pass over the filters, and few enough that
/// their transforms stay in L2. One will do if threads can share its filters.
Dim tiles_per_block(const Dim& tiles, size_t rank, bool shares_filters) {
  constexpr int64_t for_any_count = 24;  // Whole register tiles of any usual height.
  if (!tiles.is_constant()) return for_any_count;
  const int64_t most = rank == 1 ? 48 : 28;
  const Dim blocks = shares_filters && proves_at_most(tiles, most) ? 1 : 2 * ceil_div(tiles, 2 * most);
  return max(ceil_div(tiles, blocks), 1);
}

/// An index over the `size` positions from `start`, or as many of them as lie within `extent`.
Dim part_of(const Dim& extent, const Dim& start, int64_t size) {
  return new_index("i", proves_multiple(extent, size) ? size : min(size, extent - start));
}

class Winograd {
 public:
  Winograd(const Group& group, Sliding image, Expr filter, const Dim& column, int m)
      : group_(group),
        image_(std::move(image)),
        filter_(std::move(filter)),
        column_(column),
        channel_(group.reduction_axes.back()),
        m_(m),
        points_(product_of(std::vector<Dim>(rank(), m + 2))),
        batch_(group.parallel_axes),
        width_(width_for(extent_of(column).evaluate())),
        filters_(new_buffer(tensor_of(filter_).name(), f32, product_of(filter_extents()))),
        exactness_(new_buffer("exact filters", f32, extent_of(column))),
        channel_weights_(new_buffer("channel weights", f32, extent_of(channel_))) {
    std::erase(batch_, column);
    for (const Slide& slide : image_.slides) std::erase(batch_, slide.output);
    tile_counts_ = extents_of(batch_);
    for (const Slide& slide : image_.slides) tile_counts_.push_back(ceil_div(extent_of(slide.output), m));
  }

  /// In panels, with all that a block of columns needs in one run.
  Group filter_group() const {
    const std::vector<Dim> extents = filter_extents();
    const std::vector<Dim> at = new_indices(extents);
    const Dim panel = min((at[0] * extents[2]) + at[2], (extent_of(column_) - 1) / panel_width);
    const Exprs taps = at_each_point(rank(), 3, [&](const std::vector<Dim>& tap) {
      Substitution point({column_, channel_}, {(panel * panel_width) + at[4], at[3]});
      for (size_t i = 0; i < rank(); ++i) point.set(image_.slides[i].tap, tap[i]);
      return Rewriter(point)(filter_);
    });
    Group group{.parallel_axes = {at[0], at[2], at[3], at[4]}, .nodes = group_.nodes, .packs_weights = true};
    group.outer_writes = writes_of(
        along_each_axis(taps, rank(), 3, [&](const Exprs& line) { return transform_filter(line, m_); }),
        filters_, [&](int64_t point) { return flatten({at[0], point, at[2], at[3], at[4]}, extents); });
    return group;
  }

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

  TileFusion tile_fusion() const {
    const Dim tiles = product_of(tile_counts_);
    const Dim size = tiles_per_block(tiles, rank(), /*shares_filters=*/filter_extents()[0] != 1);
    const Dim block = new_index("block", ceil_div(tiles, size));
    const Dim first = block * size;
    const Dim count = proves_multiple(tiles, size.evaluate()) ? size : min(size, tiles - first);

    // Threads that would be left idle share the columns, and each transform the block's tiles again.
    const Dim n_blocks = filter_extents()[0];
    const Dim threads = run_time_threads();
    const Dim each = max(ceil_div(n_blocks, ceil_div(threads, max(extent_of(block), 1))), 1);
    const Dim n_task = new_index("n_task", ceil_div(n_blocks, each));
    const Dim n_step = new_index("n_block", min(each, n_blocks - (n_task * each)));
    const Dim n_block = (n_task * each) + n_step;

    const Planes image(points_, size, extent_of(channel_));
    const Planes products(points_, size, width_);
    const Tensor levels = new_buffer("levels", f32, points_ * size);
    const Tensor is_direct = new_buffer("is_direct", f32, size);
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
    return {.rule = formatted("Winograd F({}, 3)", m_),
            .grid = {block, n_task},
            .setup = {as_guard(slice_by_slice(level_group(first, count, levels))),
                      as_guard(guard_group(first, count, levels, is_direct)),
                      as_guard(count_group(count, is_direct, direct_count)),
                      unless_all_are_direct(slice_by_slice(image_group(first, count, image))),
                      for_each_direct_tile(
                          [&](const Dim& tile) { return slice_by_slice(copy_group(first, tile, image)); })},
            .block_axes = {n_step},
            .parts = {unless_all_are_direct(matmul_group(count, n_block, image, products)),
                      unless_all_are_direct(interpolation_group(count, products)),
                      for_each_direct_tile(
                          [&](const Dim& tile) { return direct_group(tile, n_block, image, products); }),
                      stores_rows() ? row_store_group(first, count, n_block, products)
                                    : store_group(first, count, n_block, products)},
            .scratch = {image.buffer, products.buffer, levels, is_direct, direct_count},
            .group_count = 1};
  }

 private:
  /// For each point, a matrix of tiles by channels.
  struct Planes {
    // The extra cache line keeps the planes out of each other's sets.
    Planes(const Dim& points, const Dim& tiles, const Dim& channels)
        : row(channels),
          plane(((ceil_div(tiles * channels, 32) * 2) + 1) * 16),
          buffer(new_buffer("planes", f32, points * plane)) {}
    Dim offset(const Dim& point, const Dim& tile, const Dim& channel) const {
      return (point * plane) + (tile * row) + channel;
    }

    Dim row;
    Dim plane;
    Tensor buffer;
  };

  size_t rank() const { return image_.slides.size(); }

  std::vector<Dim> filter_extents() const {
    return {ceil_div(extent_of(column_), width_), points_, width_ / panel_width, extent_of(channel_),
            panel_width};
  }

  static std::vector<Write> writes_of(const Exprs& values, const Tensor& buffer,
                                      const std::function<Dim(int64_t point)>& offset) {
    std::vector<Write> writes;
    for (const Expr& value : values) writes.push_back({buffer, offset(std::ssize(writes)), value});
    return writes;
  }

  /// In three dimensions, the channels are those of several slices, which lie apart.
  Group slice_by_slice(const Group& group) const {
    std::vector<Dim> sizes;
    for (const Expr& node : post_order({image_.value})) sizes.push_back(node->size);
    return divisor_of(channel_, sizes) ? simplify_axes(group) : group;
  }

  /// Sets the batch axes for a tile, and returns its first position along each window's axis.
  std::vector<Dim> locate(const Dim& tile, Substitution& point) const {
    std::vector<Dim> place = unflatten(tile, tile_counts_);
    for (size_t i = 0; i < batch_.size(); ++i) point.set(batch_[i], place[i]);
    place.erase(place.begin(), place.begin() + std::ssize(batch_));
    for (Dim& position : place) position = position * m_;
    return place;
  }

  /// Returns what stands for the sum of `value` over the group's reduction axes.
  static Expr add_sum(Group& group, const Expr& value) {
    return group.reductions.emplace_back(Reduction{Op::add, value, read(new_buffer("total", f32, 1), {})})
        .total;
  }

  Dim point_at(const std::vector<Dim>& within) const {
    return flatten(within, std::vector<Dim>(rank(), m_ + 2));
  }

  /// A tile that hangs over the edge repeats the last element, which only results past the edge depend on.
  Expr element_of(const Dim& tile, const std::vector<Dim>& within) const {
    Substitution point;
    const std::vector<Dim> corner = locate(tile, point);
    for (size_t i = 0; i < rank(); ++i) {
      const Slide& slide = image_.slides[i];
      const Dim position = corner[i] + within[i];
      point.set(slide.place, proves_multiple(extent_of(slide.output), m_)
                                 ? position
                                 : min(position, extent_of(slide.place) - 1));
    }
    return Rewriter(point)(image_.value);
  }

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

  Group image_group(const Dim& first, const Dim& count, const Planes& image) const {
    const Dim tile = new_index("i", count);
    const Exprs elements = at_each_point(
        rank(), m_ + 2, [&](const std::vector<Dim>& within) { return element_of(first + tile, within); });
    return {
        .parallel_axes = {tile, channel_},
        .outer_writes = writes_of(along_each_axis(elements, rank(), m_ + 2, transform_image), image.buffer,
                                  [&](int64_t point) { return image.offset(point, tile, channel_); })};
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

  Group matmul_group(const Dim& count, const Dim& n_block, const Planes& image,
                     const Planes& products) const {
    const std::vector<Dim> parallel_axes = new_indices({points_, count, width_});
    const Dim& column = parallel_axes[2];
    const Expr filter = load(
        filters_, flatten({n_block, parallel_axes[0], column / panel_width, channel_, column % panel_width},
                          filter_extents()));
    Group group{.parallel_axes = parallel_axes, .reduction_axes = {channel_}};
    const Expr total = add_sum(
        group, load(image.buffer, image.offset(parallel_axes[0], parallel_axes[1], channel_)) * filter);
    group.outer_writes = {
        {products.buffer, products.offset(parallel_axes[0], parallel_axes[1], column), total}};
    return group;
  }

  /// The results take the place of the first few products.
  Group interpolation_group(const Dim& count, const Planes& products) const {
    const Dim place = new_index("i", count * width_);
    Exprs values;
    for (int64_t point = 0; point < points_.evaluate(); ++point) {
      values.push_back(load(products.buffer, products.offset(point, 0, place)));
    }
    return {.parallel_axes = {place},
            .outer_writes =
                writes_of(along_each_axis(values, rank(), m_ + 2, transform_products), products.buffer,
                          [&](int64_t point) { return products.offset(point, 0, place); })};
  }

  /// The maps after the convolution.
  Group store_group(const Dim& first, const Dim& count, const Dim& n_block, const Planes& results) const {
    const Dim tile = new_index("i", count);
    Substitution point;
    const std::vector<Dim> corner = locate(first + tile, point);
    std::vector<Dim> parallel_axes;
    for (size_t i = 0; i < rank(); ++i) {
      const Dim& axis = image_.slides[i].output;
      point.set(axis, corner[i] + parallel_axes.emplace_back(part_of(extent_of(axis), corner[i], m_)));
    }
    const Dim within = flatten(parallel_axes, std::vector<Dim>(rank(), m_));
    const Dim column = parallel_axes.emplace_back(part_of(extent_of(column_), n_block * width_, width_));
    point.set(column_, (n_block * width_) + column);
    parallel_axes.insert(parallel_axes.begin(), tile);

    Rewriter rewrite(point);
    rewrite.replace(group_.reductions[0].total, load(results.buffer, results.offset(within, tile, column)));
    return {.parallel_axes = parallel_axes, .outer_writes = rewritten(group_.outer_writes, rewrite)};
  }

  /// Whether the result has its channels first.
  bool stores_rows() const {
    return stride_of(group_.outer_writes[0].offset, image_.slides.back().output) == Dim(1);
  }

  /// Then lanes run along the pixels, and so across the tiles of each row of them that the block has a part
  /// of.
  Group row_store_group(const Dim& first, const Dim& count, const Dim& n_block, const Planes& results) const {
    const Dim& row_tiles = tile_counts_.back();
    const Dim part = new_index("i", ((first + count - 1) / row_tiles) - (first / row_tiles) + 1);
    const Dim row_start = ((first / row_tiles) + part) * row_tiles;
    const Dim begin = max(first - row_start, 0);
    const Dim end = min(first + count - row_start, row_tiles);
    Substitution point;
    const std::vector<Dim> corner = locate(row_start, point);
    std::vector<Dim> parallel_axes = {part};
    Dim within = 0;
    if (rank() == 2) {
      const Dim& axis = image_.slides[0].output;
      within = parallel_axes.emplace_back(part_of(extent_of(axis), corner[0], m_));
      point.set(axis, corner[0] + within);
    }
    const Dim column = parallel_axes.emplace_back(part_of(extent_of(column_), n_block * width_, width_));
    point.set(column_, (n_block * width_) + column);
    const Dim& along = image_.slides.back().output;
    const Dim pixel =
        parallel_axes.emplace_back(new_index("i", min(end * m_, extent_of(along)) - (begin * m_)));
    point.set(along, (begin * m_) + pixel);
    const Dim tile = row_start + begin - first + (pixel / m_);
    Rewriter rewrite(point);
    rewrite.replace(group_.reductions[0].total,
                    load(results.buffer, results.offset((within * m_) + (pixel % m_), tile, column)));
    return {.parallel_axes = parallel_axes, .outer_writes = rewritten(group_.outer_writes, rewrite)};
  }

  const Group& group_;
  Sliding image_;
  Expr filter_;
  Dim column_;
  Dim channel_;
  int m_;
  Dim points_;
  std::vector<Dim> batch_;        // The parallel axes that are neither a window's nor N.
  std::vector<Dim> tile_counts_;  // Along those, and then along each window's axis.
  int64_t width_;                 // The columns that are finished at a time.
  Tensor filters_;
  Tensor exactness_;
  Tensor channel_weights_;
};

/// Returns the groups that prepare the `filters`.
std::vector<Group> convert_to_winograd(Group& group, const Tensor& filters) {
  const int m = filters->weight_layout.winograd_m;
  if (m == 0) return {};
  if (group.reductions.size() != 1 || !group.inner_writes.empty() ||
      group.reductions[0].value->op != Op::multiply) {
    return {};
  }
  const Expr filter = group.reductions[0].value->operands[1];
  const std::optional<Sliding> image =
      winograd_windows(group.reductions[0].value->operands[0], group.parallel_axes, group.reduction_axes);
  if (!image || filter->op != Op::read || !tensor_of(filter).is(filters)) return {};
  std::vector<Dim> columns = indices_in(filter);
  std::erase_if(columns, [&](const Dim& axis) { return std::ranges::count(group.parallel_axes, axis) == 0; });
  if (columns.size() != 1 || !lies_in_panels(filter, columns[0], group.reduction_axes)) return {};

  const Winograd winograd(group, *image, filter, columns[0], m);
  group.tile_fusion = std::make_shared<const TileFusion>(winograd.tile_fusion());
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
