// One vector step, as Halide statements. A load's offset decides what it becomes:
//
//   x[i]                  no lane              a scalar load, broadcast where it is used
//   x[i + lane]           dense                a vector load, masked in a tail
//   x[i + lane / 2]       a short pattern      a vector load and a constant shuffle
//   x[min(i + lane, n)]   a slope of 0 or 1    a test at run time for dense or constant, or else a gather
//   x[lane/2 + lane%2*n]  runs, interleaved    a vector load of each run, and a shuffle
//   x[64*lane + i]        strided              short loads and a transpose, if the step also loads the
//                                              neighbours x[64*lane + i + 1] and so on; or else a gather

#include "opsmith/codegen/halide/step.h"

#include <map>

#include "opsmith/base/cpu.h"
#include "opsmith/base/memory.h"
#include "opsmith/base/text.h"
#include "opsmith/codegen/halide/slopes.h"
#include "opsmith/codegen/math/arithmetic.h"

namespace opsmith::detail {
namespace {

constexpr int64_t most_shuffled_vectors = 4;  // A pattern that spans more is cheaper to gather.

/// Transposes each square of `vectors.size()` lanes. Each round is one unpack instruction per vector.
std::vector<hl::Expr> transposed(std::vector<hl::Expr> vectors,
                                 const std::function<hl::Expr(const hl::Expr&)>& define) {
  const int side = static_cast<int>(vectors.size());
  const int lanes = vectors[0].type().lanes();
  for (int round = 1; round < side; round *= 2) {
    std::vector<hl::Expr> zipped;
    for (int i = 0; i < side; ++i) {
      std::vector<int> picks(lanes);
      for (int lane = 0; lane < lanes; ++lane) {
        picks[lane] = (lane % 2 * lanes) + (lane / side * side) + (i % 2 * side / 2) + (lane % side / 2);
      }
      zipped.push_back(define(ir::Shuffle::make({vectors[i / 2], vectors[(i + side) / 2]}, picks)));
    }
    vectors = zipped;
  }
  return vectors;
}

/// Writes one step. What does not vary between lanes stays scalar, and LLVM lifts it out of the loops.
class StepWriter {
 public:
  StepWriter(const Step& step, Scope& scope, Block& block)
      : step_(step), scope_(scope), block_(block), lanes_(static_cast<int>(extent_of(step.lane).evaluate())) {
    active_ = define(scope_.index(step.active), i64);
    if (step.active != lanes_) mask_ = define(consecutive(0, lanes_) < hl::cast<int32_t>(active_), boolean);
  }

  /// Returns the last one's value.
  Value evaluate_all(const std::vector<Expr>& roots) {
    for (const Expr& node : loads_in(roots)) {
      if (node->operands.size() == 1) loads_.try_emplace(key_of(node, 0));
    }
    for (const Expr& node : post_order(roots)) values_.emplace(node_of(node), evaluate(node));
    return value_of(roots.back());
  }

  void write() {
    if (!step_.writes.empty()) evaluate_all(values_of(step_.writes));
    for (const Write& write : step_.writes) {
      if (write.is_prefetch) {
        prefetch(write);
      } else {
        store(write);
      }
    }
  }

 private:
  using LoadKey = std::pair<const Stage*, std::string>;

  static LoadKey key_of(const Expr& load, int64_t shift) {
    return {stage_of(tensor_of(load)), to_string(load->operands[0]->size + shift)};
  }

  hl::Expr define(const hl::Expr& expr, DType dtype) { return Block::variable(block_.define(expr, dtype)); }
  const Value& value_of(const Expr& node) const { return values_.at(node_of(node)); }

  hl::Expr in_lane(const Dim& dim, const hl::Expr& lane) {
    scope_.set_lane(step_.lane, lane);
    return scope_.index(dim);
  }

  /// Masked lanes repeat the last active one, so that a gather stays in range.
  hl::Expr in_all_lanes(const Dim& dim) {
    const hl::Expr lanes = consecutive(int64(0), lanes_);
    return in_lane(dim, mask_.defined() ? hl::min(lanes, active_ - 1) : lanes);
  }

  Value evaluate(const Expr& node) {
    if (node->op == Op::constant) return block_.constant(node->value, node.dtype());
    if (node->op == Op::size) return block_.define(in_all_lanes(node->size), i64);
    if (node->op == Op::read) {
      const Value stored = block_.define(load(node), memory_dtype(node.dtype()));
      return node.dtype() == boolean ? stored != 0 : stored;
    }
    if (const std::optional<Value> mask = compare_lanes(node)) return *mask;
    if (const std::optional<Value> mask = compare_with_scalar(node)) return *mask;
    Values operands;
    for (const Expr& operand : node->operands) operands.push_back(value_of(operand));
    return emit_operation(node, operands);
  }

