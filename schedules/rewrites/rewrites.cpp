#include "opsmith/schedules/rewrites/rewrites.h"

#include <algorithm>

#include "opsmith/dsl/ir/packing.h"
#include "opsmith/schedules/analysis/contractions.h"
#include "opsmith/schedules/fusion/fusion.h"
#include "opsmith/schedules/analysis/tiling.h"

namespace opsmith::detail {
namespace {

Expr in_f64(const Expr& node) {
  if (!is_math_function(node->op) || node.dtype() != f32) return node;
  std::vector<Expr> operands = node->operands;
  for (Expr& operand : operands) operand = cast(operand, f64);
  return cast(make(node->op, operands), f32);
}

/// Whether the reduction walks along the last axis of something that it reads.
bool runs_along_memory(const Reduce& reduce) {
  return std::ranges::any_of(post_order({reduce.value}), [&](const Expr& node) {
    return node->op == Op::read && !node->operands.empty() &&
           std::ranges::any_of(
               reduce.axes, [&](const Dim& axis) { return depends_on(node->operands.back()->size, axis); });
  });
}

/// The stage with only the maps just before it, so that looking at each stage of a long formula stays cheap.
Tensor cut_off(Stage stage, int depth) {
  std::unordered_map<const Stage*, Tensor> cut;
  const std::function<Tensor(Stage, int)> rebuild = [&](Stage copy, int left) {
    Rewriter redirect({}, [&](const Expr& node) {
      if (node->op != Op::read) return node;
      const Tensor& source = tensor_of(node);
      if (!cut.contains(stage_of(source))) {
        const bool goes_on = left > 0 && source->as<Map>() != nullptr;
        cut.emplace(stage_of(source), goes_on
                                          ? rebuild(*stage_of(source), left - 1)
                                          : make_tensor({.dtype = source.dtype(), .shape = source.shape()}));
      }
      return read(cut.at(stage_of(source)), node->operands, node->may_be_empty);
    });
    rewrite_body(copy, redirect);
    return make_tensor(std::move(copy));
  };
  return rebuild(std::move(stage), depth);
}

/// Whether the reduced axes would merge into one. Once they are cut into pieces, they no longer can.
bool sweeps_one_run(const Stage& stage) {
  return simplify_axes(fuse_stages({cut_off(stage, /*depth=*/32)}).back()).sweep.size() == 1;
}

Reduce with_one_axis(const Reduce& reduce) {
  const std::vector<Dim> extents = extents_of(reduce.axes);
  const Dim axis = new_index("k", product_of(extents));
  return {reduce.combine, {axis}, Rewriter({reduce.axes, unflatten(axis, extents)})(reduce.value)};
}

}  // namespace

std::vector<Tensor> pack_bools(std::vector<Tensor> tensors, size_t input_count) {
  tensors = rewrite_stages(std::move(tensors), [](Stage stage) {
    if (stage.is_placeholder() && stage.dtype == boolean) {
      const Tensor bytes = placeholder(packed_shape(stage.shape), u8, stage.name, stage.location);
      stage.body = Map{packed_element(bytes, stage.indices)};
    }
    return make_tensor(std::move(stage));
  });
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].dtype() != boolean) continue;
    Call call("pack", tensors[i].location());
    tensors[i] = i < input_count ? tensor_of(reads_of(tensors[i]).at(0)) : pack_bits(call, tensors[i]);
  }
  return tensors;
}

std::optional<Tensor> copied_stage(const Stage& stage) {
  const auto* map = stage.as<Map>();
  if (map == nullptr || map->value->op != Op::read || stage.is_fence || !stage.requirements.empty()) {
    return std::nullopt;
  }
  const Tensor& source = tensor_of(map->value);
  const std::optional<std::vector<Dim>> indices = static_indices(map->value);
  const bool is_copy = indices && source.shape() == stage.shape &&
                       flatten(*indices, stage.shape) == flatten(stage.indices, stage.shape);
  return is_copy && !source->is_placeholder() && source->node == stage.node ? std::optional(source)
                                                                            : std::nullopt;
}

