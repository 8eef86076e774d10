#include "opsmith/schedules/fusion/routine_calls.h"

#include "opsmith/base/text.h"

namespace opsmith::detail {
namespace {

RoutineCall sort_call(const Tensor& positions) {
  const Tensor& keys = tensor_of(positions->value());
  const Dim& length = keys.shape().back();
  const Dim rows = product_of({keys.shape().begin(), keys.shape().end() - 1});
  constexpr int64_t keys_per_task = 2048;  // A key costs about eight times what a point of a map does.
  const Dim rows_per_task = max(keys_per_task / length, 1);
  return {.name = formatted("opsmith.sort_{}", keys.dtype()),
          .buffers = {keys, positions},
          .sizes = {rows, length, positions.shape().back(), rows_per_task},
          .tasks = ceil_div(rows, rows_per_task),
          .scratch_bytes = 4 * size_of(keys.dtype()) * length};
}

RoutineCall sort_rows_call(const Tensor& positions) {
  const Tensor& keys = tensor_of(positions->value());
  return {.name = formatted("opsmith.sort_rows_{}", keys.dtype()),
          .buffers = {keys, positions},
          .sizes = keys.shape(),
          .tasks = 1};
}

RoutineCall suppress_call(const Tensor& kept, const Suppress& suppress) {
  constexpr int64_t scores_per_task = 16384;
  const Shape& shape = tensor_of(suppress.value).shape();
  const Dim rows = shape[0] * shape[1];
  const Dim rows_per_task = max(scores_per_task / shape[2], 1);
  return {.name = "opsmith.suppress",
          .buffers = {tensor_of(suppress.value), tensor_of(suppress.edge), tensor_of(suppress.limit), kept},
          .sizes = {rows, shape[1], shape[2], kept.shape()[2], rows_per_task},
          .tasks = ceil_div(rows, rows_per_task),
          .scratch_bytes = 6 * size_of(f32) * shape[2]};
}

RoutineCall join_call(const Tensor& whole, const Join& join) {
  constexpr int64_t task_bytes = 1 << 16;
  const auto axis = whole.shape().begin() + join.axis;
  const Dim slice_bytes = product_of({axis + 1, whole.shape().end()}) * size_of(whole.dtype());
  RoutineCall call{.name = "opsmith.join",
                   .sizes = {std::ssize(join.pieces), product_of({whole.shape().begin(), axis}), task_bytes},
                   .tasks = ceil_div(whole.shape().element_count() * size_of(whole.dtype()), task_bytes)};
  for (size_t i = 0; i < join.pieces.size(); ++i) {
    call.buffers.push_back(tensor_of(join.pieces[i]));
    call.sizes.push_back(extent_of(join.axes[i]) * slice_bytes);
  }
  call.buffers.push_back(whole);
  return call;
}

}  // namespace

bool is_plain_join(const Tensor& stage) {
  const auto* join = stage->as<Join>();
  if (join == nullptr || stage->updates) return false;
  for (size_t i = 0; i < join->pieces.size(); ++i) {
    const Expr& piece = join->pieces[i];
    const std::optional<std::vector<Dim>> indices =
        piece->op == Op::read ? static_indices(piece) : std::nullopt;
    std::vector<Dim> own = stage->indices;
    own[join->axis] = join->axes[i];
    if (!indices || tensor_of(piece)->as<Table>() != nullptr ||
        flatten(*indices, tensor_of(piece).shape()) != flatten(own, extents_of(own))) {
      return false;
    }
  }
  return true;
}

RoutineCall call_for(const Tensor& stage) {
  if (const auto* join = stage->as<Join>()) return join_call(stage, *join);
  if (const auto* suppress = stage->as<Suppress>()) return suppress_call(stage, *suppress);
  return stage->inner_axes().size() == 1 ? sort_call(stage) : sort_rows_call(stage);
}

}  // namespace opsmith::detail
