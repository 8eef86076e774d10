// A task takes one head, or a range of its queries. The scores of a block never leave its scratch memory:
//
//   parallel batch, task:
//     pack K and V into panels
//     for each block of 24 queries:
//       S[24, keys] = Q[block] K^T
//       S = softmax of each row of S
//       O[block] = S V

#include "opsmith/schedules/fusion/attention.h"

#include <algorithm>

#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/contractions.h"
#include "opsmith/schedules/analysis/panels.h"
#include "opsmith/schedules/ir/machine.h"

namespace opsmith::detail {
namespace {

constexpr int64_t queries_per_block = 24;  // Whole register tiles of any usual height.
constexpr int64_t widest_head = 256;       // K and V are read again for each block, so they should fit L2.
constexpr int64_t fewest_packed_queries = 3;
constexpr int64_t tasks_per_thread = 8;        // To even the threads out,
constexpr int64_t fewest_blocks_per_task = 8;  // if each task still repays its packing.

/// A group's axes, as those of a row-major [batch..., query, key] that it reads or writes.
struct ScoreAxes {
  std::vector<Dim> batch;
  Dim query;
  Dim key;

  Dim batches() const { return product_of(extents_of(batch)); }
  bool is_like(const ScoreAxes& other) const {
    return batches() == other.batches() && extent_of(query) == extent_of(other.query) &&
           extent_of(key) == extent_of(other.key);
  }
};

std::optional<ScoreAxes> score_axes_of(const Dim& offset, const std::vector<Dim>& axes) {
  const std::vector<Dim> digits = decode_offset(offset, axes).value_or(std::vector<Dim>());
  if (digits.size() < 2) return std::nullopt;
  return ScoreAxes{{digits.begin(), digits.end() - 2}, digits.end()[-2], digits.back()};
}

/// The one offset at which the group reads `buffer`.
std::optional<Dim> offset_into(const Group& group, const Tensor& buffer) {
  std::optional<Dim> offset;
  for (const Expr& node : loads_in(group.values())) {
    if (!tensor_of(node).is(buffer)) continue;
    if (node->operands.size() > 1 || (offset && offset != node->operands[0]->size)) return std::nullopt;
    offset = node->operands[0]->size;
  }
  return offset;
}

std::vector<Dim> with(std::vector<Dim> axes, const Dim& more) {
  axes.push_back(more);
  return axes;
}

class Attention {
 public:
  /// With a query or two, packing would take longer than the matmuls. Then each is a task, and reads in
  /// place.
  Attention(const ScoreAxes& view, bool is_query_by_query)
      : batch_(new_index("batch", view.batches())),
        pitch_(ceil_div(extent_of(view.key), panel_width) * panel_width),
        is_query_by_query_(is_query_by_query) {
    const Dim& queries = extent_of(view.query);
    if (is_query_by_query) {
      first_ = new_index("query", queries);
      tile_fusion_ = {.rule = "attention", .grid = {batch_, first_}};
      return;
    }
    const Dim blocks = ceil_div(queries, queries_per_block);
    const Dim threads = run_time_threads();
    const Dim batches = max(view.batches(), 1);
    const Dim tasks =
        max(min(ceil_div(tasks_per_thread * (threads - 1), batches), blocks / fewest_blocks_per_task),
            ceil_div(threads, batches));
    const Dim each = max(ceil_div(blocks, max(tasks, 1)), 1);
    const Dim task = new_index("task", ceil_div(blocks, each));
    const Dim block = new_index("block", min(each, blocks - (task * each)));
    first_ = ((task * each) + block) * queries_per_block;
    count_ = min(queries_per_block, queries - first_);
    tile_fusion_ = {.rule = "attention",
                    .grid = {batch_, task},
                    .block_axes = {block},
                    .when = queries - fewest_packed_queries,
                    .group_count = 3};
  }

  TileFusion finish(const Group& scores, const ScoreAxes& written, const Group& softmax,
                    const ScoreAxes& normalised, const Group& output, const ScoreAxes& consumed,
                    const Dim& n) {
    const Tensor& before = scores.outer_writes[0].buffer;
    const Tensor& after = softmax.inner_writes[0].buffer;
    // The probabilities take the place of the scores, since they are written last, each by the step that
    // reads its score.
    tile_fusion_.scratch = {
        new_buffer("scores", before.dtype(), (is_query_by_query_ ? 1 : queries_per_block) * pitch_)};
    tile_fusion_.parts = {packed(on_one_block(scores, written, before, after), written.key),
                          on_one_block(softmax, normalised, before, after),
                          packed(on_one_block(output, consumed, before, after), n)};
    return tile_fusion_;
  }

