#include "opsmith/schedules/rewrites/weight_packing.h"

#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/contractions.h"
#include "opsmith/schedules/analysis/saturation.h"
#include "opsmith/schedules/analysis/winograd_cost.h"
#include "opsmith/schedules/rewrites/narrow_weights.h"

namespace opsmith::detail {

namespace {

constexpr int64_t fewest_streamed_weights = 1024;  // Fewer stay in L1, where their order does not matter.

Dim tensor_bytes(const Tensor& tensor) { return tensor.shape().element_count() * size_of(tensor.dtype()); }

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

std::optional<Dim> WeightPacker::pack(Stage& stage) {
  if (stage.reduction() == nullptr) return std::nullopt;
  auto& reduce = std::get<Reduce>(stage.body);
  if (!is_sum_of_products(reduce.combine, reduce.value)) return std::nullopt;
  const int side = reads_only_weights(reduce.value->operands[1], /*widened_too=*/true) ? 1 : 0;
  const Expr factor = from_weights(reduce.value->operands[side], stage);
  const Expr a = reduce.value->operands[1 - side];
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
  Dim n = outer.back();
  outer.pop_back();
  if (!proves_at_most(is_matvec ? panel_width : fewest_lanes, extent_of(n))) return std::nullopt;

  // K follows A's memory, so that neighbouring axes can merge.
  const std::vector<Dim> order = in_memory_order(a);
  std::ranges::stable_sort(k_axes, {},
                           [&](const Dim& axis) { return std::ranges::find(order, axis) - order.begin(); });

  const bool has_channels_last = !order.empty() && order.back() == k_axes.back();
  const int winograd_m = options_.allows_winograd && outer.empty() && has_channels_last && is_weight(factor)
                             ? winograd_m_for(a, stage.indices, k_axes, n)
                             : 0;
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
  return n;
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
  return proves_at_most(bytes, small_constant_bytes);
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
