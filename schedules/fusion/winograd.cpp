// The image is cut into tiles, and both it and the filters are evaluated at a few points. At each point the
// convolution is then a plain matrix product of tiles by channels by filters, and the results are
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

#include "opsmith/schedules/fusion/winograd.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "opsmith/base/text.h"
#include "opsmith/schedules/fusion/draft.h"
#include "opsmith/schedules/analysis/panels.h"
#include "opsmith/schedules/analysis/sliding.h"

namespace opsmith::detail {
namespace {

using Exprs = std::vector<Expr>;

// For m = 4 the points are 0, ±p, ±q and infinity. Being reciprocal, they keep the coefficients near 1.
constexpr double q = std::numbers::sqrt2;
constexpr double p = 1 / q;

/// An even tile of F(4, 3) has 4 times the level of a window, and 6 at a padded corner. This leaves room for
/// the contrast that photographs give the layers of trained networks.
constexpr double most_contrast = 32;
/// Together these keep every element below 2^120, from which no transform overflows.
constexpr double highest_level = 0x1p96;
constexpr double lowest_weight = 0x1p-24;

/// Only for values that go straight to scratch memory.
Expr plus_scaled(const Expr& sum, double scale, const Expr& term) {
  return product_added(term, constant(scale, f32), sum);
}

Exprs transform_image(const Exprs& d) {
  if (d.size() == 4) return {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[3] - d[1]};
  const Expr even_p = plus_scaled(d[4], -2, d[2]);
  const Expr odd_p = plus_scaled(d[3], -2, d[1]);
  const Expr even_q = plus_scaled(d[4], -0.5, d[2]);
  const Expr odd_q = plus_scaled(d[3], -0.5, d[1]);
  return {plus_scaled(d[0] + d[4], -2.5, d[2]), plus_scaled(even_p, p, odd_p),
          plus_scaled(even_p, -p, odd_p),       plus_scaled(even_q, q, odd_q),
          plus_scaled(even_q, -q, odd_q),       plus_scaled(d[1] + d[5], -2.5, d[3])};
}

Exprs transform_filter(const Exprs& g, int side) {
  const auto at = [&](double x, double divisor) {
    return (g[0] + (g[1] * x) + (g[2] * (x * x))) * (1 / divisor);
  };
  if (side == 2) return {g[0], at(1, 2), at(-1, 2), g[2]};
  return {g[0], at(p, -1.5), at(-p, -1.5), at(q, 6), at(-q, 6), g[2]};
}

Exprs transform_products(const Exprs& m) {
  const Expr sum_p = m[1] + m[2];
  const Expr gap_p = m[1] - m[2];
  if (m.size() == 4) return {m[0] + sum_p, gap_p + m[3]};
  const Expr sum_q = m[3] + m[4];
  const Expr gap_q = m[3] - m[4];
  return {m[0] + sum_p + sum_q, plus_scaled(gap_p * p, q, gap_q), plus_scaled(sum_p * 0.5, 2, sum_q),
          plus_scaled(plus_scaled(m[5], p / 2, gap_p), 2 * q, gap_q)};
}

/// Applies `transform` along each axis of a row-major line or square.
Exprs along_each_axis(Exprs values, size_t rank, int length,
                      const std::function<Exprs(const Exprs&)>& transform) {
  for (size_t axis = 0; axis < rank; ++axis) {
    // The last axis is transformed, and becomes the first.
    std::vector<Exprs> lines;
    for (auto first = values.begin(); first != values.end(); first += length) {
      lines.push_back(transform({first, first + length}));
    }
    values.clear();
    for (size_t i = 0; i < lines[0].size(); ++i) {
      for (const Exprs& line : lines) values.push_back(line[i]);
    }
  }
  return values;
}

/// `value(point)` for each point of a line or a square.
Exprs at_each_point(size_t rank, int length, const std::function<Expr(const std::vector<Dim>&)>& value) {
  const std::vector<Dim> extents(rank, length);
  Exprs values;
  for (int64_t i = 0; i < product_of(extents).evaluate(); ++i) values.push_back(value(unflatten(i, extents)));
  return values;
}

/// The image, if the sweep is one or two windows of three neighbouring taps and then the channels.
std::optional<Sliding> windows_of(const Expr& image, const std::vector<Dim>& rows,
                                  const std::vector<Dim>& sweep) {
  if (image.dtype() != f32 || sweep.size() < 2 || sweep.size() > 3) return std::nullopt;
  const Sliding sliding = find_slides(image, rows, {sweep.begin(), sweep.end() - 1});
  const auto is_dense = [](const Slide& slide) {
    return slide.stride == 1 && slide.dilation == 1 && extent_of(slide.tap) == 3;
  };
  const bool fits =
      sliding.slides.size() + 1 == sweep.size() && std::ranges::all_of(sliding.slides, is_dense);
  return fits ? std::optional(sliding) : std::nullopt;
}

/// Whole register tiles on every target, with few columns to spare.
int64_t width_for(int64_t columns) {
  const auto padded = [&](int64_t width) { return (columns + width - 1) / width * width; };
  return std::min<int64_t>(std::ranges::min({64, 48, 32}, {}, padded), padded(panel_columns));
}

/// An index over the `size` positions from `start`, or as many of them as lie within `extent`.
Dim part_of(const Dim& extent, const Dim& start, int64_t size) {
  return new_index("i", proves_multiple(extent, size) ? size : min(size, extent - start));
}

class Winograd {
 public:
  Winograd(const Group& group, Sliding image, Expr filter, const Dim& column, int side)
      : group_(group),
        image_(std::move(image)),
        filter_(std::move(filter)),
        column_(column),
        channel_(group.sweep.back()),
        side_(side),
        points_(product_of(std::vector<Dim>(rank(), side + 2))),
        batch_(group.rows),
        width_(width_for(extent_of(column).evaluate())),
        filters_(new_buffer(tensor_of(filter_).name(), f32, product_of(filter_extents()))),
        exactness_(new_buffer("exact filters", f32, extent_of(column))),
        channel_weights_(new_buffer("channel weights", f32, extent_of(channel_))) {
    std::erase(batch_, column);
    for (const Slide& slide : image_.slides) std::erase(batch_, slide.row);
    tile_counts_ = extents_of(batch_);
    for (const Slide& slide : image_.slides) tile_counts_.push_back(ceil_div(extent_of(slide.row), side));
  }

