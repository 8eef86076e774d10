#include "opsmith/schedules/rewrites/weight_packing.h"

#include "opsmith/base/text.h"
#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/contractions.h"
#include "opsmith/schedules/analysis/saturation.h"
#include "opsmith/schedules/analysis/stencils.h"
#include "opsmith/schedules/analysis/winograd_cost.h"
#include "opsmith/schedules/rewrites/matmul_operands.h"
#include "opsmith/schedules/rewrites/narrow_weights.h"

namespace opsmith::detail {

namespace {

constexpr int64_t fewest_streamed_weights = 1024;  // Fewer stay in L1, where their order does not matter.

Dim tensor_bytes(const Tensor& tensor) { return tensor.shape().element_count() * size_of(tensor.dtype()); }

/// How a contraction with packed weights goes through its other factor.
struct ImageReading {
  std::vector<Dim> k_axes;
  Substitution to_k = {};                     // From the axes as they were.
  std::optional<Dim> channel = std::nullopt;  // One that has to be put last first.
  WinogradChoice winograd = {};
};

ImageReading reading_of(const Expr& image, const std::vector<Dim>& parallel_axes,
                        const std::vector<Dim>& k_axes, const Dim& n, bool allows_winograd) {
  if (image->op != Op::read || !static_indices(image)) return {k_axes};
  std::vector<Dim> channels = k_axes;
  ImageReading reading;
  for (const Slide& slide : find_slides(image, without_units(parallel_axes), k_axes).slides) {
    std::erase(channels, reading.k_axes.emplace_back(slide.tap));
  }
  if (channels.size() != 1 || !uses(image, channels[0])) return {k_axes};
  const Shape& shape = tensor_of(image).shape();
  Dim stride = 1;
  for (int axis = shape.rank() - 1; !uses(image->operands[axis], channels[0]); --axis) {
    stride = stride * shape[axis];
  }
  if (stride != 1) reading.channel = channels[0];

  // Channels that lie far apart fall into the same few sets of L1, and no taps share their cache lines.
  constexpr int64_t far_stride = 256;
  const bool is_scattered = reading.k_axes.empty() && !proves_at_most(stride, far_stride - 1) &&
                            !proves_at_most(extent_of(channels[0]), panel_width - 1);
  reading.k_axes.push_back(channels[0]);
  if (is_scattered) return reading;

  // In three dimensions, the slices of a window count as further channels.
  if (reading.k_axes.size() == 4) {
    const std::vector<Dim> joined = {reading.k_axes[0], channels[0]};
    reading.k_axes.erase(reading.k_axes.begin());
    reading.k_axes.back() = new_index("k", count_of(joined));
    reading.to_k = {joined, unflatten(reading.k_axes.back(), extents_of(joined))};
  }
  if (allows_winograd && image.dtype() == f32 && !proves_at_most(extent_of(channels[0]), panel_width - 1)) {
    reading.winograd = choose_winograd(Rewriter(reading.to_k)(image), parallel_axes, reading.k_axes, n);
  }
  return reading.winograd.m > 0 ? reading : ImageReading{k_axes};
}

}  // namespace

WeightPacker::WeightPacker(const std::vector<Tensor>& tensors, const LayoutOptions& options)
    : options_(options) {
  for (size_t i = 0; i < options.is_constant.size(); ++i) {
    if (options.is_constant[i]) given_constants_.insert(stage_of(tensors[i]));
  }
}

std::optional<Tensor> WeightPacker::as_constant(Stage stage, const Tensor& original, bool is_argument) {
  const bool is_of_weights =
      !is_argument && stage.as<Map>() != nullptr && reads_only_weights(stage.value(), /*widened_too=*/true);
  if (is_of_weights) {
    // What has grown on the way, as a broadcast scale has, may leave the result no larger.
    Stage inlined = stage;
    inlined.body = Map{from_weights(stage.value(), stage)};
    if (is_constant(inlined)) stage = std::move(inlined);
  }
  const bool is_stored =
      given_constants_.contains(stage_of(original)) || (!is_argument && is_constant(stage));
  if (!is_stored && !is_of_weights) return std::nullopt;
  (is_stored ? constants_ : widened_).insert(stage_of(kept_.emplace_back(make_tensor(std::move(stage)))));
  return kept_.back();
}

bool WeightPacker::is_constant_read(const Expr& node) const {
  return node->op == Op::read && constants_.contains(stage_of(tensor_of(node)));
}

std::optional<PackedWeights> WeightPacker::pack(Stage& stage) {
  if (stage.reduction() == nullptr) return std::nullopt;
  auto& reduce = std::get<Reduce>(stage.body);
  if (!is_sum_of_products(reduce.combine, reduce.value)) return std::nullopt;
  const int side = reads_only_weights(reduce.value->operands[1], /*widened_too=*/true) ? 1 : 0;
  Expr factor = from_weights(reduce.value->operands[side], stage);
  Expr a = reduce.value->operands[1 - side];
  std::vector<Dim> k_axes = without_units(reduce.axes);
  const std::optional<int64_t> points = product_of(extents_of(indices_in(factor))).constant();
  if (!reads_only_weights(factor) || points <= 0 || is_constant_read(a) || k_axes.empty() ||
      used_by(factor, k_axes) != k_axes ||
      (factor->op == Op::read && site_indices(factor) && !is_weight(factor))) {
    return std::nullopt;
  }
  // A matrix-vector product has no reuse to gain, only an order in which memory streams faster.
  const bool is_matvec = own_axes(a, factor, stage.indices).empty();
  if (own_axes(factor, a, stage.indices).empty() || (is_matvec && points < fewest_streamed_weights)) {
    return std::nullopt;
  }
  // Batch axes go outermost.
  std::vector<Dim> outer = used_by(factor, stage.indices);
  std::ranges::stable_partition(outer, [&](const Dim& axis) { return uses(a, axis); });
  const Dim n = outer.back();
  outer.pop_back();
  if (!proves_at_most(is_matvec ? panel_width : fewest_lanes, extent_of(n))) return std::nullopt;

  // Until the weights were known, a computed factor may have passed for B, and so not have been stored.
  if (reduce.value->op == Op::multiply && is_weight(factor) && !is_matvec && is_worth_storing(a, k_axes)) {
    a = stored_factor(stage, a);
  }

  // K follows A's memory, so that neighbouring axes can merge.
  const std::vector<Dim> order = in_memory_order(a);
  std::ranges::stable_sort(k_axes, {},
                           [&](const Dim& axis) { return std::ranges::find(order, axis) - order.begin(); });

  const ImageReading reading =
      reading_of(a, stage.indices, k_axes, n, !options_.is_for_gpu && outer.empty() && is_weight(factor));
  if (reading.channel) a = with_channels_last(stage, a, *reading.channel);
  a = Rewriter(reading.to_k)(a);
  factor = Rewriter(reading.to_k)(factor);
  k_axes = reading.k_axes;
  const bool is_of_bytes = reduce.value->op == Op::dot_bytes && !options_.is_for_gpu && outer.empty();
  const int winograd_m =
      is_of_bytes ? choose_winograd(loads_in({a})[0], stage.indices, k_axes, n).m : reading.winograd.m;
  const StorePanels store = [&](const Panels& panels) {
    return element(
        stored(stage, panels.indices, panels.value, {.is_in_panels = true, .winograd_m = winograd_m}),
        panels.places);
  };
  const std::optional<Expr> packed = is_weight(factor) ? store(panels_of(factor, outer, n, k_axes))
                                                       : in_narrow_panels(factor, outer, n, k_axes, store);
  if (!packed) return std::nullopt;
  std::vector<Expr> operands = {a, *packed};
  if (reduce.value->op == Op::dot_bytes && (*packed)->op == Op::read) operands.push_back(risks_of(*packed));
  reduce = {Op::add, k_axes, make(reduce.value->op, operands)};
  return PackedWeights{n, reading.winograd.relative_cost};
}

/// Padding stays outside the copy, where Winograd's method can take it in.
Expr WeightPacker::with_channels_last(const Stage& reader, const Expr& image, const Dim& channel) {
  int wanted = 1;
  const Expr opened = with_maps_inlined(image, reader, options_.separation,
                                        [&](const Tensor& map) { return is_padding(map) && wanted-- > 0; });
  const Expr transposed = Rewriter({}, [&](const Expr& node) {
    const auto index =
        std::ranges::find_if(node->operands, [&](const Expr& each) { return uses(each, channel); });
    if (node->op != Op::read || index == node->operands.end()) return node;
    const int axis = static_cast<int>(index - node->operands.begin());
    const Tensor& source = tensor_of(node);
    const std::vector<Dim> indices = new_indices(source.shape());
    const Tensor copy = make_tensor({.name = formatted("{} with axis {} last", source.name(), axis),
                                     .location = reader.location,
                                     .node = reader.node,
                                     .dtype = source.dtype(),
                                     .shape = with_last<Dim>(source.shape(), axis),
                                     .indices = with_last(indices, axis),
                                     .body = Map{element(source, indices)},
                                     .is_rearranged = true});
    return read(transposed_images_.shared(copy), with_last(node->operands, axis), node->may_be_empty);
  })(opened);
  return transposed->op == Op::read ? transposed : stored_factor(reader, transposed, channel);
}

void WeightPacker::order_for_stencil(Stage& stage) {
  auto& reduce = std::get<Reduce>(stage.body);
  const int side = uses(reduce.value->operands[0], without_units(stage.indices).back()) ? 0 : 1;
  const Expr image = reduce.value->operands[side];
  const Expr weight = reduce.value->operands[1 - side];
  reduce.value = image * weight;
  const std::optional<Stencil> stencil = as_stencil(reduce, without_units(stage.indices));
  if (!stencil || stencil->filters.empty() || !is_weight(weight)) return;
  std::vector<Dim> axes;
  for (const std::vector<Dim>& kind :
       {stencil->batch, stencil->filters, stencil->channels, stencil->taps()}) {
    std::ranges::copy(used_by(weight, kind), std::back_inserter(axes));
  }
  if (!tensor_of(weight)->is_given() || in_memory_order(weight) != axes) {
    reduce.value = image * element(stored(stage, axes, weight, {}), axes);
  }
}

void WeightPacker::transpose_to_lanes(Stage& stage, const Dim& lanes) {
  Rewriter transpose({}, [&](const Expr& node) {
    if (!is_weight(node)) return node;
    const std::vector<Dim> axes = indices_in(node);
    const auto axis = std::ranges::find(axes, lanes);
    if (axis == axes.end() || axis + 1 == axes.end()) return node;
    const std::vector<Dim> transposed = with_last(axes, static_cast<int>(axis - axes.begin()));
    return element(stored(stage, transposed, node, {}), transposed);
  });
  rewrite_body(stage, transpose);
}

/// Narrow weights stay narrow, so a stage that widens or repeats constants is none itself.
bool WeightPacker::is_constant(const Stage& stage) const {
  if (stage.as<Table>() != nullptr) {
    return !options_.is_constant.empty();  // Only a model is packed beforehand.
  }
  const bool is_formula = stage.as<Map>() != nullptr || stage.reduction() != nullptr;
  if (!is_formula || !stage.shape.is_constant() || !Shape(extents_of(stage.inner_axes())).is_constant()) {
    return false;
  }
  Dim bytes = stage.shape.element_count() * size_of(stage.dtype);
  std::unordered_set<const Stage*> sources;
  for (const Expr& node : post_order(stage.formulas())) {
    if (!node->size.symbols().empty() || (node->op == Op::read && !is_constant_read(node))) return false;
    if (node->op == Op::read && sources.insert(stage_of(tensor_of(node))).second) {
      bytes = bytes - tensor_bytes(tensor_of(node));
    }
  }
  return proves_at_most(bytes, most_bytes_gained(stage.formulas()));
}

bool WeightPacker::reads_only_weights(const Expr& value, bool widened_too) const {
  return std::ranges::all_of(post_order({value}), [&](const Expr& node) {
    return node->size.symbols().empty() && (node->op != Op::read || is_constant_read(node) ||
                                            (widened_too && widened_.contains(stage_of(tensor_of(node)))));
  });
}

Expr WeightPacker::from_weights(const Expr& value, const Stage& reader) const {
  return with_maps_inlined(value, reader, options_.separation,
                           [&](const Tensor& map) { return widened_.contains(stage_of(map)); });
}

/// Whether `factor` is a read of constants that takes each element about once.
bool WeightPacker::is_weight(const Expr& factor) const {
  if (!is_constant_read(factor) || !site_indices(factor)) return false;
  const auto has_symbols = [](const Expr& node) { return !node->size.symbols().empty(); };
  const Dim points = product_of(extents_of(indices_in(factor)));
  return std::ranges::none_of(factor->operands, has_symbols) && points.constant() > 0 &&
         proves_at_most(points, tensor_of(factor).shape().element_count());
}

/// A stored stage that holds `value` at `indices`. Readers that want the same elements share one.
Tensor WeightPacker::stored(const Stage& reader, const std::vector<Dim>& indices, const Expr& value,
                            WeightLayout layout) {
  layout.is_prepacked = true;
  return shared_[{layout.is_in_panels, layout.winograd_m}].shared(
      make_tensor({.name = tensor_of(main_load(value)).name() + " rearranged",
                   .location = reader.location,
                   .node = reader.node,
                   .dtype = value.dtype(),
                   .shape = extents_of(indices),
                   .indices = indices,
                   .body = Map{value},
                   .is_fence = true,
                   .weight_layout = layout}));
}

/// The first of the four saturation risks of the row of a panel that `packed` reads.
Expr WeightPacker::risks_of(const Expr& packed) {
  const Tensor& panels = tensor_of(packed);
  auto risks = risks_.find(stage_of(panels));
  if (risks == risks_.end()) risks = risks_.emplace(stage_of(panels), saturation_risks(panels)).first;
  std::vector<Expr> places = packed->operands;
  places.back() = Dim(0);
  return read(risks->second, places);
}

}  // namespace opsmith::detail
