#include "opsmith/schedules/rewrites/scale_folding.h"

#include <algorithm>
#include <cfloat>
#include <unordered_set>

#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/contractions.h"
#include "opsmith/schedules/analysis/inlining.h"
#include "opsmith/schedules/rewrites/matmul_operands.h"

namespace opsmith::detail {
namespace {

/// `sum * scale + shift`, in the indices of the sum.
struct ScaledSum {
  Stage sum;
  Expr input;
  Expr weights;
  std::optional<Expr> scale = std::nullopt;
  std::optional<Expr> shift = std::nullopt;

  void multiply(Op op, const Expr& factor) {
    scale = scale ? make(op, {*scale, factor}) : op == Op::multiply ? factor : 1 / factor;
    if (shift) shift = make(op, {*shift, factor});
  }
  void add(const Expr& term) { shift = shift ? *shift + term : term; }
};

class ScaleFolder {
 public:
  ScaleFolder(const std::vector<Tensor>& tensors, const std::vector<bool>& is_constant, ImplMode impl_mode)
      : impl_mode_(impl_mode) {
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (i < is_constant.size() && is_constant[i]) given_.insert(stage_of(tensors[i]));
      ++readers_[stage_of(tensors[i])];
    }
    for (const Tensor& stage : stages_of(tensors)) {
      for (const Expr& read : reads_of(stage)) ++readers_[stage_of(tensor_of(read))];
    }
  }

  Tensor rewritten(Stage stage, const Tensor& original) {
    const bool may_fold =
        stage.dtype == f32 && stage.impl_mode.value_or(impl_mode_) == ImplMode::high_performance;
    const bool is_constant =
        given_.contains(stage_of(original)) || (stage.as<Map>() != nullptr && is_of_constants(stage.value()));
    std::optional<ScaledSum> sum;
    if (may_fold && !is_constant) {
      sum = stage.as<Map>() != nullptr ? as_scaled_sum(stage.value(), stage) : as_plain_sum(stage);
    }
    if (sum && sum->scale && !loads_in({*sum->scale}).empty()) stage.body = Map{folded(*sum, stage)};
    const bool is_passed_on =
        readers_[stage_of(original)] == 1 && !stage.is_fence && stage.requirements.empty();
    const Tensor tensor = kept_.emplace_back(make_tensor(std::move(stage)));
    if (is_constant) constants_.insert(stage_of(tensor));
    if (sum && is_passed_on) sums_.emplace(stage_of(tensor), *std::move(sum));
    return tensor;
  }

 private:
  bool is_of_constants(const Expr& value) const {
    return std::ranges::all_of(post_order({value}), [&](const Expr& node) {
      return node->op == Op::read
                 ? constants_.contains(stage_of(tensor_of(node))) && tensor_of(node)->requirements.empty()
                 : node->size.symbols().empty();
    });
  }

  std::optional<Expr> from_constants(const Expr& value, const Stage& reader) const {
    if (!is_of_constants(value)) return std::nullopt;
    return with_maps_inlined(value, reader, {}, [](const Tensor&) { return true; });
  }

  /// Narrow weights stay as they are.
  std::optional<ScaledSum> as_plain_sum(const Stage& stage) const {
    const Reduce* reduce = stage.reduction();
    if (reduce == nullptr || !is_sum_of_products(reduce->combine, reduce->value)) return std::nullopt;
    for (const int side : {1, 0}) {
      const std::optional<Expr> weights = from_constants(reduce->value->operands[side], stage);
      if (weights && (*weights)->op == Op::read && count_of(indices_in(*weights)).is_constant()) {
        return ScaledSum{stage, reduce->value->operands[1 - side], *weights};
      }
    }
    return std::nullopt;
  }

  std::optional<ScaledSum> as_scaled_sum(const Expr& value, const Stage& map) const {
    if (value->op == Op::read) {
      const auto known = sums_.find(stage_of(tensor_of(value)));
      const auto is_own = [](const Dim& index, const Dim& own) {
        return index == own || extent_of(own) == 1;
      };
      const std::optional<std::vector<Dim>> indices = static_indices(value);
      const bool is_in_place = known != sums_.end() && known->first->shape == map.shape && indices &&
                               std::ranges::equal(*indices, map.indices, is_own);
      return is_in_place ? std::optional(known->second) : std::nullopt;
    }
    const bool commutes = value->op == Op::add || value->op == Op::multiply;
    if (!commutes && value->op != Op::subtract && value->op != Op::divide) return std::nullopt;
    const int side = commutes && is_of_constants(value->operands[0]) ? 1 : 0;
    const std::optional<Expr> other = from_constants(value->operands[1 - side], map);
    std::optional<ScaledSum> sum = other ? as_scaled_sum(value->operands[side], map) : std::nullopt;
    if (!other || !sum) return std::nullopt;
    const Expr operand = Rewriter({map.indices, sum->sum.indices})(*other);
    if (!own_axes(operand, sum->weights, without_units(sum->sum.indices)).empty()) return std::nullopt;
    if (value->op == Op::multiply || value->op == Op::divide) sum->multiply(value->op, operand);
    if (value->op == Op::add || value->op == Op::subtract) {
      sum->add(value->op == Op::add ? operand : -operand);
    }
    return sum;
  }

  Expr stored(const Stage& owner, const Expr& value) {
    const Expr own = stored_factor(owner, value);
    return read(shared_.shared(tensor_of(own)), own->operands);
  }

  /// A channel that has been pruned may have a scale near 0, and subnormal weights are slow to multiply by.
  Expr folded(const ScaledSum& scaled, const Stage& map) {
    Stage sum = scaled.sum;
    const Expr weight = scaled.weights * stored(sum, scaled.scale.value_or(1));
    std::get<Reduce>(sum.body).value = scaled.input * stored(sum, select(abs(weight) < FLT_MIN, 0, weight));
    const Expr total = element(make_tensor(sum), sum.indices);
    return Rewriter({sum.indices, map.indices})(scaled.shift ? total + stored(sum, *scaled.shift) : total);
  }

  ImplMode impl_mode_;
  std::unordered_set<const Stage*> given_;
  std::unordered_map<const Stage*, int> readers_;
  // Of the new stages, which are kept so that their addresses stay their own.
  std::vector<Tensor> kept_;
  std::unordered_set<const Stage*> constants_;
  std::unordered_map<const Stage*, ScaledSum> sums_;
  SharedMaps shared_;
};

}  // namespace

std::vector<Tensor> fold_scales(const std::vector<Tensor>& tensors, const std::vector<bool>& is_constant,
                                ImplMode impl_mode) {
  ScaleFolder folder(tensors, is_constant, impl_mode);
  return rewrite_stages(tensors, {}, [&](Stage stage, const Tensor& original) {
    return folder.rewritten(std::move(stage), original);
  });
}

}  // namespace opsmith::detail
