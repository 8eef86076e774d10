#pragma once

// Which stages run, and which lie, with their channels last. Each has a cost for either way, and a read or a
// store that changes from one to the other costs a transpose. The cheapest choice for the whole formula is a
// minimum cut:
//
//   x --> Conv --> Relu --> Conv --> Relu --> MaxPool --> Conv, to 3 filters --> y
//   first | last ................................. last | first ............. first

#include <unordered_map>

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

/// An axis of a stage that lanes could run along, since it is a contraction's N or follows from one.
struct Channels {
  int axis;
  bool may_move;             // To the end of its memory, if it is not there. An argument's may not.
  bool is_packed = false;    // Its weights are, so its lanes run along this axis unless it is a stencil.
  double relative_cost = 1;  // Of a contraction, beside a direct sum.
};

struct LayoutChoice {
  std::optional<int> channel_axis;
  bool has_lanes_along_channels = false;
  bool has_channels_last = false;
  bool is_stencil = false;
};

template <class T>
using ByStage = std::unordered_map<const Stage*, T>;

/// The stage's reduction with its image first, if it could run as a stencil.
std::optional<Reduce> stencil_form(Stage stage, const std::function<bool(const Expr&)>& is_constant);

/// `stages` are those that are computed at run time, producers first.
ByStage<LayoutChoice> cheapest_layouts(const std::vector<Tensor>& stages, const ByStage<Channels>& channels,
                                       const std::function<bool(const Expr&)>& is_constant,
                                       bool allows_stencils);

}  // namespace opsmith::detail
