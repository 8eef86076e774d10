// A block takes a square of the result, and each of its 16 x 16 threads keeps a smaller one in registers. The
// factors pass through shared memory a few terms at a time, and whatever pads or unpacks them is done on the
// way in. The next terms are on their way while these are multiplied.

#include "opsmith/schedules/analysis/contractions.h"
#include "opsmith/schedules/gpu/rules.h"
#include "opsmith/schedules/analysis/locality.h"

namespace opsmith::detail {
namespace {

constexpr int64_t threads_per_side = 16;
constexpr int64_t run = 4;  // A thread's neighbouring rows, which it takes from shared memory in one load.
constexpr int64_t staged_bytes = 16 << 10;

/// One factor, with the rows that are its own.
struct Side {
  Expr factor;
  std::vector<Dim> rows;
  Dim first = 0;
};

class ContractionWriter {
 public:
  ContractionWriter(const Group& group, const Roles& roles)
      : group_(group),
        dtype_(roles.packed.dtype()),
        sides_({Side{roles.direct, roles.lines}, Side{roles.packed, {roles.column}}}) {
    // The second side runs across the threads, so it should be the one along which the result lies.
    if (stride_of(group.row_writes[0].offset, roles.lines.back()) == Dim(1)) std::swap(sides_[0], sides_[1]);
    // Larger tiles load half as much, but only a large result has enough of them to fill a GPU.
    const bool is_large = size_of(dtype_) == 4 && proves_at_most(1 << 21, count_of(group.rows)) &&
                          proves_at_most(128, min(roles.line_count(), extent_of(roles.column)));
    each_ = is_large ? 8 : 4;
    tile_ = each_ * threads_per_side;
    depth_ = run * threads_per_block / tile_;
    nest_.grid = roles.batch;
    for (Side& side : sides_) {
      side.first = tile_ * nest_.grid.emplace_back(new_index("tile", ceil_div(count_of(side.rows), tile_)));
      nest_.scratch.push_back(new_buffer("factor", dtype_, depth_ * pitch()));
    }
    nest_.scratch.push_back(new_buffer("totals", dtype_, staged_bytes / size_of(dtype_)));
    nest_.registers = {new_buffer("sum", dtype_, each_ * each_), new_buffer("next", dtype_, 2 * run)};
  }

  LoopNest write() {
    std::vector<Write> zeros;
    while (std::ssize(zeros) < each_ * each_) {
      zeros.push_back({sums(), std::ssize(zeros), constant(0, dtype_)});
    }
    const Dim terms = count_of(group_.sweep);
    nest_.body = one_step(zeros) + loop("any", min(terms, 1), [&](const Dim&) { return fetch(0); }) +
                 loop("block", ceil_div(terms, depth_), [&](const Dim& block) {
                   return share() + Body{Barrier()} + fetch((block + 1) * depth_) +
                          loop("k", depth_, [&](const Dim& term) { return multiply(term); }) +
                          Body{Barrier()};
                 });
    const int64_t lines = staged_bytes / size_of(dtype_) / tile_ / threads_per_side;
    for (int64_t first = 0; first < each_; first += lines) nest_.body = nest_.body + finish(first, lines);
    return nest_;
  }

 private:
  const Tensor& sums() const { return nest_.registers[0]; }
  const Tensor& next() const { return nest_.registers[1]; }
  int64_t pitch() const { return tile_ + run; }  // Terms that are stored together then fall in other banks.

  Dim thread_along(int side) const {
    return side == 0 ? nest_.own_thread() / threads_per_side : nest_.own_thread() % threads_per_side;
  }

  /// Where a thread's row `i` lies in the tile.
  static Dim row_in_tile(const Dim& thread, const Dim& i) {
    return (i / run * run * threads_per_side) + (thread * run) + (i % run);
  }

  /// The row and the term of an element that this thread brings. Threads follow the factor's memory.
  std::pair<Dim, Dim> brought(const Side& side, int64_t i) const {
    const Dim number = (i * threads_per_block) + nest_.own_thread();
    const bool lies_along_terms =
        is_contiguous(side.factor, group_.sweep.back()) && !is_contiguous(side.factor, side.rows.back());
    return lies_along_terms ? std::pair(number / depth_, number % depth_)
                            : std::pair(number % tile_, number / tile_);
  }

