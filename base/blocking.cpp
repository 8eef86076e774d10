#include "opsmith/base/blocking.h"

#include "opsmith/base/text.h"

namespace opsmith::detail {
namespace {

constexpr int64_t fractal_rows = 16;

/// One stored axis: all of a logical axis, the blocks that it is cut into, or the inside of one of them.
struct Piece {
  int axis;
  int64_t block = 1;
  bool is_inside = false;
};

std::vector<Piece> pieces_of(int rank, int64_t c0, Layout layout) {
  std::vector<Piece> pieces;
  if (layout.is_plain() || layout.format == Format::FRACTAL_NZ) {
    const int whole_axes = layout.is_plain() ? rank : rank - 2;
    for (int axis = 0; axis < whole_axes; ++axis) pieces.push_back({axis});
    if (layout.is_plain()) return pieces;
    const int m = rank - 2;
    const int n = rank - 1;
    pieces.insert(pieces.end(), {{n, c0}, {m, fractal_rows}, {m, fractal_rows, true}, {n, c0, true}});
    return pieces;
  }
  const int n = 0;
  const auto [c, h, w] = layout.ori_format == Format::NHWC ? std::tuple(3, 1, 2) : std::tuple(1, 2, 3);
  switch (layout.format) {
    case Format::NCHW: return {{n}, {c}, {h}, {w}};
    case Format::NHWC: return {{n}, {h}, {w}, {c}};
    case Format::NC1HWC0: return {{n}, {c, c0}, {h}, {w}, {c, c0, true}};
    default: return {{c, c0}, {h}, {w}, {n, fractal_rows}, {n, fractal_rows, true}, {c, c0, true}};
  }
}

}  // namespace

Layout completed(Layout layout) {
  if (layout.ori_format == Format::ND && layout.format != Format::FRACTAL_NZ) {
    layout.ori_format = layout.format > Format::NHWC ? Format::NCHW : layout.format;
  }
  return layout;
}

Blocking blocking_of(const Shape& ori_shape, DType dtype, Layout layout) {
  layout = completed(layout);
  if (layout.ori_format > Format::NHWC) {
    fail("got the ori_format {}, expected ND, NCHW or NHWC", layout.ori_format);
  }
  if (layout.format == Format::FRACTAL_NZ && ori_shape.rank() < 2) {
    fail("got the ori_shape {}, expected at least 2 axes for FRACTAL_NZ", ori_shape);
  }
  if (layout.ori_format != Format::ND && ori_shape.rank() != 4) {
    fail("got the ori_shape {}, expected 4 axes for {}", ori_shape,
         layout.format > Format::NHWC ? layout.format : layout.ori_format);
  }
  Blocking blocking{.merged_axes = layout.format == Format::FRACTAL_Z ? 3 : 1};
  blocking.places.resize(ori_shape.size());
  const int64_t c0 = size_of(dtype) == 1 ? 32 : 16;
  for (const auto& [axis, block, is_inside] : pieces_of(ori_shape.rank(), c0, layout)) {
    blocking.places[axis].push_back(blocking.shape.rank());
    blocking.shape.push_back(is_inside ? block : ceil_div(ori_shape[axis], block));
  }
  return blocking;
}

}  // namespace opsmith::detail
