// A block takes 64 rows and 64 of the result's columns, and sweeps through the scores a piece at a time.
// Those stay in registers, and their weights in shared memory:
//
//   for each piece of 64 columns:
//     scores = query @ key[piece].T                 a thread has 4 x 4, and 16 threads share four rows
//     peak = max(peak, scores)                      those threads exchange their own
//     sum, sums *= exp(earlier peak - peak)
//     weights = exp(scores - peak);  sum += weights;  sums += weights @ value[piece]
//   result = sums / sum
//
// Where the totals cannot be rescaled so, each pass over the row is a sweep that works out the scores again.

#include "opsmith/schedules/gpu/attention.h"

#include <map>

#include "opsmith/schedules/analysis/reduction_passes.h"
#include "opsmith/schedules/gpu/tile_product.h"

namespace opsmith::detail {
namespace {

class GpuAttentionWriter {
 public:
  explicit GpuAttentionWriter(const ChainedProducts& chain)
      : chain_(chain),
        dtype_(chain.value.dtype()),
        weights_(nest_.scratch.emplace_back(new_buffer("weights", dtype_, tile * pitch))),
        scores_(nest_.registers.emplace_back(new_buffer("score", chain.score.dtype(), each * each))),
        sums_(nest_.registers.emplace_back(new_buffer("mixed", dtype_, each * each))),
        first_product_(nest_, {{{chain.query, chain.rows}, {chain.key, {chain.column}}}}, chain.k,
                       product_added, each),
        second_product_(nest_, {{{chain.weight, chain.rows, weights_}, {chain.value, chain.n}}},
                        {chain.column}, product_added, each) {
    nest_.grid = chain.batch;
    first_row_ = tile * nest_.grid.emplace_back(new_index("tile", ceil_div(count_of(chain.rows), tile)));
    first_n_ = tile * nest_.grid.emplace_back(new_index("tile", ceil_div(count_of(chain.n), tile)));
    const std::vector<int> levels = reduction_levels(chain.reductions);
    for (size_t i = 0; i < levels.size(); ++i) {
      const DType dtype = chain.reductions[i].value.dtype();
      const auto registers = [&](const char* name) {
        return nest_.registers.emplace_back(new_buffer(name, dtype, each));
      };
      passes_[levels[i]].push_back({chain.reductions[i], registers("partial"), registers("total"),
                                    registers("earlier"),
                                    nest_.scratch.emplace_back(new_buffer("totals", dtype, tile * team))});
    }
  }

  LoopNest write() {
    nest_.body = for_each_element(
        [&](int64_t i, int64_t j) { return Write{sums_, (i * each) + j, constant(0, dtype_)}; });
    for (const auto& [level, pass] : passes_) {
      for (const Total& total : pass) {
        const Expr identity = total.reduction.identity(total.partial.dtype());
        add(for_each_row(total.partial, [&](int64_t) -> const Expr& { return identity; }) +
            for_each_row(total.whole, [&](int64_t) -> const Expr& { return identity; }));
      }
    }
    chain_.scale && !passes_.empty() ? add_running_sweep() : add_sweep_for_each_pass();
    for (int64_t i = 0; i < each; ++i) add(finish_row(i));
    return nest_;
  }

 private:
  static constexpr int64_t each = TileProduct::run;
  static constexpr int64_t team = TileProduct::threads_per_side;
  static constexpr int64_t tile = each * team;
  static constexpr int64_t pitch = tile + each;

  /// A reduction, with a register of each kind for each of a thread's rows.
  struct Total {
    Reduction reduction;
    Tensor partial;  // Of this thread's columns.
    Tensor whole;
    Tensor earlier;  // The whole, as it was before this piece.
    Tensor shared;
  };
  using Pass = std::vector<Total>;

  void add(const Body& body) { nest_.body = nest_.body + body; }

  static Dim in_tile(int side, int64_t i) {
    return TileProduct::row_in_tile(TileProduct::thread_along(side), i);
  }

  static Body for_each_row(const Tensor& registers, const std::function<Expr(int64_t i)>& value) {
    std::vector<Write> writes;
    while (std::ssize(writes) < each) {
      writes.push_back({registers, std::ssize(writes), value(std::ssize(writes))});
    }
    return one_step(writes);
  }

  static Body for_each_element(const std::function<Write(int64_t i, int64_t j)>& write) {
    std::vector<Write> writes;
    while (std::ssize(writes) < each * each) {
      writes.push_back(write(std::ssize(writes) / each, std::ssize(writes) % each));
    }
    return one_step(writes);
  }

  Rewriter with_totals(int64_t i, const Substitution& point = {},
                       Tensor Total::* kind = &Total::whole) const {
    Rewriter rewrite(point);
    for (const auto& [level, pass] : passes_) {
      for (const Total& total : pass) rewrite.replace(total.reduction.total, load(total.*kind, i));
    }
    return rewrite;
  }

  /// A formula at one of a thread's scores. Those past the last row or column repeat it.
  Expr at_score(const Expr& formula, const Dim& first, int64_t i, int64_t j) const {
    Substitution point = at_position(chain_.rows, min(first_row_ + in_tile(0, i), count_of(chain_.rows) - 1));
    point.set(chain_.column, min(first + in_tile(1, j), extent_of(chain_.column) - 1));
    Rewriter rewrite = with_totals(i, point);
    rewrite.replace(chain_.first_total, first_product_.total(i, j));
    rewrite.replace(chain_.any_score, load(scores_, (i * each) + j));
    return rewrite(formula);
  }

