#pragma once

// A *cluster* is a root draft whose axes are cut into blocks, and the producers that are computed for each
// block. Each producer's box follows from what the later parts read of it. With the root cut into bands of 4
// rows:
//
//   part                                   rows                      its result
//   y[r, c, f] = sum d[r, c, k] * w[k, f]  4 from 4*band             goes to memory
//   d[r, c, k] = sum e[2*r + u, c + v, k]  4 from 4*band             is local: scratch memory holds one block
//   e[r, c, k] = sum x[r, c, j] * w[j, k]  9 from 8*band             is local, and one row in nine is redone

#include "opsmith/schedules/analysis/intervals.h"
#include "opsmith/schedules/tiles/dataflow.h"

namespace opsmith::detail {

/// One of the root's parallel axes, in blocks. The last of a list of cuts is the *band*.
struct Cut {
  size_t axis;
  int64_t size;
  Span block = {};  // Its first position and its count, once the loops over the blocks exist.
};

/// A span for each dimension of a tensor.
using Region = std::vector<Span>;

struct Part {
  size_t draft;
  Box box;  // With each of its parallel axes, in order.
  std::vector<std::pair<Tensor, Region>> locals = {};
  std::vector<Region> reads = {};  // For each of its work's.
};

class Cluster {
 public:
  /// Without `has_places`, spans have only widths, which is enough to cost them and far quicker.
  Cluster(const Dataflow& flow, size_t root, std::vector<Cut> cuts, bool has_places);

  const Dataflow& flow() const { return *flow_; }
  const std::vector<Cut>& cuts() const { return cuts_; }
  /// The root first.
  const std::vector<Part>& parts() const { return parts_; }
  bool is_local(const Tensor& tensor) const;

  /// Adds a draft that runs before all of the parts, if it can be computed block by block.
  bool try_to_add(size_t producer);
  void drop_last() { parts_.pop_back(); }

 private:
  void add(Part part);
  Span span_along(const Expr& index, const Dim& extent, const Box& box) const;
  std::optional<Box> box_for(size_t producer) const;
  bool takes_each_point_once(const Box& box) const;

  const Dataflow* flow_;
  std::vector<Cut> cuts_;
  bool has_places_;
  std::vector<Part> parts_;
};

}  // namespace opsmith::detail
