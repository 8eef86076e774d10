#include "opsmith/schedules/tiles/recomputation.h"

#include <algorithm>
#include <unordered_set>

#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/contractions.h"
#include "opsmith/schedules/analysis/estimates.h"

namespace opsmith::detail {
namespace {

// In bytes. A wider matrix leaves L3. Making it twice is up to half as slow again as storing it, unless a
// mask spares half of the work, so without one it has to save more memory.
constexpr double widest_masked_factor = 24 << 20;
constexpr double widest_stored_factor = 256 << 20;
constexpr int64_t deepest_recomputed_k = 128;  // Beyond it, a product takes far longer than a trip to memory.

using StageSet = std::unordered_set<const Stage*>;

double estimate_bytes(const Tensor& tensor) {
  return estimate(tensor.shape().element_count()) * size_of(tensor.dtype());
}

/// Copies a matrix, with the maps and the products of its own shape that it is made of.
class TransposedCopy {
 public:
  TransposedCopy(const Tensor& matrix, ptrdiff_t axis) : shape_(matrix.shape()), axis_(axis) {}

  template <class T>
  std::vector<T> moved(std::vector<T> each_axis) const {
    std::rotate(each_axis.begin() + axis_, each_axis.begin() + axis_ + 1, each_axis.end());
    return each_axis;
  }

  /// Nothing, if some of it is neither a map nor a shallow product.
  std::optional<Tensor> of(const Tensor& original) {
    if (const auto known = copies_.find(stage_of(original)); known != copies_.end()) return known->second;
    const bool is_product = is_contraction(*stage_of(original));
    const bool is_cheap = is_product ? proves_at_most(count_of(original->inner_axes()), deepest_recomputed_k)
                                     : original->as<Map>() != nullptr;
    if (!is_cheap || original->is_fence) return std::nullopt;
    has_product_ |= is_product;

    Stage copy = *stage_of(original);
    const std::vector<Dim> indices = new_indices(shape_);
    Substitution renaming(original->indices, indices);
    for (const Dim& axis : original->inner_axes()) renaming.set(axis, new_index("k", extent_of(axis)));
    bool is_whole = true;
    Rewriter rewrite(renaming, [&](const Expr& node) {
      has_mask_ |= compared_sizes(node).has_value();
      if (node->op != Op::read || is_product || tensor_of(node).shape() != shape_) return node;
      const std::optional<Tensor> source = is_read_at(node, indices) ? of(tensor_of(node)) : std::nullopt;
      is_whole &= source.has_value();
      return source ? read(*source, moved(node->operands)) : node;
    });
    rewrite_body(copy, rewrite);
    if (!is_whole) return std::nullopt;
    copy.indices = moved(indices);
    copy.shape = extents_of(copy.indices);
    return copies_.emplace(stage_of(original), make_tensor(std::move(copy))).first->second;
  }

  bool has_product() const { return has_product_; }
  bool has_mask() const { return has_mask_; }
  bool has_any(const StageSet& stages) const {
    return std::ranges::any_of(copies_, [&](const auto& entry) { return stages.contains(entry.first); });
  }

 private:
  static bool is_read_at(const Expr& node, const std::vector<Dim>& indices) {
    return std::ranges::equal(node->operands, indices, [](const Expr& position, const Dim& index) {
      return extent_of(index) == 1 || (position->op == Op::size && position->size == index);
    });
  }

  Shape shape_;
  ptrdiff_t axis_;
  std::unordered_map<const Stage*, Tensor> copies_;
  bool has_product_ = false;
  bool has_mask_ = false;
};

}  // namespace

std::vector<Tensor> recompute_wide_factors(const std::vector<Tensor>& tensors) {
  StageSet arguments;
  for (const Tensor& tensor : tensors) arguments.insert(stage_of(tensor));
  StageSet stored;   // As they are now rewritten.
  StageSet reduced;  // Those whose rows a plain reduction reads.
  return rewrite_stages(tensors, {}, [&](Stage stage, const Tensor& original) {
    const std::vector<Dim> k = without_units(stage.inner_axes());
    if (is_contraction(stage) && k.size() == 1) {
      Rewriter recompute({}, [&](const Expr& factor) {
        const std::vector<Dim> at =
            (factor->op == Op::read ? static_indices(factor) : std::nullopt).value_or(std::vector<Dim>());
        const ptrdiff_t axis = std::ranges::find(at, k[0]) - at.begin();
        if (axis + 1 >= std::ssize(at)) return factor;
        const Tensor& matrix = tensor_of(factor);
        if (estimate_bytes(matrix) <= widest_masked_factor) return factor;
        TransposedCopy copy(matrix, axis);
        const std::optional<Tensor> own = copy.of(matrix);
        const bool is_worth_it = copy.has_mask() || estimate_bytes(matrix) > widest_stored_factor;
        return own && is_worth_it && copy.has_product() && copy.has_any(reduced) && !copy.has_any(stored)
                   ? read(*own, copy.moved(factor->operands))
                   : factor;
      });
      rewrite_body(stage, recompute);
    }
    Tensor tensor = make_tensor(std::move(stage));
    if (arguments.contains(stage_of(original))) stored.insert(stage_of(tensor));
    if (tensor->reduction() != nullptr && !is_contraction(*stage_of(tensor))) {
      for (const Expr& source : reads_of(tensor)) reduced.insert(stage_of(tensor_of(source)));
    }
    return tensor;
  });
}

void read_wide_factors_at_once(std::vector<Draft>& drafts, std::vector<Group>& groups) {
  const auto is_wide = [](const Tensor& tensor) {
    return !tensor->is_given() && estimate_bytes(tensor) > widest_masked_factor;
  };
  for (ptrdiff_t i = 0; i < std::ssize(groups); ++i) {
    if (!drafts[i].has_contraction) continue;
    const std::vector<Tensor> inputs = groups[i].inputs();
    if (std::ranges::none_of(inputs, is_wide)) continue;
    StageSet used;
    for (const Tensor& buffer : inputs) used.insert(stage_of(buffer));
    for (const Tensor& buffer : groups[i].outputs()) used.insert(stage_of(buffer));
    const auto is_used = [&](const Tensor& buffer) { return used.contains(stage_of(buffer)); };
    ptrdiff_t place = i;
    while (place > 0 && std::ranges::none_of(groups[place - 1].outputs(), is_used)) --place;
    // The readers of one group's matrices keep their order.
    used.clear();
    for (const Tensor& buffer : place > 0 ? groups[place - 1].outputs() : std::vector<Tensor>()) {
      if (is_wide(buffer)) used.insert(stage_of(buffer));
    }
    while (place < i && std::ranges::any_of(groups[place].inputs(), is_used)) ++place;
    std::rotate(drafts.begin() + place, drafts.begin() + i, drafts.begin() + i + 1);
    std::rotate(groups.begin() + place, groups.begin() + i, groups.begin() + i + 1);
  }
}

}  // namespace opsmith::detail