  Expr term_or(const Expr& formula, const Expr& otherwise, const Dim& first, int64_t i, int64_t j) const {
    return select(Expr(first + in_tile(1, j)) < extent_of(chain_.column), at_score(formula, first, i, j),
                  otherwise);
  }

  /// `use` takes a piece's first column.
  void add_sweep(const std::function<Body(const Dim& first)>& use) {
    add(loop("piece", ceil_div(extent_of(chain_.column), tile), [&](const Dim& piece) {
      const Dim first = piece * tile;
      const Body product = first_product_.multiply({first_row_, first}, 0, count_of(chain_.k));
      return product + for_each_element([&](int64_t i, int64_t j) {
               return Write{scores_, (i * each) + j, at_score(chain_.score, first, i, j)};
             }) +
             use(first);
    }));
  }

  Body accumulate(const Pass& pass, const Dim& first) const {
    Body body;
    for (const Total& total : pass) {
      const Reduction& reduction = total.reduction;
      body = body + for_each_row(total.partial, [&](int64_t i) {
               Expr result = load(total.partial, i);
               for (int64_t j = 0; j < each; ++j) {
                 result = make(
                     reduction.combine,
                     {result, term_or(reduction.value, reduction.identity(result.dtype()), first, i, j)});
               }
               return result;
             });
    }
    return body;
  }

  /// Gives each thread the totals of its whole rows.
  static Body exchange(const Pass& pass) {
    std::vector<Write> stores;
    Body body;
    for (const Total& total : pass) {
      const auto partial_of = [&](const Dim& member, int64_t i) { return (member * tile) + in_tile(0, i); };
      for (int64_t i = 0; i < each; ++i) {
        stores.push_back({total.shared, partial_of(TileProduct::thread_along(1), i), load(total.partial, i)});
      }
      body = body + for_each_row(total.earlier, [&](int64_t i) { return load(total.whole, i); }) +
             for_each_row(total.whole, [&](int64_t i) { return load(total.shared, partial_of(0, i)); }) +
             loop("member", team - 1, [&](const Dim& member) {
               return for_each_row(total.whole, [&](int64_t i) {
                 return make(total.reduction.combine,
                             {load(total.whole, i), load(total.shared, partial_of(member + 1, i))});
               });
             });
    }
    return one_step(stores) + barrier() + body;
  }

  Expr rescaled(const Expr& sum, const Expr& term, int64_t i) const {
    Rewriter before = with_totals(i, {}, &Total::earlier);
    Rewriter after = with_totals(i);
    return sum * rescaling(term, before, after).value_or(0);
  }

  /// The second product's first barrier shows the weights to all threads.
  Body mix(const Dim& first, bool rescales) {
    const Body weigh = for_each_element([&](int64_t i, int64_t j) {
      return Write{weights_, (in_tile(1, j) * pitch) + in_tile(0, i),
                   term_or(chain_.weight, constant(0, dtype_), first, i, j)};
    });
    const Body product =
        second_product_.multiply({first_row_, first_n_}, first, min(extent_of(chain_.column) - first, tile));
    return weigh + product + for_each_element([&](int64_t i, int64_t j) {
             const Expr sum = load(sums_, (i * each) + j);
             return Write{sums_, (i * each) + j,
                          (rescales ? rescaled(sum, chain_.weight, i) : sum) + second_product_.total(i, j)};
           });
  }

  void add_running_sweep() {
    const Pass& peaks = passes_.begin()->second;
    const Pass sums = passes_.size() > 1 ? passes_.rbegin()->second : Pass();
    add_sweep([&](const Dim& first) {
      Body body = accumulate(peaks, first) + exchange(peaks);
      for (const Total& total : sums) {
        body = body + for_each_row(total.partial, [&](int64_t i) {
                 return rescaled(load(total.partial, i), total.reduction.value, i);
               });
      }
      return body + accumulate(sums, first) + mix(first, /*rescales=*/true);
    });
    if (!sums.empty()) add(exchange(sums));
  }

  void add_sweep_for_each_pass() {
    for (const auto& entry : passes_) {
      add_sweep([&](const Dim& first) { return accumulate(entry.second, first); });
      add(exchange(entry.second));
    }
    add_sweep([&](const Dim& first) { return mix(first, /*rescales=*/false); });
  }

  Body finish_row(int64_t i) const {
    return if_below(first_row_ + in_tile(0, i), count_of(chain_.rows), [&](const Dim& row) {
      Rewriter in_row = with_totals(i, at_position(chain_.rows, row));
      Body body = chain_.row_writes.empty()
                      ? Body()
                      : if_below(first_n_ + TileProduct::thread_along(1), 1,
                                 [&](const Dim&) { return one_step(rewritten(chain_.row_writes, in_row)); });
      for (int64_t j = 0; j < each; ++j) {
        body = body + if_below(first_n_ + in_tile(1, j), count_of(chain_.n), [&](const Dim& n) {
                 const Expr sum = load(sums_, (i * each) + j);
                 Rewriter at_n(at_position(chain_.n, n));
                 at_n.replace(chain_.second_total, chain_.scale ? sum * *chain_.scale : sum);
                 return one_step(rewritten(rewritten(chain_.epilogue, at_n), in_row));
               });
      }
      return body;
    });
  }

  const ChainedProducts& chain_;
  DType dtype_;
  GpuNest nest_{"attention"};
  Tensor weights_;
  Tensor scores_;
  Tensor sums_;
  TileProduct first_product_;
  TileProduct second_product_;
  std::map<int, Pass> passes_;
  Dim first_row_;
  Dim first_n_;
};

}  // namespace

LoopNest gpu_attention_rule(const ChainedProducts& chain) { return GpuAttentionWriter(chain).write(); }

}  // namespace opsmith::detail
