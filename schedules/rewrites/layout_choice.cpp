#include "opsmith/schedules/rewrites/layout_choice.h"

#include <algorithm>
#include <unordered_set>

#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/contractions.h"
#include "opsmith/schedules/analysis/cost.h"
#include "opsmith/schedules/analysis/inlining.h"
#include "opsmith/schedules/analysis/locality.h"
#include "opsmith/schedules/analysis/min_cut.h"
#include "opsmith/schedules/analysis/stencils.h"

namespace opsmith::detail {
namespace {

constexpr double gather_penalty = 4;  // Of moving elements one by one, beside a transpose.

/// The stage's last axis of more than one element, or -1.
int innermost_axis(const Shape& shape) {
  int axis = shape.rank() - 1;
  while (axis >= 0 && shape[axis] == 1) --axis;
  return axis;
}

double terms_of(const Stage& stage, const Batches& batches) {
  return estimate_count(stage.indices, batches) *
         (stage.as<Join>() != nullptr ? 1 : estimate_count(stage.inner_axes()));
}

/// A broadcast has only those of its source, and so has a map of one.
double elements_behind(const Tensor& tensor, const Batches& batches, int most_maps = 4) {
  const double own = estimate(tensor.shape().element_count(), batches);
  if (tensor->as<Map>() == nullptr || most_maps == 0) return own;
  double most = 1;
  for (const Expr& read : reads_of(tensor)) {
    most = std::max(most, elements_behind(tensor_of(read), batches, most_maps - 1));
    if (most >= own) break;
  }
  return std::min(own, most);
}

double stencil_cost(const Stage& stage, const Stencil& stencil, const Batches& batches) {
  // Lanes are lost between the rows of a run, and after its end.
  const Slide& inner = stencil.pixels.back();
  const double width = estimate(extent_of(inner.output));
  const double rows = stencil.pixels.size() > 1 ? estimate(extent_of(stencil.pixels.end()[-2].output)) : 1;
  const double halo = estimate(inner.dilation * (extent_of(inner.tap) - 1) / inner.stride);
  const double run = ((rows - 1) * (width + halo)) + width;
  const double share = std::max(rows * width / run * lane_share(run), lane_share(width));
  // Each pixel is an unaligned load, which only several filters hide.
  constexpr double load_time = 2.5;
  constexpr double least_time = 1.15;
  const double time_per_term = std::max(least_time, load_time / estimate_count(stencil.filters));
  return (vector_cost(terms_of(stage, batches)) * time_per_term / share) +
         copy_cost(estimate_count(indices_in(stencil.image), batches));
}

/// With lanes along `lanes` channels.
double channels_cost(const Stage& stage, double lanes, const Batches& batches) {
  constexpr double window_time = 1.3;  // It loads more for each term than a contraction does.
  return vector_cost(terms_of(stage, batches)) / lane_share(lanes) *
         (is_contraction(stage) ? 1 : window_time);
}

class LayoutGraph {
 public:
  LayoutGraph(const ByStage<Channels>& channels, Batches batches)
      : channels_(channels), batches_(std::move(batches)) {}

  void add(const Tensor& stage, const std::optional<Reduce>& form) {
    Nodes& own = nodes_[stage_of(stage)];
    const std::optional<Stencil> stencil =
        form ? as_stencil(*form, without_units(stage->indices)) : std::nullopt;
    const double as_stencil_cost =
        stencil ? stencil_cost(*stage_of(stage), *stencil, batches_) : Labelling::forbidden;
    const auto found = channels_.find(stage_of(stage));
    if (found == channels_.end()) {
      // The other rules would find a row or a column of terms, and share few of their loads.
      constexpr double unshared_cost = 8;
      own.is_stencil = as_stencil_cost < unshared_cost * vector_cost(terms_of(*stage_of(stage), batches_)) ||
                       (stencil && !is_too_short_for_lanes(extent_of(stencil->pixels.back().output)));
      add_reads_in_order(stage, own.is_stencil);
      return;
    }
    const Channels& channels = found->second;
    own.axis = channels.axis;
    own.is_stencil = stencil.has_value();
    own.lanes = own.memory = labelling_.add_node();
    if (stage->reduction() != nullptr) {
      own.memory = labelling_.add_node();
      const bool scatters = is_too_short_for_lanes(stage.shape()[channels.axis]);
      labelling_.add_edge(
          own.lanes, own.memory,
          transpose_cost(estimate_count(stage->indices, batches_)) * (scatters ? gather_penalty : 1));
    }
    if (channels.axis >= innermost_axis(stage.shape())) {
      labelling_.add_costs(own.memory, Labelling::forbidden, 0);
    } else if (!channels.may_move) {
      labelling_.add_costs(own.memory, 0, Labelling::forbidden);
    }
    if (stencil || channels.is_packed) {
      double cost = channels_cost(*stage_of(stage), estimate(stage.shape()[channels.axis]), batches_) *
                    channels.relative_cost;
      if (stencil && channels.relative_cost == 1 && is_padded(*stencil)) {
        cost += copy_cost(estimate_count(indices_in(stencil->image), batches_));
      }
      labelling_.add_costs(own.lanes, as_stencil_cost, cost);
    }
    add_reads(stage, own);
  }