  /// A border such as `j < 32` is a count of lanes, which saves comparing 64-bit vectors.
  std::optional<Value> compare_lanes(const Expr& node) {
    const Dim difference = compared_sizes(node).value_or(0);
    const int64_t stride = stride_of(difference, step_.lane).value_or(0).constant().value_or(0);
    if (std::abs(stride) != 1) return std::nullopt;
    const hl::Expr crossing = in_lane(difference * -stride, int64(0));
    const hl::Expr count = hl::cast<int32_t>(hl::min(hl::max(crossing, -1), lanes_));
    return block_.define(stride > 0 ? consecutive(0, lanes_) < count : count < consecutive(0, lanes_),
                         boolean);
  }

  /// The same where the border is data, as in `j <= length[b]`.
  std::optional<Value> compare_with_scalar(const Expr& node) {
    if ((node->op != Op::less && node->op != Op::less_equal) || lanes_ == 1) return std::nullopt;
    const bool lanes_are_first = node->operands[0]->op == Op::size;
    const Expr& position = node->operands[lanes_are_first ? 0 : 1];
    const hl::Expr border = Block::variable(value_of(node->operands[lanes_are_first ? 1 : 0]));
    if (position->op != Op::size || stride_of(position->size, step_.lane) != Dim(1) ||
        border.type() != hl::Int(64)) {
      return std::nullopt;
    }
    const hl::Expr first = define(in_lane(position->size, int64(0)), i64);
    const hl::Expr count =
        spread(hl::cast<int32_t>(hl::clamp(border, first - 1, first + lanes_) - first), lanes_);
    const hl::Expr a = lanes_are_first ? consecutive(0, lanes_) : count;
    const hl::Expr b = lanes_are_first ? count : consecutive(0, lanes_);
    return block_.define(node->op == Op::less ? a < b : a <= b, boolean);
  }

  hl::Expr load(const Expr& node) {
    const Scope::Buffer& buffer = scope_.buffer(tensor_of(node));
    const hl::Type type = halide_type(memory_dtype(node.dtype()));
    const auto at = [&](const hl::Expr& index) { return load_from(buffer.name, type, index); };
    const Dim& offset = node->operands[0]->size;
    const Dim moving = lanes_ == 1 ? 0 : part_with(offset, step_.lane);
    if (buffer.storage == Scope::Storage::registers) {
      return at(consecutive(hl::cast<int32_t>(in_lane(offset, int64(0))), moving == 0 ? 1 : lanes_));
    }

    const hl::Expr from_data =
        node->operands.size() > 1 ? Block::variable(value_of(node->operands[1])) : int64(0);
    const auto gather = [&] { return at(in_all_lanes(offset) + from_data); };
    if (from_data.type().is_vector()) return gather();
    const hl::Expr first = define(in_lane(offset, int64(0)) + from_data, i64);
    if (moving == 0) return at(first);
    const auto dense = [&] {
      const hl::Expr loaded = load_from(buffer.name, type, consecutive(first, lanes_), mask_);
      return mask_.defined() ? hl::select(mask_, loaded, ir::make_zero(loaded.type())) : loaded;
    };
    if (moving == step_.lane) return dense();

    if (const std::optional<std::vector<int64_t>> table = lane_table(moving, step_.lane)) {
      const auto [low, high] = std::ranges::minmax(*table);
      const bool can_shuffle = !mask_.defined() || std::ranges::is_sorted(*table);
      if (!can_shuffle || high - low >= most_shuffled_vectors * lanes_) {
        if (const std::optional<hl::Expr> loaded = load_apart(node)) return *loaded;
        // No CPU gathers bytes or halves, so those are shuffled from as many bytes as floats would be.
        if (!can_shuffle || (high - low) * type.bytes() >= most_shuffled_vectors * lanes_ * size_of(f32)) {
          return gather();
        }
      }
      std::vector<int> picks;
      for (const int64_t position : *table) picks.push_back(static_cast<int>(position - low));
      const hl::Expr span = mask_.defined() ? load_up_to(buffer.name, type, first,
                                                         in_lane(moving - low, active_ - 1), high - low + 1)
                                            : at(consecutive(define(first + int64(low - table->front()), i64),
                                                             static_cast<int>(high - low + 1)));
      return low == high && !mask_.defined() ? span : ir::Shuffle::make({span}, picks);
    }

    // A clamped index, or the stride of a symbolic broadcast, is mostly one of the two easy cases. Ask as we
    // go.
    const Slope slope = slope_of(offset, step_.lane);
    if (!slope.at_most_one) return load_apart(node).value_or(gather());
    const hl::Expr reach = define(in_lane(offset, active_ - 1) + from_data - first, i64);
    const auto choose = [&](const hl::Expr& condition, const hl::Expr& a, const hl::Expr& b) {
      return intrinsic(a.type(), ir::Call::if_then_else, {condition, a, b});
    };
    const hl::Expr same = spread(at(first), lanes_);
    if (const std::optional<Dim> stride = stride_of(offset, step_.lane); stride && slope.at_least_zero) {
      return choose(scope_.index(*stride) == 1, dense(), same);
    }
    return choose(reach == active_ - 1, dense(),
                  slope.at_least_zero ? choose(reach == 0, same, gather()) : gather());
  }