  /// In panels, with all that a block of columns needs in one run.
  Group filter_group() const {
    const std::vector<Dim> extents = filter_extents();
    const std::vector<Dim> at = new_indices(extents);
    const Dim panel = min((at[0] * extents[2]) + at[2], (extent_of(column_) - 1) / panel_columns);
    const Exprs taps = at_each_point(rank(), 3, [&](const std::vector<Dim>& tap) {
      Substitution point({column_, channel_}, {(panel * panel_columns) + at[4], at[3]});
      for (size_t i = 0; i < rank(); ++i) point.set(image_.slides[i].tap, tap[i]);
      return Rewriter(point)(filter_);
    });
    Group group{.rows = {at[0], at[2], at[3], at[4]}, .nodes = group_.nodes, .lays_out_weights = true};
    group.row_writes = writes_of(
        along_each_axis(taps, rank(), 3, [&](const Exprs& line) { return transform_filter(line, side_); }),
        filters_, [&](int64_t point) { return flatten({at[0], point, at[2], at[3], at[4]}, extents); });
    return group;
  }

  /// Infinity for a filter whose sums have a sign, a whole value or a zero that rounding would spoil: one
  /// that has a single sign, only integers, or mostly zeros. 0 for any other, and for one that is all zeros.
  Group exactness_group() const {
    Group group{.rows = {column_}, .sweep = group_.sweep, .nodes = group_.nodes, .lays_out_weights = true};
    const auto count = [&](const Expr& holds) { return add_sum(group, cast(holds, f32)); };
    const Expr positive = count(filter_ > 0);
    const Expr negative = count(filter_ < 0);
    const Expr fractions = count(filter_ != trunc(filter_));
    const Expr is_exact = positive == 0 || negative == 0 || fractions == 0 ||
                          2 * (positive + negative) < product_of(extents_of(group.sweep));
    group.row_writes = {
        {exactness_, column_, typed(select(is_exact && positive + negative > 0, INFINITY, 0))}};
    return group;
  }

