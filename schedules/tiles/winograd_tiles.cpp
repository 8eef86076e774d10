#include "opsmith/schedules/tiles/winograd_tiles.h"

#include <algorithm>

#include "opsmith/base/text.h"
#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/panels.h"
#include "opsmith/schedules/analysis/winograd_cost.h"
#include "opsmith/schedules/ir/machine.h"

namespace opsmith::detail {
namespace {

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

std::vector<Write> writes_of(const Exprs& values, const Tensor& buffer,
                             const std::function<Dim(int64_t point)>& offset) {
  std::vector<Write> writes;
  for (const Expr& value : values) writes.push_back({buffer, offset(std::ssize(writes)), value});
  return writes;
}

/// Two i16 side by side.
Expr as_pair(const Expr& low, const Expr& high) {
  return cast(cast(cast(low, u16), u32) | (cast(cast(high, u16), u32) << 16), i32);
}

}  // namespace

WinogradTiles::WinogradTiles(const Group& group, Sliding image, Expr filter, const Dim& column, Dim channel,
                             int m)
    : group_(group),
      image_(std::move(image)),
      filter_(std::move(filter)),
      column_(column),
      channel_(std::move(channel)),
      m_(m),
      points_(product_of(std::vector<Dim>(rank(), m + 2))),
      width_(width_for(extent_of(column).evaluate())),
      batch_(group.parallel_axes),
      filters_(
          new_buffer(tensor_of(main_load(filter_)).name(), filter_.dtype(), product_of(filter_extents()))) {
  std::erase(batch_, column);
  for (const Slide& slide : image_.slides) std::erase(batch_, slide.output);
  tile_counts_ = extents_of(batch_);
  for (const Slide& slide : image_.slides) tile_counts_.push_back(ceil_div(extent_of(slide.output), m));
}

/// Integers lie in pairs of channels.
std::vector<Dim> WinogradTiles::filter_extents() const {
  return {ceil_div(extent_of(column_), width_), points_, width_ / panel_width,
          extent_of(channel_) / (is_of_integers() ? 2 : 1), panel_width};
}

Group WinogradTiles::filter_group() const {
  const std::vector<Dim> extents = filter_extents();
  const std::vector<Dim> at = new_indices(extents);
  const Dim panel = min((at[0] * extents[2]) + at[2], (extent_of(column_) - 1) / panel_width);
  const auto transformed = [&](const Dim& channel) {
    const Exprs taps = at_each_point(rank(), 3, [&](const std::vector<Dim>& tap) {
      Substitution point({column_, channel_}, {(panel * panel_width) + at[4], channel});
      for (size_t i = 0; i < rank(); ++i) point.set(image_.slides[i].tap, tap[i]);
      return Rewriter(point)(filter_);
    });
    return along_each_axis(taps, rank(), 3, [&](const Exprs& line) { return transform_filter(line, m_); });
  };
  Exprs values = transformed(is_of_integers() ? 2 * at[3] : at[3]);
  if (is_of_integers()) std::ranges::transform(values, transformed((2 * at[3]) + 1), values.begin(), as_pair);
  Group group{.parallel_axes = {at[0], at[2], at[3], at[4]}, .nodes = group_.nodes, .packs_weights = true};
  group.outer_writes = writes_of(
      values, filters_, [&](int64_t point) { return flatten({at[0], point, at[2], at[3], at[4]}, extents); });
  return group;
}

WinogradTiles::Task WinogradTiles::new_task() const {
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
  return {{block, n_task},
          n_step,
          (n_task * each) + n_step,
          size,
          first,
          count,
          Planes(image_.value.dtype(), points_, size, extent_of(channel_)),
          Planes(filter_.dtype(), points_, size, width_)};
}

TileFusion WinogradTiles::fusion_of(const Task& task) const {
  const auto& [grid, n_step, n_block, size, first, count, image, products] = task;
  return {.rule = formatted("Winograd F({}, 3)", m_),
          .grid = grid,
          .setup = {slice_by_slice(image_group(first, count, image))},
          .block_axes = {n_step},
          .parts = {matmul_group(count, n_block, image, products), interpolation_group(count, products),
                    stores_rows() ? row_store_group(first, count, n_block, products)
                                  : store_group(first, count, n_block, products)},
          .scratch = {image.buffer, products.buffer},
          .is_for_slow_bytes = is_of_integers(),
          .group_count = 1};
}

TileFusion WinogradTiles::tile_fusion() const { return fusion_of(new_task()); }

Dim WinogradTiles::part_of(const Dim& extent, const Dim& start, int64_t size) {
  return new_index("i", proves_multiple(extent, size) ? size : min(size, extent - start));
}

Expr WinogradTiles::add_sum(Group& group, const Expr& value) {
  return group.reductions.emplace_back(Op::add, value, new_total(value.dtype())).total;
}

/// In three dimensions, the channels are those of several slices, which lie apart.
Group WinogradTiles::slice_by_slice(const Group& group) const {
  std::vector<Dim> sizes;
  for (const Expr& node : post_order({image_.value})) sizes.push_back(node->size);
  return divisor_of(channel_, sizes) ? simplify_axes(group) : group;
}

/// Sets the batch axes for a tile, and returns its first position along each window's axis.
std::vector<Dim> WinogradTiles::locate(const Dim& tile, Substitution& point) const {
  std::vector<Dim> place = unflatten(tile, tile_counts_);
  for (size_t i = 0; i < batch_.size(); ++i) point.set(batch_[i], place[i]);
  place.erase(place.begin(), place.begin() + std::ssize(batch_));
  for (Dim& position : place) position = position * m_;
  return place;
}

Dim WinogradTiles::point_at(const std::vector<Dim>& within) const {
  return flatten(within, std::vector<Dim>(rank(), m_ + 2));
}

/// A tile that hangs over the edge repeats the last element, which only results past the edge depend on.
Expr WinogradTiles::element_of(const Dim& tile, const std::vector<Dim>& within) const {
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

Group WinogradTiles::image_group(const Dim& first, const Dim& count, const Planes& image) const {
  const Dim tile = new_index("i", count);
  const Exprs elements = at_each_point(
      rank(), m_ + 2, [&](const std::vector<Dim>& within) { return element_of(first + tile, within); });
  return {.parallel_axes = {tile, channel_},
          .outer_writes = writes_of(along_each_axis(elements, rank(), m_ + 2, transform_image), image.buffer,
                                    [&](int64_t point) { return image.offset(point, tile, channel_); })};
}

Group WinogradTiles::matmul_group(const Dim& count, const Dim& n_block, const Planes& image,
                                  const Planes& products) const {
  const std::vector<Dim> parallel_axes = new_indices({points_, count, width_});
  const Dim& column = parallel_axes[2];
  const Dim k = new_index("k", filter_extents()[3]);
  const Expr filter = load(
      filters_,
      flatten({n_block, parallel_axes[0], column / panel_width, k, column % panel_width}, filter_extents()));
  const auto element = [&](const Dim& channel) {
    return load(image.buffer, image.offset(parallel_axes[0], parallel_axes[1], channel));
  };
  Group group{.parallel_axes = parallel_axes, .reduction_axes = {k}};
  const Expr total =
      add_sum(group, is_of_integers() ? make(Op::dot, {as_pair(element(2 * k), element((2 * k) + 1)), filter})
                                      : element(k) * filter);
  group.outer_writes = {
      {products.buffer, products.offset(parallel_axes[0], parallel_axes[1], column), total}};
  return group;
}

/// The results take the place of the first few products.
Group WinogradTiles::interpolation_group(const Dim& count, const Planes& products) const {
  const Dim place = new_index("i", count * width_);
  Exprs values;
  for (int64_t point = 0; point < points_.evaluate(); ++point) {
    values.push_back(load(products.buffer, products.offset(point, 0, place)));
  }
  return {
      .parallel_axes = {place},
      .outer_writes = writes_of(along_each_axis(values, rank(), m_ + 2, transform_products), products.buffer,
                                [&](int64_t point) { return products.offset(point, 0, place); })};
}

/// The maps after the convolution.
Group WinogradTiles::store_group(const Dim& first, const Dim& count, const Dim& n_block,
                                 const Planes& results) const {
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
bool WinogradTiles::stores_rows() const {
  return stride_of(group_.outer_writes[0].offset, image_.slides.back().output) == Dim(1);
}

/// Then lanes run along the pixels, and so across the tiles of each row of them that the block has a part
/// of.
Group WinogradTiles::row_store_group(const Dim& first, const Dim& count, const Dim& n_block,
                                     const Planes& results) const {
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

}  // namespace opsmith::detail