  ByStage<LayoutChoice> solve() {
    const std::vector<bool> labels = labelling_.solve();
    ByStage<LayoutChoice> choices;
    for (const auto& [stage, own] : nodes_) {
      const bool has_choice = own.axis >= 0;
      const bool along_channels = has_choice && labels[own.lanes];
      choices[stage] = {has_choice ? std::optional(own.axis) : std::nullopt, along_channels,
                        has_choice && labels[own.memory], own.is_stencil && !along_channels};
    }
    return choices;
  }

 private:
  struct Nodes {
    int axis = -1;  // Without one, it has no choice, and no nodes.
    int lanes = 0;
    int memory = 0;
    bool is_stencil = false;  // If its lanes do not run along channels.
  };

  static bool is_padded(const Stencil& stencil) {
    return stencil.image->op == Op::read && is_padding(tensor_of(stencil.image));
  }

  /// Each tensor that the stage reads, once.
  static std::vector<Expr> distinct_reads(const Tensor& stage) {
    std::vector<Expr> reads = loads_in(stage->formulas());
    std::unordered_set<const Stage*> seen;
    std::erase_if(reads, [&](const Expr& read) { return !seen.insert(stage_of(tensor_of(read))).second; });
    return reads;
  }

  /// A map may be inlined into a reader that cannot transpose, so a tie goes against it.
  double crossing_cost(const Tensor& reader, const Expr& read) const {
    const double elements =
        std::min(elements_behind(tensor_of(read), batches_), terms_of(*stage_of(reader), batches_));
    constexpr double map_penalty = 1.25;
    return transpose_cost(elements) * (reader->reduction() == nullptr ? map_penalty : 1);
  }

  const Nodes* movable_source(const Expr& read) const {
    const auto found = nodes_.find(stage_of(tensor_of(read)));
    return found != nodes_.end() && found->second.axis >= 0 ? &found->second : nullptr;
  }

  void add_reads(const Tensor& stage, const Nodes& own) {
    // A plain reduction cannot transpose as it reads, so its lanes follow its source.
    const bool is_plain =
        stage->reduction() != nullptr && !own.is_stencil && !is_contraction(*stage_of(stage));
    for (const Expr& read : distinct_reads(stage)) {
      const double cost = crossing_cost(stage, read) * (is_plain ? gather_penalty : 1);
      const int last = innermost_axis(tensor_of(read).shape());
      if (const Nodes* source = movable_source(read)) {
        labelling_.add_edge(source->memory, own.lanes, cost);
      } else if (last >= 0 && !uses(read->operands[last], stage->indices[own.axis]) &&
                 uses_any(read->operands[last], stage->indices)) {
        labelling_.add_costs(own.lanes, 0, cost);
      }
    }
  }

  /// For a stage that reads its sources as they were written, unless it reduces their channels away.
  void add_reads_in_order(const Tensor& stage, bool is_stencil) {
    for (const Expr& read : distinct_reads(stage)) {
      const Nodes* source = movable_source(read);
      if (source == nullptr) continue;
      if (is_stencil || stage->reduction() == nullptr ||
          uses_any(read->operands[source->axis], stage->indices)) {
        labelling_.add_costs(source->memory, 0, crossing_cost(stage, read));
      }
    }
  }

  const ByStage<Channels>& channels_;
  Batches batches_;
  Labelling labelling_;  // True is channels last.
  ByStage<Nodes> nodes_;
};

}  // namespace

std::optional<Reduce> stencil_form(Stage stage, const std::function<bool(const Expr&)>& is_constant) {
  const std::vector<Dim> own = without_units(stage.indices);
  if (stage.reduction() == nullptr || own.empty()) return std::nullopt;
  drop_unit_axes(stage);
  Reduce reduce = *stage.reduction();
  const bool is_product = is_sum_of_products(reduce.combine, reduce.value);
  if (is_product && reduce.value->op == Op::multiply && !uses(reduce.value->operands[0], own.back())) {
    reduce.value = reduce.value->operands[1] * reduce.value->operands[0];
  }
  const std::optional<Stencil> stencil = as_stencil(reduce, own);
  if (!stencil || stencil->pixels.back().output != own.back() || is_product != stencil->weight.has_value()) {
    return std::nullopt;
  }
  const std::vector<Expr> loads = loads_in({stencil->image});
  if (loads.empty() ||
      !std::ranges::all_of(loads, [](const Expr& read) { return static_indices(read).has_value(); })) {
    return std::nullopt;
  }
  if (stencil->has_windows()) return reduce;
  // Without windows it is a matmul, whose own rule does as well unless the pixels are in several runs.
  const bool is_pointwise =
      stencil->weight && !stencil->filters.empty() &&
      uses(loads[0]->operands[std::max(innermost_axis(tensor_of(loads[0]).shape()), 0)], own.back()) &&
      (stencil->pixels.size() > 1 || is_constant(*stencil->weight));
  return is_pointwise ? std::optional(reduce) : std::nullopt;
}

ByStage<LayoutChoice> cheapest_layouts(const std::vector<Tensor>& stages, const ByStage<Channels>& channels,
                                       const std::function<bool(const Expr&)>& is_constant,
                                       bool allows_stencils) {
  Batches batches;
  for (const Tensor& stage : stages) {
    for (const Expr& read : reads_of(stage)) note_batch(tensor_of(read), batches);
  }
  LayoutGraph graph(channels, std::move(batches));
  for (const Tensor& stage : stages) {
    graph.add(stage, allows_stencils ? stencil_form(*stage_of(stage), is_constant) : std::nullopt);
  }
  return graph.solve();
}

}  // namespace opsmith::detail