  Group channel_weight_group() const {
    Group group{.rows = {channel_}, .sweep = group_.sweep, .nodes = group_.nodes, .lays_out_weights = true};
    group.sweep.back() = column_;
    const Expr total = add_sum(group, abs(filter_) + load(exactness_, column_));
    group.row_writes = {
        {channel_weights_, channel_, (total / product_of(extents_of(group.sweep))) + lowest_weight}};
    return group;
  }

  Sequence sequence() const {
    // An even number of blocks, each with enough tiles to repay a pass over the filters.
    const Dim tiles = product_of(tile_counts_);
    const int64_t most = rank() == 1 ? 48 : 28;
    const int64_t known = tiles.constant().value_or(48 * 24);
    const Dim wanted = known <= most ? 1 : 2 * ceil_div(known, 2 * most);
    const Dim size = tiles.is_constant() ? max(ceil_div(known, wanted), 1) : 24;
    const Dim block = new_index("block", ceil_div(tiles, size));
    const Dim first = block * size;
    const Dim count = proves_multiple(tiles, size.evaluate()) ? size : min(size, tiles - first);

    // Threads that would be left idle share the columns, and each transform the block's tiles again.
    const Dim spans = filter_extents()[0];
    const Dim threads = max(Dim(thread_count_symbol), 1);
    const Dim each = max(ceil_div(spans, ceil_div(threads, max(extent_of(block), 1))), 1);
    const Dim share = new_index("share", ceil_div(spans, each));
    const Dim turn = new_index("span", min(each, spans - (share * each)));
    const Dim span = (share * each) + turn;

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
      part.condition = Condition{new_index("once", 1), load(direct_count, 0) < count};
      return part;
    };
    const auto for_each_direct_tile = [&](const std::function<Group(const Dim& tile)>& make_part) {
      const Dim tile = new_index("tile", count);
      Group part = make_part(tile);
      part.condition = Condition{tile, load(is_direct, tile) > 0};
      return as_guard(part);
    };
    return {.rule = formatted("Winograd F({}, 3)", side_),
            .grid = {block, share},
            .setup = {as_guard(level_group(first, count, levels)),
                      as_guard(verdict_group(first, count, levels, is_direct)),
                      as_guard(count_group(count, is_direct, direct_count)),
                      unless_all_are_direct(image_group(first, count, image)),
                      for_each_direct_tile([&](const Dim& tile) { return copy_group(first, tile, image); })},
            .turns = {turn},
            .parts = {unless_all_are_direct(product_group(count, span, image, products)),
                      unless_all_are_direct(interpolation_group(count, products)),
                      for_each_direct_tile(
                          [&](const Dim& tile) { return direct_group(tile, span, image, products); }),
                      store_group(first, count, span, products)},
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
    return {ceil_div(extent_of(column_), width_), points_, width_ / panel_columns, extent_of(channel_),
            panel_columns};
  }

  static std::vector<Write> writes_of(const Exprs& values, const Tensor& buffer,
                                      const std::function<Dim(int64_t point)>& offset) {
    std::vector<Write> writes;
    for (const Expr& value : values) writes.push_back({buffer, offset(std::ssize(writes)), value});
    return writes;
  }

  /// Sets the batch axes for a tile, and returns its first position along each window's axis.
  std::vector<Dim> locate(const Dim& tile, Substitution& point) const {
    std::vector<Dim> place = unflatten(tile, tile_counts_);
    for (size_t i = 0; i < batch_.size(); ++i) point.set(batch_[i], place[i]);
    place.erase(place.begin(), place.begin() + std::ssize(batch_));
    for (Dim& position : place) position = position * side_;
    return place;
  }

  /// Returns what stands for the sum of `value` over the group's sweep.
  static Expr add_sum(Group& group, const Expr& value) {
    return group.folds.emplace_back(Fold{Op::add, value, read(new_buffer("total", f32, 1), {})}).total;
  }

  Dim point_at(const std::vector<Dim>& within) const {
    return flatten(within, std::vector<Dim>(rank(), side_ + 2));
  }