  /// A vector of at least `count` elements from `first`, in which those more than `reach` further are 0.
  hl::Expr load_up_to(const std::string& buffer, hl::Type type, const hl::Expr& first, const hl::Expr& reach,
                      int64_t count) {
    const auto width = static_cast<int>((count + lanes_ - 1) / lanes_ * lanes_);
    const hl::Expr mask = define(consecutive(0, width) <= hl::cast<int32_t>(reach), boolean);
    const hl::Expr loaded = load_from(buffer, type, consecutive(first, width), mask);
    return hl::select(mask, loaded, ir::make_zero(loaded.type()));
  }

  /// For lanes that lie too far apart for one load.
  std::optional<hl::Expr> load_apart(const Expr& node) {
    if (std::optional<hl::Expr> interleaved = load_interleaved(node)) return interleaved;
    return load_with_neighbours(node);
  }

  /// Lanes that take turns among a few runs of memory, as those of a pixel shuffle do.
  std::optional<hl::Expr> load_interleaved(const Expr& node) {
    constexpr int most_runs = 16;
    const Dim& offset = node->operands[0]->size;
    if (mask_.defined() || node->operands.size() > 1 || stride_of(offset, step_.lane)) return std::nullopt;
    const hl::Type type = halide_type(memory_dtype(node.dtype()));
    for (int count = 2; count <= std::min(most_runs, lanes_ / 2); ++count) {
      if (lanes_ % count != 0) continue;
      const Dim along = new_index("lane", lanes_ / count);
      std::vector<hl::Expr> runs;
      for (int run = 0; run < count; ++run) {
        if (stride_of(Substitution({step_.lane}, {(along * count) + run})(offset), along) != Dim(1)) break;
        runs.push_back(load_from(scope_.buffer(tensor_of(node)).name, type,
                                 consecutive(in_lane(offset, int64(run)), lanes_ / count)));
      }
      if (std::ssize(runs) == count) return ir::Shuffle::make_interleave(runs);
    }
    return std::nullopt;
  }

  /// If the step also loads the elements beside these, each lane loads a run of them, and the runs are
  /// transposed.
  std::optional<hl::Expr> load_with_neighbours(const Expr& node) {
    const auto run = static_cast<int>(transposed_run(node.dtype()));
    if (node->operands.size() > 1 || lanes_ % run != 0) return std::nullopt;
    if (const hl::Expr& done = loads_.at(key_of(node, 0)); done.defined()) return done;
    int before = 0;
    while (loads_.contains(key_of(node, -before - 1))) ++before;
    const int first = -(before % run);
    for (int i = 0; i < run; ++i) {
      if (!loads_.contains(key_of(node, first + i))) return std::nullopt;
    }

    const DType dtype = memory_dtype(node.dtype());
    std::vector<hl::Expr> vectors;
    for (int i = 0; i < run; ++i) {
      std::vector<hl::Expr> runs;
      for (int lane = i; lane < lanes_; lane += run) {
        const hl::Expr offset = in_lane(node->operands[0]->size + first,
                                        mask_.defined() ? hl::min(active_ - 1, lane) : int64(lane));
        runs.push_back(load_from(scope_.buffer(tensor_of(node)).name, halide_type(dtype),
                                 consecutive(define(offset, i64), run)));
      }
      vectors.push_back(define(ir::Shuffle::make_concat(runs), dtype));
    }
    vectors = transposed(vectors, [&](const hl::Expr& vector) { return define(vector, dtype); });
    for (int i = 0; i < run; ++i) loads_.at(key_of(node, first + i)) = vectors[i];
    return vectors[-first];
  }

