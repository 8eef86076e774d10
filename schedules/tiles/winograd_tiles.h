#pragma once

// The image is cut into tiles, and both it and the filters are evaluated at a few points. At each point the
// convolution is then a plain matmul of tiles by channels by filters, and the results are interpolated from
// those products. A task does all of that for a block of tiles, in its own memory.

#include "opsmith/schedules/analysis/sliding.h"
#include "opsmith/schedules/tiles/winograd_transforms.h"

namespace opsmith::detail {

/// For each point, a matrix of tiles by channels.
struct Planes {
  // The extra cache line keeps the planes out of each other's sets.
  Planes(DType dtype, const Dim& points, const Dim& tiles, const Dim& channels)
      : row(channels),
        plane(((ceil_div(tiles * channels * size_of(dtype), 128) * 2) + 1) * (64 / size_of(dtype))),
        buffer(new_buffer("planes", dtype, points * plane)) {}
  Dim offset(const Dim& point, const Dim& tile, const Dim& channel) const {
    return (point * plane) + (tile * row) + channel;
  }

  Dim row;
  Dim plane;
  Tensor buffer;
};

/// The parts that every convolution by Winograd's method has. One of bytes is worked in i16 and i32, exactly.
class WinogradTiles {
 public:
  /// `image` and `filter` are the group's factors at a `channel`.
  WinogradTiles(const Group& group, Sliding image, Expr filter, const Dim& column, Dim channel, int m);

  /// In panels, with all that a block of columns needs in one run.
  Group filter_group() const;
  /// With no guard.
  TileFusion tile_fusion() const;

 protected:
  /// A block of tiles, and the block of columns that it is finishing.
  struct Task {
    std::vector<Dim> grid;
    Dim n_step;
    Dim n_block;
    Dim size;  // The most tiles.
    Dim first;
    Dim count;
    Planes image;
    Planes products;
  };

  Task new_task() const;
  TileFusion fusion_of(const Task& task) const;

  size_t rank() const { return image_.slides.size(); }
  Group slice_by_slice(const Group& group) const;
  std::vector<Dim> locate(const Dim& tile, Substitution& point) const;
  Dim point_at(const std::vector<Dim>& within) const;
  Expr element_of(const Dim& tile, const std::vector<Dim>& within) const;
  /// Returns what stands for the sum of `value` over the group's reduction axes.
  static Expr add_sum(Group& group, const Expr& value);
  /// An index over the `size` positions from `start`, or as many of them as lie within `extent`.
  static Dim part_of(const Dim& extent, const Dim& start, int64_t size);

  const Group& group_;
  Sliding image_;
  Expr filter_;
  Dim column_;
  Dim channel_;
  int m_;
  Dim points_;
  int64_t width_;  // The columns that are finished at a time.

 private:
  bool is_of_integers() const { return !is_float(filter_.dtype()); }
  std::vector<Dim> filter_extents() const;
  Group image_group(const Dim& first, const Dim& count, const Planes& image) const;
  Group matmul_group(const Dim& count, const Dim& n_block, const Planes& image, const Planes& products) const;
  Group interpolation_group(const Dim& count, const Planes& products) const;
  Group store_group(const Dim& first, const Dim& count, const Dim& n_block, const Planes& results) const;
  bool stores_rows() const;
  Group row_store_group(const Dim& first, const Dim& count, const Dim& n_block, const Planes& results) const;

  std::vector<Dim> batch_;        // The parallel axes that are neither a window's nor N.
  std::vector<Dim> tile_counts_;  // Along those, and then along each window's axis.
  Tensor filters_;
};

}  // namespace opsmith::detail
