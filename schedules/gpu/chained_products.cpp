#include "opsmith/schedules/gpu/chained_products.h"

#include <algorithm>

#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/locality.h"
#include "opsmith/schedules/tiles/row_pieces.h"

namespace opsmith::detail {
namespace {

bool is_listed(const Tensor& buffer, const std::vector<Tensor>& list) {
  return std::ranges::count(list, stage_of(buffer), stage_of) > 0;
}

bool is_plain_product(const Group& group) {
  return group.matmul && !group.matmul->is_pairwise && group.matmul->product->op == Op::multiply &&
         is_float(group.matmul->product.dtype()) && group.loaded_indices.empty();
}

class ChainFinder {
 public:
  explicit ChainFinder(const FusedKernel& kernel, const TileFusion& fusion) : groups_(kernel.groups) {
    std::vector<Group> parts = fusion.all_parts();
    parts.insert(parts.end(), fusion.sequel.begin(), fusion.sequel.end());
    for (const Group& part : parts) {
      std::ranges::copy(part.outputs(), std::back_inserter(stored_));
    }
  }

  std::optional<ChainedProducts> find(size_t last) {
    const Matmul& mix = *groups_[last].matmul;
    chain_.column = mix.k[0];
    const bool is_a = source_in({mix.a}, last).has_value();
    chain_ = {.groups = {last},
              .batch = mix.batch,
              .rows = is_a ? mix.m : std::vector{mix.n},
              .column = mix.k[0],
              .n = is_a ? std::vector{mix.n} : mix.m,
              .weight = is_a ? mix.a : mix.b,
              .value = is_a ? mix.b : mix.a,
              .second_total = mix.total,
              .epilogue = mix.epilogue};
    std::optional<Source> source = source_in({chain_.weight}, last);
    if (source && !groups_[source->group].matmul) source = add_reductions(*source);
    if (!source || !add_scores(*source) || !reads_only_memory()) return std::nullopt;
    run_if_it_can();
    return chain_;
  }

 private:
  /// A load of a matrix that only its reader needs, and the group that writes that.
  struct Source {
    Expr load;
    size_t group;
  };

  /// The latest of those that are a product or follow one.
  std::optional<Source> source_in(const std::vector<Expr>& values, size_t reader,
                                  bool is_of_the_chain = true) const {
    for (size_t writer = reader; writer-- > 0;) {
      const Group& group = groups_[writer];
      const std::vector<Write>& writes = group.matmul ? group.outer_writes : group.inner_writes;
      if (writes.size() != 1 || is_listed(writes[0].buffer, stored_) ||
          !(group.matmul || source_in(group.values(), writer, /*is_of_the_chain=*/false))) {
        continue;
      }
      const auto reads_it = [&](const Group& each) { return is_listed(writes[0].buffer, each.inputs()); };
      if (std::ranges::count_if(groups_, reads_it) > 1) continue;
      for (const Expr& node : loads_in(values)) {
        if (tensor_of(node).is(writes[0].buffer) && node->operands.size() == 1 &&
            (!is_of_the_chain || uses(node, chain_.column))) {
          return Source{node, writer};
        }
      }
    }
    return std::nullopt;
  }

  /// The point at which a group with those axes writes what is loaded.
  static std::optional<Substitution> point_of(const Expr& load, const Write& write,
                                              const std::vector<Dim>& axes) {
    const std::optional<std::vector<Dim>> digits = decode_offset(write.offset, axes);
    if (!digits) return std::nullopt;
    return Substitution(*digits, unflatten(load->operands[0]->size, extents_of(*digits)));
  }

  /// Puts what is written in the place of each load of it.
  void pass_directly(const std::vector<Write>& writes) {
    Rewriter rewrite({}, [&](const Expr& node) {
      const auto is_read = [&](const Write& write) {
        return node->op == Op::read && tensor_of(node).is(write.buffer) && node->operands.size() == 1 &&
               node->operands[0]->size == write.offset;
      };
      const auto write = std::ranges::find_if(writes, is_read);
      return write != writes.end() ? write->value : node;
    });
    chain_.weight = rewrite(chain_.weight);
    for (Reduction& reduction : chain_.reductions) reduction.value = rewrite(reduction.value);
    chain_.epilogue = rewritten(chain_.epilogue, rewrite);
  }

  std::optional<Source> add_reductions(const Source& source) {
    const Group& group = groups_[source.group];
    std::vector<Dim> axes = group.parallel_axes;
    axes.push_back(group.reduction_axes[0]);
    const std::optional<Substitution> point = point_of(source.load, group.inner_writes[0], axes);
    if (!point || group.reduction_axes.size() != 1 || group.is_sequential() || group.has_combiner() ||
        !group.loaded_indices.empty() || (*point)(axes.back()) != chain_.column ||
        extent_of(axes.back()) != extent_of(chain_.column) ||
        (!group.outer_writes.empty() &&
         (count_of(group.parallel_axes) != count_of(chain_.batch) * count_of(chain_.rows) ||
          !proves_at_most(1, count_of(chain_.n))))) {
      return std::nullopt;
    }
    Group own = substituted(group, *point);
    own.inner_writes[0].offset = source.load->operands[0]->size;
    pass_directly(own.writes());
    chain_.reductions = own.reductions;
    chain_.row_writes = own.outer_writes;
    chain_.groups.insert(chain_.groups.begin(), source.group);
    return source_in(own.values(), source.group);
  }