 private:
  Group on_one_block(Group group, const ScoreAxes& view, const Tensor& before, const Tensor& after) const {
    const Dim query = is_query_by_query_ ? 0 : new_index("i", count_);
    Substitution to_block(view.batch, unflatten(batch_, extents_of(view.batch)));
    to_block.set(view.query, first_ + query);
    for (const Dim& axis : with(view.batch, view.query)) std::erase(group.parallel_axes, axis);
    if (!is_query_by_query_) group.parallel_axes.insert(group.parallel_axes.begin(), query);

    const Tensor& local = tile_fusion_.scratch[0];
    const Dim place = (query * pitch_) + view.key;
    const auto is_passed = [&](const Tensor& buffer) { return buffer.is(before) || buffer.is(after); };
    Rewriter rewrite(to_block, [&](const Expr& node) {
      return node->op == Op::read && is_passed(tensor_of(node)) ? load(local, place) : node;
    });
    group = rewritten(std::move(group), rewrite);
    for (std::vector<Write>* writes : {&group.outer_writes, &group.inner_writes}) {
      for (Write& write : *writes) write = is_passed(write.buffer) ? Write{local, place, write.value} : write;
    }
    return group;
  }

  /// Moves the packing of the factor that has `n` to the setup.
  Group packed(Group group, const Dim& n) {
    if (is_query_by_query_) return group;
    const std::vector<Expr> factors = group.reductions[0].value->operands;
    const int side = uses(factors[1], n) ? 1 : 0;
    const Panels panels = panels_of(factors[side], {}, n, group.reduction_axes);
    const std::vector<Dim> extents = extents_of(panels.indices);
    const Tensor buffer =
        tile_fusion_.scratch.emplace_back(new_buffer("panels", panels.value.dtype(), product_of(extents)));
    tile_fusion_.setup.push_back(
        {.parallel_axes = panels.indices,
         .outer_writes = {{buffer, flatten(panels.indices, extents), panels.value}}});
    group.reductions[0].value = make(group.reductions[0].value->op,
                                     {factors[1 - side], load(buffer, flatten(panels.places, extents))});
    return group;
  }

  Dim batch_;
  Dim pitch_;
  bool is_query_by_query_;
  Dim first_;
  Dim count_;
  TileFusion tile_fusion_;
};

/// Whether the group is a matmul of one factor that has `query` with another that has `n`.
bool is_matmul(const Group& group, const Dim& query, const Dim& n) {
  if (!find_matmul(group) || group.reduction_axes.size() != 1 ||
      group.reductions[0].value->op == Op::dot_bytes) {
    return false;
  }
  const std::vector<Expr>& factors = group.reductions[0].value->operands;
  const int side = uses(factors[1], n) ? 1 : 0;
  return !uses(factors[side], query) && !uses(factors[1 - side], n);
}

}  // namespace

std::optional<TileFusion> fuse_attention(const Group& scores, const Group& softmax, const Group& output) {
  if (scores.outer_writes.size() != 1 || scores.reduction_axes.size() != 1 ||
      softmax.inner_writes.size() != 1 || !softmax.outer_writes.empty() ||
      softmax.reduction_axes.size() != 1 || softmax.scatter_indices || output.reduction_axes.size() != 1) {
    return std::nullopt;
  }
  const Write& score = scores.outer_writes[0];
  const Write& probability = softmax.inner_writes[0];
  const std::optional<Dim> read_at = offset_into(output, probability.buffer);
  if (!read_at || offset_into(softmax, score.buffer) != probability.offset ||
      score.buffer.dtype() != probability.buffer.dtype()) {
    return std::nullopt;
  }
  std::vector<Dim> shared;
  std::vector<Dim> n_axes;
  for (const Dim& axis : output.parallel_axes) (depends_on(*read_at, axis) ? shared : n_axes).push_back(axis);

  const std::optional<ScoreAxes> written = score_axes_of(score.offset, scores.parallel_axes);
  const std::optional<ScoreAxes> normalised =
      score_axes_of(probability.offset, with(softmax.parallel_axes, softmax.reduction_axes[0]));
  const std::optional<ScoreAxes> consumed = score_axes_of(*read_at, with(shared, output.reduction_axes[0]));
  if (!written || !normalised || !consumed || n_axes.size() != 1 || !written->is_like(*normalised) ||
      !normalised->is_like(*consumed) || normalised->key != softmax.reduction_axes[0] ||
      consumed->key != output.reduction_axes[0] || !is_matmul(scores, written->query, written->key) ||
      !is_matmul(output, consumed->query, n_axes[0])) {
    return std::nullopt;
  }
  if (!proves_at_most(extent_of(scores.reduction_axes[0]), widest_head) ||
      !proves_at_most(extent_of(n_axes[0]), widest_head) ||
      proves_at_most(extent_of(written->query), fewest_packed_queries - 1)) {
    return std::nullopt;
  }
  const auto tile_fusion = [&](bool is_query_by_query) {
    return Attention(*written, is_query_by_query)
        .finish(scores, *written, softmax, *normalised, output, *consumed, n_axes[0]);
  };
  TileFusion in_blocks = tile_fusion(/*is_query_by_query=*/false);
  in_blocks.otherwise = std::make_shared<const TileFusion>(tile_fusion(/*is_query_by_query=*/true));
  return in_blocks;
}

}  // namespace opsmith::detail
