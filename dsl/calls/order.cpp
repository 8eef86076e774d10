#include "opsmith/dsl/order.h"

#include <algorithm>
#include <cmath>

#include "opsmith/base/bits.h"
#include "opsmith/dsl/ir/call.h"

namespace opsmith {

using namespace detail;

namespace {

/// An unsigned integer that orders as `x` does, so that one routine sorts every dtype.
Expr sort_key(const Expr& x) {
  const DType dtype = size_of(x.dtype()) == 8 ? u64 : u32;
  const Expr top_bit = constant(dtype == u64 ? 0x1p63L : 0x1p31L, dtype);
  if (!is_float(x.dtype())) return is_signed_integer(x.dtype()) ? cast(x, dtype) ^ top_bit : cast(x, dtype);
  const Expr wide = cast(x, arithmetic_dtype(x.dtype()));
  const Expr bits = bitcast(wide, dtype);
  // Both zeros get the top bit alone.
  return select(wide != wide, constant(highest(dtype), dtype), select(wide < 0, ~bits, bits | top_bit));
}

std::vector<Tensor> first_in_order(Call call, const Tensor& x, const std::optional<Dim>& k, int sort_axis,
                                   SortDirection direction, SortReturn return_type, DType indices_dtype,
                                   bool need_cast) {
  call.check_dtype("x", x, ordered);
  const int along = call.axis(sort_axis, x.rank());
  const Dim& length = x.shape()[along];
  if (!is_integer(indices_dtype)) {
    call.fail("argument `indices_dtype`: got {}, expected an integer", indices_dtype);
  }
  call.check_size(length, Relation::at_most,
                  static_cast<int64_t>(std::min<Number>(highest(indices_dtype) + 1, INT32_MAX)),
                  [&] { return formatted("axis {} of {}, with positions in {}", along, x, indices_dtype); });
  Shape shape = x.shape();
  if (k) {
    const auto subject = [&] { return formatted("argument `k`, for axis {} of {}", along, x); };
    call.check_size(*k, Relation::at_least, 0, subject);
    call.check_size(*k, Relation::at_most, length, subject);
    shape[along] = *k;
  }

  const auto axis_last = [&](std::vector<Dim> dims) {
    std::rotate(dims.begin() + along, dims.begin() + along + 1, dims.end());
    return dims;
  };
  const std::vector<Dim> source = new_indices(x.shape());
  const Expr key = sort_key(element(x, source));
  Stage keys = call.stage(key.dtype(), axis_last(source));
  keys.body = Map{direction == SortDirection::descend ? ~key : key};
  keys.is_fence = true;

  Stage order = call.stage(u32, new_indices(axis_last(shape)));
  std::vector<Dim> compared = order.indices;
  compared.back() = new_index("k", length);
  order.body = Sort{{compared.back()}, element(make_tensor(std::move(keys)), compared)};
  const Tensor positions = make_tensor(std::move(order));

  std::vector<Tensor> results;
  if (return_type != SortReturn::indices) {
    results.push_back(call.map(shape, [&](const std::vector<Dim>& i) {
      std::vector<Expr> at(i.begin(), i.end());
      at[along] = cast(element(positions, axis_last(i)), i64);
      return cast(read(x, at), need_cast ? bf16 : x.dtype());
    }));
  }
  if (return_type != SortReturn::value) {
    results.push_back(call.map(shape, [&](const std::vector<Dim>& i) {
      return cast(element(positions, axis_last(i)), indices_dtype);
    }));
  }
  return results;
}

Tensor running(Call call, Op combine, const Tensor& x, int axis, bool exclusive, bool reverse) {
  call.check_dtype("x", x, numbers);
  const int along = call.axis(axis, x.rank());
  const auto directed = [&](std::vector<Dim> i) {
    if (reverse) i[along] = x.shape()[along] - 1 - i[along];
    return i;
  };
  Stage scan = call.stage(arithmetic_dtype(x.dtype()), new_indices(x.shape()));
  const Dim& position = scan.indices[along];
  std::vector<Dim> source = scan.indices;
  if (exclusive) source[along] = max(position - 1, 0);
  const Expr term = cast(element(x, directed(source)), scan.dtype);
  const Expr identity = constant(identity_of(combine, scan.dtype), scan.dtype);
  scan.body = Scan{combine, along, exclusive ? select(Expr(position) < 1, identity, term) : term};
  const Tensor totals = make_tensor(std::move(scan));
  return call.map(x.shape(),
                  [&](const std::vector<Dim>& i) { return cast(element(totals, directed(i)), x.dtype()); });
}

}  // namespace

std::vector<Tensor> sort(const Tensor& x, int sort_axis, SortDirection direction, SortReturn return_type,
                         std::optional<DType> indices_dtype, bool need_cast, Location caller) {
  return first_in_order({"sort", caller}, x, std::nullopt, sort_axis, direction, return_type,
                        indices_dtype.value_or(i32), need_cast);
}

std::vector<Tensor> topk(const Tensor& x, const Dim& k, int sort_axis, SortDirection direction,
                         SortReturn return_type, std::optional<DType> indices_dtype, bool need_cast,
                         Location caller) {
  return first_in_order({"topk", caller}, x, k, sort_axis, direction, return_type,
                        indices_dtype.value_or(i32), need_cast);
}

Tensor argsort_rows(const Tensor& x, Location caller) {
  Call call("argsort_rows", caller);
  call.check_rank("x", x, 2);
  call.check_dtype("x", x, ordered);
  call.check_size(x.shape()[0], Relation::at_most, INT32_MAX, [&] { return formatted("the rows of {}", x); });
  Stage keys =
      *stage_of(call.map(x.shape(), [&](const std::vector<Dim>& i) { return sort_key(element(x, i)); }));
  keys.is_fence = true;
  Stage order = call.stage(u32, new_indices({x.shape()[0]}));
  const std::vector<Dim> axes = new_indices(x.shape(), "k");
  order.body = Sort{axes, element(make_tensor(std::move(keys)), axes)};
  const Tensor positions = make_tensor(std::move(order));
  return call.map(positions.shape(),
                  [&](const std::vector<Dim>& i) { return cast(element(positions, i), i64); });
}

Tensor non_max_suppression(const Tensor& boxes, const Tensor& scores, const Dim& most,
                           const Expr& most_overlap, const std::optional<Expr>& least_score,
                           Location caller) {
  Call call("non_max_suppression", caller);
  constexpr Kinds only_f32{[](DType dtype) { return dtype == f32; }, "f32"};
  for (const auto& [name, tensor] : {std::pair("boxes", boxes), std::pair("scores", scores)}) {
    call.check_rank(name, tensor, 3);
    call.check_dtype(name, tensor, only_f32);
  }
  const Shape& shape = scores.shape();
  const std::string reason = formatted("for `scores` {}", shape);
  call.check_extent("boxes", boxes, 0, shape[0], reason);
  call.check_extent("boxes", boxes, 1, shape[2], reason);
  call.check_extent("boxes", boxes, 2, 4, "for two corners");
  call.check_size(shape[2], Relation::at_most, INT32_MAX,
                  [&] { return formatted("the boxes of {}", boxes); });
  call.check_size(most, Relation::at_least, 0, [] { return "argument `most`"; });

  const Tensor edges = call.map(boxes.shape(), [&](const std::vector<Dim>& i) {
    const Expr first = element(boxes, {i[0], i[1], i[2] % 2});
    const Expr second = element(boxes, {i[0], i[1], (i[2] % 2) + 2});
    return select(Expr(i[2]) < 2, min(first, second), max(first, second));
  });
  const Expr overlap = call.scalar("most_overlap", most_overlap, f32);
  const Expr score = call.scalar("least_score", least_score.value_or(NAN), f32);
  const Tensor limits =
      call.map({2}, [&](const std::vector<Dim>& i) { return select(Expr(i[0]) < 1, overlap, score); });
  Stage kept = call.stage(i32, new_indices({shape[0], shape[1], most}));
  const std::vector<Dim> axes = new_indices({shape[2], 4, 2}, "k");
  const std::vector<Dim>& i = kept.indices;
  kept.body = Suppress{axes, element(scores, {i[0], i[1], axes[0]}), element(edges, {i[0], axes[0], axes[1]}),
                       element(limits, {axes[2]})};
  return make_tensor(std::move(kept));
}

Tensor cumsum(const Tensor& x, int axis, bool exclusive, bool reverse, Location caller) {
  return running({"cumsum", caller}, Op::add, x, axis, exclusive, reverse);
}

Tensor cumprod(const Tensor& x, int axis, bool exclusive, bool reverse, Location caller) {
  return running({"cumprod", caller}, Op::multiply, x, axis, exclusive, reverse);
}

}  // namespace opsmith