  /// Halide's own prefetch is the non-temporal kind, whose lines skip the outer caches. So this calls LLVM's.
  void prefetch(const Write& write) {
    const int bytes = size_of(write.buffer.dtype());
    const hl::Expr buffer =
        hl::reinterpret<int64_t>(ir::Variable::make(hl::Handle(), scope_.buffer(write.buffer).name));
    const hl::Expr further = Block::variable(value_of(write.value));
    // A row that data picks has no neighbour that would bring in the line where it ends.
    const int64_t per_line = cache_line_bytes / bytes;
    const int64_t end = lanes_ + (write.value->op != Op::size ? per_line - 1 : 0);
    for (int64_t first = 0; first < end && !mask_.defined(); first += per_line) {
      const int64_t lane = std::min<int64_t>(first, lanes_ - 1);
      const hl::Expr address =
          hl::reinterpret(hl::Handle(), buffer + ((in_lane(write.offset, int64(lane)) + further) * bytes));
      const std::vector<hl::Expr> arguments = {address, /*for writing=*/0, /*locality=*/3, /*data=*/1};
      block_.run(
          ir::Evaluate::make(ir::Call::make(hl::Int(32), "llvm.prefetch.p0", arguments, ir::Call::Extern)));
    }
  }

  void store(const Write& write) {
    const Scope::Buffer& buffer = scope_.buffer(write.buffer);
    const Value& value = value_of(write.value);
    const hl::Expr stored =
        spread(Block::variable(value.dtype == boolean ? raw_cast(value, u8) : value), lanes_);
    if (buffer.storage == Scope::Storage::registers) {
      const hl::Expr index = consecutive(hl::cast<int32_t>(in_lane(write.offset, int64(0))), lanes_);
      const hl::Expr old = load_from(buffer.name, stored.type().element_of(), index);
      block_.run(store_to(buffer.name, mask_.defined() ? hl::select(mask_, stored, old) : stored, index));
      return;
    }
    const bool is_dense = lanes_ == 1 || stride_of(write.offset, step_.lane) == Dim(1);
    const hl::Expr index = is_dense ? consecutive(define(in_lane(write.offset, int64(0)), i64), lanes_)
                                    : define(spread(in_all_lanes(write.offset), lanes_), i64);
    if (!mask_.defined() || !is_dense || level_of(block_.target()) == Target::x86_64_v4) {
      block_.run(store_to(buffer.name, stored, index, mask_));
    } else if (buffer.storage == Scope::Storage::scratch) {
      // No other thread sees it, and it ends in a spare cache line. Pieces would take LLVM twice as long.
      const hl::Expr old = load_from(buffer.name, stored.type().element_of(), index);
      block_.run(store_to(buffer.name, hl::select(mask_, stored, old), index));
    } else {
      store_in_pieces(buffer.name, stored, in_lane(write.offset, int64(0)));
    }
  }

  /// Before AVX-512, masked stores are slow or absent. So each bit of the count of lanes stores a piece.
  void store_in_pieces(const std::string& buffer, hl::Expr rest, const hl::Expr& first) {
    for (int size = lanes_; size > 0; size /= 2) {
      const hl::Expr is_wanted = (active_ & size) != 0;
      const hl::Expr piece = ir::Shuffle::make_slice(rest, 0, 1, size);
      const hl::Expr position = define(first + (active_ & int64(-int64_t{2} * size)), i64);
      block_.run(ir::IfThenElse::make(is_wanted, store_to(buffer, piece, consecutive(position, size))));
      if (size == lanes_) continue;
      const std::string name = block_.new_name();
      block_.let(name, ir::Select::make(spread(is_wanted, size), ir::Shuffle::make_slice(rest, size, 1, size),
                                        piece));
      rest = ir::Variable::make(piece.type(), name);
    }
  }

  const Step& step_;
  Scope& scope_;
  Block& block_;
  int lanes_;
  hl::Expr active_;
  hl::Expr mask_;  // Undefined if every lane is active.
  std::unordered_map<const ExprNode*, Value> values_;
  std::map<LoadKey, hl::Expr>
      loads_;  // Every load of the step, with its value if a neighbour has brought that.
};

}  // namespace

void write_step(const Step& step, Scope& scope, Block& block) { StepWriter(step, scope, block).write(); }

hl::Expr write_scalar(const Expr& value, Scope& scope, Block& block) {
  const Step step{new_index("lane", 1), 1, {}};
  return Block::variable(StepWriter(step, scope, block).evaluate_all({value}));
}

hl::Expr write_condition(const IfAnyLane& any_lane, Scope& scope, Block& block) {
  const Step step{any_lane.lane, extent_of(any_lane.lane), {}};
  return in_any_lane(StepWriter(step, scope, block).evaluate_all({any_lane.condition}));
}

}  // namespace opsmith::detail
