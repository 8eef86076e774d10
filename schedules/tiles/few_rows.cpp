#include "opsmith/schedules/tiles/few_rows.h"

#include <algorithm>
#include <ranges>

#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/estimates.h"
#include "opsmith/schedules/analysis/panels.h"

namespace opsmith::detail {
namespace {

constexpr int64_t piece_length = 64;  // Short contexts then have work for a few threads.

/// A group that stores a matrix, with its axes named as the next group's load of that names them.
struct Producer {
  Group group;
  Substitution renaming;
  Write matrix;
};

/// `digits` are the reader's axes, in the order of its offset. Nothing, unless each group has all of the
/// matrix once.
std::optional<Producer> as_producer(const Group& group, const Group& reader, const std::vector<Dim>& digits) {
  const std::vector<Write>& writes = group.inner_writes.empty() ? group.outer_writes : group.inner_writes;
  if (writes.size() != 1 || !group.loaded_indices.empty()) return std::nullopt;
  std::vector<Dim> axes = group.parallel_axes;
  if (!group.inner_writes.empty()) std::ranges::copy(group.reduction_axes, std::back_inserter(axes));
  const std::optional<std::vector<Dim>> own = decode_offset(writes[0].offset, axes);
  const auto reads_elsewhere = [&](const Expr& load) {
    return tensor_of(load).is(writes[0].buffer) &&
           (load->operands.size() > 1 || load->operands[0]->size != flatten(digits, extents_of(digits)));
  };
  if (!own || extents_of(*own) != extents_of(digits) ||
      std::ranges::any_of(loads_in(reader.values()), reads_elsewhere)) {
    return std::nullopt;
  }
  const Substitution renaming(*own, digits);
  Group renamed = substituted(group, renaming);
  renamed.parallel_axes = {digits.begin(), digits.end() - (group.inner_writes.empty() ? 0 : 1)};
  const Write matrix = (group.inner_writes.empty() ? renamed.outer_writes : renamed.inner_writes)[0];
  return Producer{renamed, renaming, matrix};
}

class FewRows {
 public:
  /// `digits` are the axes of the rows, and then the columns.
  FewRows(Producer scores, std::optional<Producer> softmax, const Group& mix, const Matmul& matmul,
          std::vector<Dim> digits)
      : scores_(std::move(scores)),
        softmax_(std::move(softmax)),
        mix_(mix),
        values_(matmul.b),
        rows_(digits.begin(), digits.end() - 1),
        column_(digits.back()),
        piece_(new_index("piece", ceil_div(extent_of(column_), piece_length))) {
    choose_grid();
  }

  std::optional<TileFusion> write(const std::optional<MaskedColumns>& masked) {
    columns_ = run_at(piece_, piece_length, extent_of(column_));
    if (masked) {
      Substitution to_task;
      for (const Dim& axis : indices_in(masked->range.first + masked->range.end)) {
        to_task.set(axis, to_task_(scores_.renaming(axis)));
      }
      columns_ = BlockColumns(*masked, to_task, heads_, columns_, 1, fusion_).run();
    }
    Group scores = scores_.group;
    scores.outer_writes = {in_block(scores_.matrix)};
    add_part(scores);

    const std::optional<Expr> weight = softmax_ ? add_softmax(*softmax_) : std::nullopt;
    if (softmax_ && !weight) return std::nullopt;
    add_mix(weight);
    fusion_.rule = "attention, piece by piece";
    return fusion_;
  }

 private:
  /// Heads that share their values stay within a task. The rest go through the values' memory in order.
  void choose_grid() {
    const Dim offset = main_load(values_)->operands[0]->size;
    fusion_.grid = {piece_};
    for (const Dim& axis : rows_) {
      const bool is_own = !uses(values_, axis) && extent_of(axis).is_constant();
      const std::optional<Dim> share = is_own ? extent_of(axis) : divisor_of(axis, {offset});
      if (!share || !share->is_constant()) {
        fusion_.grid.push_back(axis);
        continue;
      }
      const Dim group = is_own ? 0 : fusion_.grid.emplace_back(new_index("i", extent_of(axis) / *share));
      to_task_.set(axis, (group * *share) + heads_.emplace_back(new_index("i", *share)));
    }
    const Dim start = Substitution({column_}, {piece_ * piece_length})(to_task_(offset));
    std::ranges::stable_sort(fusion_.grid, std::greater(),
                             [&](const Dim& axis) { return estimate_stride(start, axis); });
  }

  Dim block_offset() const {
    return (flatten(heads_, extents_of(heads_)) * piece_length) + column_ - columns_.first;
  }

  /// The write of a matrix, to scratch memory that later parts then read in its place.
  Write in_block(const Write& matrix) {
    const Tensor& block = fusion_.scratch.emplace_back(
        new_buffer(matrix.buffer.name(), matrix.value.dtype(), count_of(heads_) * piece_length));
    blocks_.emplace(stage_of(matrix.buffer), block);
    return {block, block_offset(), matrix.value};
  }

  void add_part(Group group) {
    Rewriter from_blocks({}, [&](const Expr& node) {
      const auto block = node->op == Op::read ? blocks_.find(stage_of(tensor_of(node))) : blocks_.end();
      return block != blocks_.end() ? load(block->second, block_offset()) : node;
    });
    group = substituted(rewritten(std::move(group), from_blocks), to_task_);
    std::erase_if(group.parallel_axes,
                  [&](const Dim& axis) { return axis == piece_ || std::ranges::count(rows_, axis) > 0; });
    group.parallel_axes.insert(group.parallel_axes.begin(), heads_.begin(), heads_.end());
    const Dim column = new_index("j", columns_.count);
    std::ranges::replace(group.parallel_axes, column_, column);
    std::ranges::replace(group.reduction_axes, column_, column);
    fusion_.parts.push_back(
        simplify_axes(substituted(std::move(group), {{column_}, {columns_.first + column}})));
  }