  bool add_scores(const Source& source) {
    const Group& group = groups_[source.group];
    if (!is_plain_product(group) || group.matmul->b.dtype() != chain_.value.dtype()) return false;
    const std::optional<Substitution> point =
        point_of(source.load, group.outer_writes[0], group.parallel_axes);
    if (!point) return false;
    Rewriter at_point(*point);
    const Matmul& scores = *group.matmul;
    chain_.query = at_point(scores.a);
    chain_.key = at_point(scores.b);
    if (uses(chain_.query, chain_.column)) std::swap(chain_.query, chain_.key);
    chain_.k = scores.k;
    chain_.first_total = scores.total;
    chain_.score = at_point(scores.epilogue[0].value);
    chain_.any_score =
        load(new_buffer("score", chain_.score.dtype(), extent_of(chain_.column)), chain_.column);
    pass_directly({{tensor_of(source.load), source.load->operands[0]->size, chain_.any_score}});
    chain_.groups.insert(chain_.groups.begin(), source.group);

    const auto is_of_the_keys = [&](const Dim& axis) { return uses(chain_.key, axis); };
    std::ranges::copy_if(chain_.rows, std::back_inserter(chain_.batch), is_of_the_keys);
    std::erase_if(chain_.rows, is_of_the_keys);
    return !uses(chain_.query, chain_.column) && !is_too_short_for_lanes(count_of(chain_.rows));
  }

  /// Whether nothing is left that reads what the chain's groups write before its end.
  bool reads_only_memory() const {
    std::vector<Tensor> inputs = Group{.reductions = chain_.reductions,
                                       .outer_writes = chain_.epilogue,
                                       .inner_writes = chain_.row_writes}
                                     .inputs();
    for (const Expr& node : loads_in({chain_.weight, chain_.value})) inputs.push_back(tensor_of(node));
    for (size_t i = chain_.groups.front(); i < chain_.groups.back(); ++i) {
      if (std::ranges::count(chain_.groups, i) == 0) {
        std::ranges::copy(groups_[i].inputs(), std::back_inserter(inputs));
      }
    }
    return std::ranges::none_of(std::span(chain_.groups).first(chain_.groups.size() - 1), [&](size_t i) {
      return std::ranges::any_of(groups_[i].outputs(),
                                 [&](const Tensor& output) { return is_listed(output, inputs); });
    });
  }

  /// The whole row is one piece, whose totals are those so far.
  void run_if_it_can() {
    std::optional<RowPieces> pieces = RowPieces::split(
        {.reduction_axes = {chain_.column}, .reductions = chain_.reductions}, new_index("piece", 1));
    const std::optional<RowPieces::Factors> factors =
        pieces ? pieces->factors_of(chain_.weight) : std::nullopt;
    Rewriter same;
    const auto can_be_rescaled = [&](const Reduction& each) {
      return !has_totals(each.value) || (each.combine == Op::add && rescaling(each.value, same, same));
    };
    if (!pieces || !factors || !std::ranges::all_of(pieces->each().reductions, can_be_rescaled)) return;

    Rewriter finished({}, [&](const Expr& node) {
      const std::vector<Write>& kept = pieces->each().outer_writes;
      const auto write = std::ranges::find_if(
          kept, [&](const Write& each) { return node->op == Op::read && tensor_of(node).is(each.buffer); });
      return write != kept.end() ? write->value : node;
    });
    const Expr has_columns = Expr(0) < Expr(extent_of(chain_.column));
    for (const Reduction& whole : pieces->all().reductions) {
      finished.replace(whole.total,
                       select(has_columns, finished(whole.value), whole.identity(whole.value.dtype())));
    }
    chain_.reductions = pieces->each().reductions;
    chain_.weight = factors->inner;
    chain_.scale = select(has_columns, finished(factors->outer), constant(0, factors->outer.dtype()));
    chain_.row_writes = rewritten(chain_.row_writes, finished);
    chain_.epilogue = rewritten(chain_.epilogue, finished);
  }

  const std::vector<Group>& groups_;
  std::vector<Tensor> stored_;  // What the kernel has to write.
  ChainedProducts chain_;
};

}  // namespace

std::optional<ChainedProducts> find_chained_products(const FusedKernel& kernel, size_t last) {
  const Group& mix = kernel.groups[last];
  if (!kernel.tile_fusion || !is_plain_product(mix) || mix.matmul->k.size() != 1 || mix.matmul->m.empty()) {
    return std::nullopt;
  }
  return ChainFinder(kernel, *kernel.tile_fusion).find(last);
}

std::optional<Expr> rescaling(const Expr& term, Rewriter& before, Rewriter& after) {
  if (!has_totals(term)) return constant(1, term.dtype());
  const std::vector<Expr>& operands = term->operands;
  if (term->op == Op::exp && operands[0]->op == Op::subtract && !has_totals(operands[0]->operands[0])) {
    return exp(before(operands[0]->operands[1]) - after(operands[0]->operands[1]));
  }
  if (term->op != Op::multiply && term->op != Op::divide) return std::nullopt;
  const std::optional<Expr> a = rescaling(operands[0], before, after);
  const std::optional<Expr> b = rescaling(operands[1], before, after);
  return a && b ? std::optional(make(term->op, {*a, *b})) : std::nullopt;
}

}  // namespace opsmith::detail
