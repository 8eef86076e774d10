#include "opsmith/schedules/cpu/matmul/packing.h"

#include "opsmith/schedules/analysis/locality.h"
#include "opsmith/schedules/cpu/vector/vectorise.h"

namespace opsmith::detail {

namespace {

/// From narrow weights, which are in panels already.
Body widen_panel(const MatmulBlocking& blocking, const Tensor& packed, const KBlock& block,
                 const Dim& n_tile) {
  return blocking.k.for_each_k(
      block, [](const Dim&) { return Body(); },
      [&](const Substitution& at_k, const Dim& k) {
        return step(blocking.lanes, [&](const Dim& lane) {
          std::vector<Write> writes;
          for (const Expr& vector : blocking.in_vectors(blocking.matmul.b, at_k, n_tile, lane)) {
            const Dim column = (std::ssize(writes) * blocking.lanes) + lane;
            writes.push_back({packed, blocking.packed_b_offset(n_tile, k, column), vector});
          }
          return writes;
        });
      });
}

/// One step, for `count` rows of one panel.
Body pack_rows(const MatmulBlocking& blocking, const Tensor& packed, const KBlock& block, const Dim& n_tile,
               const Dim& first_k, int64_t count) {
  const Matmul& matmul = blocking.matmul;
  return step(blocking.nr, [&](const Dim& lane) {
    Dim n = blocking.task.first_n + (n_tile * blocking.nr) + lane;
    if (!proves_multiple(matmul.n_extent(), blocking.nr)) n = min(n, matmul.n_extent() - 1);
    std::vector<Write> writes;
    for (int64_t i = 0; i < count; ++i) {
      Substitution point = blocking.k.at(block.first, first_k + i);
      point.set(matmul.n, n);
      writes.push_back(
          {packed, blocking.packed_b_offset(n_tile, first_k + i, lane), Rewriter(point)(matmul.b)});
    }
    return writes;
  });
}

/// The terms fill a vector or two, which are folded in half until one lane is left.
Body work_out(const MicroKernel::RowValues& wanted, const Substitution& at_point, const Tensor& buffer,
              const Dim& offset, LoopNest& nest) {
  const int64_t count = extent_of(wanted.axis).evaluate();
  const Tensor terms = nest.registers.emplace_back(new_buffer("terms", wanted.term.dtype(), count));
  Rewriter rewrite(at_point);
  rewrite.replace(wanted.total, load(terms, 0));
  Body body = step(count, [&](const Dim& lane) -> std::vector<Write> {
    return {{terms, lane, Rewriter({{wanted.axis}, {lane}})(rewrite(wanted.term))}};
  });
  for (int64_t half = count / 2; half > 0; half /= 2) {
    body = body + step(half, [&](const Dim& lane) -> std::vector<Write> {
             return {{terms, lane, load(terms, lane) + load(terms, lane + half)}};
           });
  }
  return body + step(1, [&](const Dim&) {
           std::vector<Write> writes;
           writes.reserve(wanted.values.size());
           for (const Expr& value : wanted.values) {
             writes.push_back({buffer, offset + std::ssize(writes), rewrite(value)});
           }
           return writes;
         });
}

}  // namespace

Body pack_a(const MatmulBlocking& blocking, const KBlock& block, const Dim& first_row, const Machine& machine,
            LoopNest& nest) {
  const Dim k = new_index("k", block.count);
  const Dim row = new_index("i", blocking.mr);
  Substitution point = blocking.at_row(first_row + row, /*may_overhang=*/true);
  point.set(blocking.k.blocked, block.first + k);
  if (blocking.row_values && blocking.kernel.row_values) {
    return detail::nest(std::vector{row, k},
                        work_out(*blocking.kernel.row_values, point, *blocking.row_values,
                                 blocking.row_value_offset(k, row, 0), nest));
  }
  if (!blocking.packed_a) return {};
  const Write widened{*blocking.packed_a, (row * blocking.k.kc()) + k, Rewriter(point)(blocking.matmul.a)};
  return {Loop{row, map_loops({k}, {widened}, machine)}};
}

Body pack_b(const MatmulBlocking& blocking, const KBlock& block) {
  if (!blocking.packed_b) return {};
  const Tensor& packed = *blocking.packed_b;
  const Dim n_tile = new_index("n_tile", ceil_div(blocking.task.n_count, blocking.nr));
  const auto for_each_panel = [&](const Body& body) { return nest({&n_tile, 1}, body); };
  if (blocking.matmul.b_is_packed) return for_each_panel(widen_panel(blocking, packed, block, n_tile));

  // The inner loop is the one that moves along B's memory.
  const auto rows = [&](const Dim& first_k, int64_t count) {
    return pack_rows(blocking, packed, block, n_tile, first_k, count);
  };
  const Dim kc = block.count * blocking.k.inner_points();
  if (is_contiguous(blocking.matmul.b, blocking.matmul.n)) {
    return loop("k", kc, [&](const Dim& k) { return for_each_panel(rows(k, 1)); });
  }
  const int64_t run = transposed_run(blocking.dtype);
  const Dim rest = proves_multiple(kc, run) ? 0 : kc % run;
  return for_each_panel(loop("k", kc / run, [&](const Dim& i) { return rows(i * run, run); }) +
                        loop("k", rest, [&](const Dim& i) { return rows(kc - rest + i, 1); }));
}

}  // namespace opsmith::detail