  /// A tile that hangs over the edge repeats the last element, which only results past the edge depend on.
  Expr element_of(const Dim& tile, const std::vector<Dim>& within) const {
    Substitution point;
    const std::vector<Dim> corner = locate(tile, point);
    for (size_t i = 0; i < rank(); ++i) {
      const Slide& slide = image_.slides[i];
      const Dim position = corner[i] + within[i];
      point.set(slide.place, proves_multiple(extent_of(slide.row), side_)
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
    const std::vector<Dim> within = new_indices(std::vector<Dim>(rank(), side_ + 2));
    Group group{.rows = within, .sweep = {channel_}};
    const Expr level =
        add_sum(group, abs(element_of(first + tile, within)) * load(channel_weights_, channel_));
    group.rows.insert(group.rows.begin(), tile);
    group.row_writes = {{levels, level_offset(levels, tile, within), level}};
    return group;
  }

  Group verdict_group(const Dim& first, const Dim& count, const Tensor& levels,
                      const Tensor& is_direct) const {
    const Dim tile = new_index("i", count);
    const Exprs pixels = at_each_point(rank(), side_ + 2, [&](const std::vector<Dim>& within) {
      return load(levels, level_offset(levels, tile, within));
    });
    const Exprs windows = along_each_axis(pixels, rank(), side_ + 2, [](const Exprs& line) {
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
      const std::vector<Dim> within = unflatten(window, std::vector<Dim>(rank(), side_));
      Expr has_result = true;
      for (size_t i = 0; i < rank(); ++i) {
        has_result = has_result && Expr(corner[i] + within[i]) < extent_of(image_.slides[i].row);
      }
      quietest = select(has_result && windows[window] < quietest, windows[window], quietest);
    }
    return {.rows = {tile},
            .row_writes = {{is_direct, tile, cast(!(whole <= quietest * most_contrast), f32)}}};
  }

  static Group count_group(const Dim& count, const Tensor& is_direct, const Tensor& direct_count) {
    Group group{.sweep = {new_index("k", count)}};
    group.row_writes = {{direct_count, 0, add_sum(group, load(is_direct, group.sweep[0]))}};
    return group;
  }

  Group image_group(const Dim& first, const Dim& count, const Planes& image) const {
    const Dim tile = new_index("i", count);
    const Exprs elements = at_each_point(
        rank(), side_ + 2, [&](const std::vector<Dim>& within) { return element_of(first + tile, within); });
    return {
        .rows = {tile, channel_},
        .row_writes = writes_of(along_each_axis(elements, rank(), side_ + 2, transform_image), image.buffer,
                                [&](int64_t point) { return image.offset(point, tile, channel_); })};
  }

  /// A tile that is summed directly has its own elements in the place of their transform.
  Group copy_group(const Dim& first, const Dim& tile, const Planes& image) const {
    const std::vector<Dim> within = new_indices(std::vector<Dim>(rank(), side_ + 2));
    Group group{.rows = within,
                .row_writes = {{image.buffer, image.offset(point_at(within), tile, channel_),
                                element_of(first + tile, within)}}};
    group.rows.push_back(channel_);
    return group;
  }

  /// It writes over what interpolation made of that tile.
  Group direct_group(const Dim& tile, const Dim& span, const Planes& image, const Planes& results) const {
    const std::vector<Dim> result = new_indices(std::vector<Dim>(rank(), side_));
    std::vector<Dim> within = result;
    for (size_t i = 0; i < rank(); ++i) within[i] = within[i] + image_.slides[i].tap;
    const Dim column = part_of(extent_of(column_), span * width_, width_);
    const Expr filter = Rewriter({{column_}, {(span * width_) + column}})(filter_);

    Group group{.rows = result, .sweep = group_.sweep};
    group.rows.push_back(column);
    const Expr total =
        add_sum(group, load(image.buffer, image.offset(point_at(within), tile, channel_)) * filter);
    group.row_writes = {
        {results.buffer, results.offset(flatten(result, extents_of(result)), tile, column), total}};
    return group;
  }

  Group product_group(const Dim& count, const Dim& span, const Planes& image, const Planes& products) const {
    const std::vector<Dim> rows = new_indices({points_, count, width_});
    const Dim& column = rows[2];
    const Expr filter = load(
        filters_,
        flatten({span, rows[0], column / panel_columns, channel_, column % panel_columns}, filter_extents()));
    Group group{.rows = rows, .sweep = {channel_}};
    const Expr total = add_sum(group, load(image.buffer, image.offset(rows[0], rows[1], channel_)) * filter);
    group.row_writes = {{products.buffer, products.offset(rows[0], rows[1], column), total}};
    return group;
  }

  /// The results take the place of the first few products.
  Group interpolation_group(const Dim& count, const Planes& products) const {
    const Dim place = new_index("i", count * width_);
    Exprs values;
    for (int64_t point = 0; point < points_.evaluate(); ++point) {
      values.push_back(load(products.buffer, products.offset(point, 0, place)));
    }
    return {.rows = {place},
            .row_writes =
                writes_of(along_each_axis(values, rank(), side_ + 2, transform_products), products.buffer,
                          [&](int64_t point) { return products.offset(point, 0, place); })};
  }

  /// The maps after the convolution.
  Group store_group(const Dim& first, const Dim& count, const Dim& span, const Planes& results) const {
    const Dim tile = new_index("i", count);
    Substitution point;
    const std::vector<Dim> corner = locate(first + tile, point);
    std::vector<Dim> rows;
    for (size_t i = 0; i < rank(); ++i) {
      const Dim& row = image_.slides[i].row;
      point.set(row, corner[i] + rows.emplace_back(part_of(extent_of(row), corner[i], side_)));
    }
    const Dim within = flatten(rows, std::vector<Dim>(rank(), side_));
    const Dim column = rows.emplace_back(part_of(extent_of(column_), span * width_, width_));
    point.set(column_, (span * width_) + column);
    rows.insert(rows.begin(), tile);

    Rewriter rewrite(point);
    rewrite.replace(group_.folds[0].total, load(results.buffer, results.offset(within, tile, column)));
    return {.rows = rows, .row_writes = rewritten(group_.row_writes, rewrite)};
  }

  const Group& group_;
  Sliding image_;
  Expr filter_;
  Dim column_;
  Dim channel_;
  int side_;
  Dim points_;
  std::vector<Dim> batch_;        // The rows that are neither a window's nor the column.
  std::vector<Dim> tile_counts_;  // Along those, and then along each window's row.
  int64_t width_;                 // The columns that are finished at a time.
  Tensor filters_;
  Tensor exactness_;
  Tensor channel_weights_;
};

}  // namespace

int winograd_side(const Expr& image, const std::vector<Dim>& rows, const std::vector<Dim>& sweep,
                  const Dim& column) {
  const std::optional<Sliding> sliding = windows_of(image, without_units(rows), sweep);
  if (!sliding) return 0;
  const auto channels = static_cast<double>(extent_of(sweep.back()).evaluate());
  const auto filters = static_cast<double>(extent_of(column).evaluate());
  const auto length_of = [](const Dim& row) { return extent_of(row).constant().value_or(32); };

  // In multiply-adds. Fetching a weight costs about twelve, and transforming an element about ten.
  const auto cost = [&](int side) {
    double tiles = 1;
    double points = 1;
    for (const Slide& slide : sliding->slides) {
      tiles *= static_cast<double>(ceil_div(length_of(slide.row), side).evaluate());
      points *= side + 2;
    }
    constexpr double most_weights = 5 << 20;  // They have grown, and have to be kept in memory.
    if (side > 1 && (tiles < 4 || points * channels * filters > most_weights)) return HUGE_VAL;
    return points *
           (((tiles + 12) * channels * filters) + (side > 1 ? 10 * tiles * (channels + filters) : 0));
  };
  const int side = cost(4) < cost(2) ? 4 : 2;
  return std::min(channels, filters) >= 16 && cost(side) < 0.8 * cost(1) ? side : 0;
}

std::vector<Group> use_winograd(Group& group, const Tensor& filters, int side) {
  if (group.folds.size() != 1 || !group.point_writes.empty() || group.folds[0].value->op != Op::multiply) {
    return {};
  }
  const Expr filter = group.folds[0].value->operands[1];
  const std::optional<Sliding> image = windows_of(group.folds[0].value->operands[0], group.rows, group.sweep);
  if (!image || filter->op != Op::read || !tensor_of(filter).is(filters)) return {};
  std::vector<Dim> columns = indices_in(filter);
  std::erase_if(columns, [&](const Dim& axis) { return std::ranges::count(group.rows, axis) == 0; });
  if (columns.size() != 1 || !lies_in_panels(filter, columns[0], group.sweep)) return {};

  const Winograd winograd(group, *image, filter, columns[0], side);
  group.sequence = std::make_shared<const Sequence>(winograd.sequence());
  return {winograd.filter_group(), winograd.exactness_group(), winograd.channel_weight_group()};
}

}  // namespace opsmith::detail