  /// Rows past the last repeat it, and terms past the last are 0.
  Body fetch(const Dim& first_term) const {
    const Dim terms = count_of(group_.sweep);
    std::vector<Write> writes;
    for (const Side& side : sides_) {
      for (int64_t i = 0; i < run; ++i) {
        const auto [row, term] = brought(side, i);
        const Expr at_row =
            Rewriter(at_position(side.rows, min(side.first + row, count_of(side.rows) - 1)))(side.factor);
        const Expr value = Rewriter(at_position(group_.sweep, min(first_term + term, terms - 1)))(at_row);
        writes.push_back({next(), std::ssize(writes),
                          select(Expr(first_term + term) < terms, value, constant(0, dtype_))});
      }
    }
    return one_step(writes);
  }

  Body share() const {
    std::vector<Write> writes;
    for (int64_t i = 0; i < 2 * run; ++i) {
      const auto [row, term] = brought(sides_[i / run], i % run);
      writes.push_back({nest_.scratch[i / run], (term * pitch()) + row, load(next(), i)});
    }
    return one_step(writes);
  }

  Body multiply(const Dim& term) const {
    std::vector<Expr> values[2];
    for (const int side : {0, 1}) {
      for (int64_t i = 0; i < each_; ++i) {
        values[side].push_back(
            load(nest_.scratch[side], (term * pitch()) + row_in_tile(thread_along(side), i)));
      }
    }
    const Expr& product = group_.folds[0].value;
    const bool is_in_order = node_of(sides_[0].factor) == node_of(product->operands[0]);
    std::vector<Write> writes;
    for (const Expr& a : values[0]) {
      for (const Expr& b : values[1]) {
        const Expr sum = load(sums(), std::ssize(writes));
        writes.push_back(
            {sums(), std::ssize(writes),
             product->op == Op::multiply
                 ? product_added(a, b, sum)
                 : make(product->op, is_in_order ? std::vector{a, b} : std::vector{b, a}) + sum});
      }
    }
    return one_step(writes);
  }

  /// A few of each thread's lines pass through shared memory, so that the maps after the contraction are a
  /// loop, and its stores run along rows.
  Body finish(int64_t first, int64_t lines) const {
    const Tensor& totals = nest_.scratch[2];
    std::vector<Write> writes;
    for (int64_t i = 0; i < lines * each_; ++i) {
      const Dim line = (thread_along(0) * lines) + (i / each_);
      writes.push_back({totals, (line * tile_) + row_in_tile(thread_along(1), i % each_),
                        load(sums(), (first * each_) + i)});
    }
    const auto finish_one = [&](const Dim& i) {
      const Dim place = (i * threads_per_block) + nest_.own_thread();
      const Dim line = row_in_tile(place / tile_ / lines, first + (place / tile_ % lines));
      return if_below(sides_[0].first + line, count_of(sides_[0].rows), [&](const Dim& row) {
        return if_below(sides_[1].first + (place % tile_), count_of(sides_[1].rows), [&](const Dim& column) {
          Rewriter at_row(at_position(sides_[0].rows, row));
          at_row.replace(group_.folds[0].total, load(totals, place));
          Rewriter at_column(at_position(sides_[1].rows, column));
          return one_step(rewritten(rewritten(group_.row_writes, at_row), at_column));
        });
      });
    };
    return (first > 0 ? Body{Barrier()} : Body()) + one_step(writes) + Body{Barrier()} +
           loop("i", lines * each_, finish_one);
  }

  const Group& group_;
  DType dtype_;
  std::vector<Side> sides_;
  int64_t each_ = 0;   // The side of a thread's square.
  int64_t tile_ = 0;   // That of the block's.
  int64_t depth_ = 0;  // The terms that are in shared memory together.
  GpuNest nest_{"contraction"};
};

}  // namespace

std::optional<LoopNest> gpu_contraction_rule(const Group& group) {
  const Group joined = with_columns_joined(group);
  const std::optional<Roles> roles = contraction_roles(joined);
  if (!roles || proves_at_most(min(roles->line_count(), extent_of(roles->column)), 7)) return std::nullopt;
  return ContractionWriter(joined, *roles).write();
}

}  // namespace opsmith::detail