  /// Returns the load of what a piece's sums are to be multiplied by.
  std::optional<Expr> add_softmax(const Producer& softmax) {
    std::optional<RowPieces> pieces = RowPieces::split(softmax.group, piece_);
    const std::optional<RowPieces::Factors> factors =
        pieces ? pieces->factors_of(softmax.matrix.value) : std::nullopt;
    if (!pieces || !factors || softmax.group.reduction_axes != std::vector{column_}) return std::nullopt;
    Group& each = pieces->each();
    each.inner_writes = {in_block({softmax.matrix.buffer, 0, factors->inner})};
    add_part(each);

    const std::vector<Dim>& axes = each.parallel_axes;
    const Write weights{new_buffer("weights", factors->outer.dtype(), count_of(axes)),
                        flatten(axes, extents_of(axes)), factors->outer};
    pieces->all().inner_writes = {weights};
    if (std::ranges::count(pieces->all().inputs(), stage_of(scores_.matrix.buffer), stage_of) > 0) {
      return std::nullopt;
    }
    fusion_.sequel.push_back(simplify_axes(pieces->all()));
    return load(weights.buffer, weights.offset);
  }

  void add_mix(const std::optional<Expr>& weight) {
    std::vector<Dim> axes = rows_;
    axes.insert(axes.begin(), piece_);
    std::ranges::copy_if(mix_.parallel_axes, std::back_inserter(axes),
                         [&](const Dim& axis) { return std::ranges::count(rows_, axis) == 0; });
    const Expr& total = mix_.reductions[0].total;
    const Write partial{new_buffer("partial", total.dtype(), count_of(axes)), flatten(axes, extents_of(axes)),
                        total};
    add_part({.parallel_axes = axes,
              .reduction_axes = {column_},
              .reductions = mix_.reductions,
              .outer_writes = {partial}});

    Group whole{.parallel_axes = mix_.parallel_axes,
                .reduction_axes = {piece_},
                .reductions = mix_.reductions,
                .outer_writes = mix_.outer_writes};
    const Expr term = load(partial.buffer, partial.offset);
    whole.reductions[0].value = weight ? *weight * term : term;
    fusion_.sequel.push_back(simplify_axes(whole));
  }

  Producer scores_;
  std::optional<Producer> softmax_;
  const Group& mix_;
  Expr values_;
  std::vector<Dim> rows_;
  Dim column_;
  Dim piece_;
  Run columns_;
  std::vector<Dim> heads_;  // The rows of one task.
  Substitution to_task_;
  std::unordered_map<const Stage*, Tensor> blocks_;
  TileFusion fusion_;
};

}  // namespace

std::optional<TileFusion> in_pieces(const Cluster& cluster, const std::optional<MaskedColumns>& masked) {
  const Dataflow& flow = cluster.flow();
  std::vector<size_t> drafts;
  for (const Part& part : cluster.parts() | std::views::reverse) drafts.push_back(part.draft);
  const size_t last = flow.work(drafts[1]).matmul ? 1 : 2;
  if (last >= drafts.size() || !flow.work(drafts[0]).matmul || (masked && masked->scores != drafts[0])) {
    return std::nullopt;
  }
  const Group& mix = flow.group(drafts[last]);
  const std::optional<Matmul>& matmul = flow.work(drafts[last]).matmul;
  if (!matmul || matmul->is_pairwise || matmul->b_is_packed || matmul->k.size() != 1 ||
      matmul->a->op != Op::read || main_load(matmul->b)->op != Op::read || !mix.loaded_indices.empty() ||
      (masked && (!masked->axes.contains(drafts[last]) || masked->axes.at(drafts[last]) != matmul->k[0]))) {
    return std::nullopt;
  }
  const std::optional<std::vector<Dim>> digits =
      decode_offset(matmul->a->operands[0]->size, indices_in(matmul->a));
  if (!digits || digits->back() != matmul->k[0]) return std::nullopt;

  std::vector<Producer> producers;
  for (size_t i = last; i-- > 0;) {
    const std::optional<Producer> producer =
        as_producer(flow.group(drafts[i]), producers.empty() ? mix : producers.back().group, *digits);
    const auto is_next = [&](size_t reader) { return reader == drafts[i + 1]; };
    if (!producer || producer->group.inner_writes.empty() != (i == 0) ||
        flow.readers_of(producer->matrix.buffer).empty() ||
        !std::ranges::all_of(flow.readers_of(producer->matrix.buffer), is_next)) {
      return std::nullopt;
    }
    producers.push_back(*producer);
  }
  if (!producers[0].matrix.buffer.is(tensor_of(matmul->a))) return std::nullopt;
  std::optional<TileFusion> fusion =
      FewRows(producers.back(), last == 2 ? std::optional(producers[0]) : std::nullopt, mix, *matmul, *digits)
          .write(masked);
  if (!fusion) return std::nullopt;
  for (const size_t draft : std::span(drafts).subspan(last + 1)) {
    fusion->sequel.push_back(simplify_axes(flow.group(draft)));
  }
  return fusion;
}

}  // namespace opsmith::detail