std::vector<Tensor> skip_copies(const std::vector<Tensor>& tensors) {
  return rewrite_stages(tensors, [](Stage stage) {
    const std::optional<Tensor> source = copied_stage(stage);
    return source ? *source : make_tensor(std::move(stage));
  });
}

std::vector<Tensor> unify_sizes(const std::vector<Tensor>& tensors, const std::vector<SizeCheck>& checks) {
  std::vector<Dim> symbols;
  std::vector<Dim> values;
  const auto try_define = [&](const Dim& symbol, const Dim& value) {
    if (as_atom(symbol) == nullptr || !as_atom(symbol)->is_leaf() || depends_on(value, symbol)) return false;
    values = Substitution({symbol}, {value})(values);
    symbols.push_back(symbol);
    values.push_back(value);
    return true;
  };
  for (const SizeCheck& check : checks) {
    if (check.relation != SizeCheck::Relation::equal) continue;
    const std::vector<Dim> sides = Substitution(symbols, values)({check.got, check.expected});
    if (!try_define(sides[0], sides[1])) try_define(sides[1], sides[0]);
  }
  if (symbols.empty()) return tensors;

  const Substitution unify(symbols, values);
  return rewrite_stages(tensors, [&](Stage stage) {
    stage.shape = unify(stage.shape);
    stage.indices = unify(stage.indices);
    Rewriter rewrite(unify);
    rewrite_body(stage, rewrite);
    return make_tensor(std::move(stage));
  });
}

std::vector<Tensor> apply_impl_modes(const std::vector<Tensor>& tensors, ImplMode by_default) {
  return rewrite_stages(tensors, [&](Stage stage) {
    if (stage.impl_mode.value_or(by_default) == ImplMode::high_performance) {
      return make_tensor(std::move(stage));
    }
    Rewriter widen({}, in_f64);
    rewrite_body(stage, widen);
    const Reduce* reduce = stage.reduction();
    if (reduce != nullptr && stage.dtype == f32 &&
        (reduce->combine == Op::add || reduce->combine == Op::multiply)) {
      Stage wide = stage;
      wide.dtype = f64;
      // A dot product widens its factors, so that it is still a contraction.
      const std::vector<Expr>& factors = reduce->value->operands;
      const bool is_contraction =
          contraction_factors(reduce->combine, reduce->value, stage.indices).has_value();
      wide.body =
          Reduce{reduce->combine, reduce->axes,
                 is_contraction ? cast(factors[0], f64) * cast(factors[1], f64) : cast(reduce->value, f64)};
      stage.body = Map{cast(element(make_tensor(std::move(wide)), stage.indices), f32)};
    }
    return make_tensor(std::move(stage));
  });
}

Tensor split_if_long(Stage stage) {
  constexpr int64_t points_per_piece = 32768;
  const Reduce* reduce = stage.reduction();
  const int64_t results = stage.shape.element_count().constant().value_or(0);
  if (reduce == nullptr || results == 0) return make_tensor(std::move(stage));
  // A thread can take one row, but columns come at least a few cache lines at a time.
  const bool of_rows = runs_along_memory(*reduce);
  const bool is_short = proves_at_most(product_of(extents_of(reduce->axes)) * results, 4 * points_per_piece);
  if (is_short || results > (of_rows ? 4 : 256)) return make_tensor(std::move(stage));

  if (reduce->axes.size() > 1 && sweeps_one_run(stage)) stage.body = with_one_axis(*reduce);
  reduce = stage.reduction();
  const Tiling tiling = tile(reduce->axes, of_rows ? points_per_piece : points_per_piece / results);
  if (tiling.tiles.empty()) return make_tensor(std::move(stage));
  Stage partial = stage;
  partial.indices.insert(partial.indices.begin(), tiling.tiles.begin(), tiling.tiles.end());
  partial.shape = extents_of(partial.indices);
  partial.body = Reduce{reduce->combine, tiling.within, Rewriter(tiling.substitution)(reduce->value)};
  stage.body = Reduce{reduce->combine, tiling.tiles, element(make_tensor(partial), partial.indices)};
  return make_tensor(std::move(stage));
}

std::vector<Tensor> split_long_reductions(const std::vector<Tensor>& tensors) {
  return rewrite_stages(tensors, split_if_long);
}

}  // namespace opsmith::detail
