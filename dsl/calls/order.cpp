#include "opsmith/dsl/order.h"

#include <algorithm>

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
  order.body = Sort{compared.back(), element(make_tensor(std::move(keys)), compared)};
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

Tensor cumsum(const Tensor& x, int axis, bool exclusive, bool reverse, Location caller) {
  return running({"cumsum", caller}, Op::add, x, axis, exclusive, reverse);
}

Tensor cumprod(const Tensor& x, int axis, bool exclusive, bool reverse, Location caller) {
  return running({"cumprod", caller}, Op::multiply, x, axis, exclusive, reverse);
}

}  // namespace opsmith
