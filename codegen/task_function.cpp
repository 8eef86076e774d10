#include "opsmith/codegen/task_function.h"

#include "opsmith/base/bits.h"
#include "opsmith/base/memory.h"
#include "opsmith/codegen/arithmetic.h"
#include "opsmith/codegen/slopes.h"

namespace opsmith::detail {
namespace {

hl::Expr int64(int64_t value) { return ir::make_const(hl::Int(64), value); }

/// Bools lie in memory as bytes.
DType memory_dtype(DType dtype) {
  return dtype == boolean ? u8 : arithmetic_dtype(dtype) == dtype ? dtype : u16;
}

/// What the statements of one function share: its buffers, its sizes, and the index variables in scope.
class Scope {
 public:
  enum class Storage : uint8_t { shared, scratch, registers };
  struct Buffer {
    std::string name;
    Storage storage;
  };

  /// `dim` as i64 arithmetic. Where `lane` is a vector, so is the result.
  hl::Expr index(const Dim& dim) {
    hl::Expr total;
    for (const Term& term : terms(dim)) {
      hl::Expr product = term.coefficient == 1 ? hl::Expr() : int64(term.coefficient);
      for (const AtomPtr& atom : term.factors) {
        product = product.defined() ? product * index(atom) : index(atom);
      }
      total = total.defined() ? total + product : product;
    }
    if (!total.defined()) return int64(constant_term(dim));
    return constant_term(dim) == 0 ? total : total + int64(constant_term(dim));
  }

  void bind(const Dim& variable, const hl::Expr& value) { variables_[as_atom(variable)->text] = value; }

  std::string add_buffer(const Tensor& tensor, Storage storage) {
    return buffers_.emplace(stage_of(tensor), Buffer{formatted("buffer{}", buffers_.size()), storage})
        .first->second.name;
  }
  const Buffer& buffer(const Tensor& tensor) const { return buffers_.at(stage_of(tensor)); }

  const std::vector<Dim>& sizes() const { return sizes_; }
  static std::string size_name(size_t slot) { return formatted("size{}", slot); }

 private:
  hl::Expr index(const AtomPtr& atom) {
    if (!atom->has_index) return size(as_dim(atom));
    if (atom->is_leaf()) return variables_.at(atom->text);
    if (atom->kind == Atom::Kind::min) return hl::min(index(atom->a), index(atom->b));
    if (atom->kind == Atom::Kind::max) return hl::max(index(atom->a), index(atom->b));
    hl::Expr numerator = index(atom->a);
    hl::Expr divisor = index(max(atom->b, 1));
    ir::match_types(numerator, divisor);
    if (atom->nonnegative) {
      const hl::Type fast = hl::UInt(64, numerator.type().lanes());
      return hl::cast(numerator.type(), intrinsic(fast, ir::Call::div_round_to_zero,
                                                  {hl::cast(fast, numerator), hl::cast(fast, divisor)}));
    }
    const hl::Expr lowered = numerator - ((numerator >> 63) & (divisor - 1));
    return intrinsic(numerator.type(), ir::Call::div_round_to_zero, {lowered, divisor});
  }

  /// The executor works out whatever depends on sizes alone, once, so that no task has to.
  hl::Expr size(const Dim& dim) {
    const size_t slot = std::ranges::find(sizes_, dim) - sizes_.begin();
    if (slot == sizes_.size()) sizes_.push_back(dim);
    return ir::Variable::make(hl::Int(64), size_name(slot));
  }

  std::unordered_map<std::string, hl::Expr> variables_;
  std::unordered_map<const Stage*, Buffer> buffers_;
  std::vector<Dim> sizes_;
};

/// Writes one step. What does not vary between lanes stays scalar, and LLVM lifts it out of the loops.
class StepWriter {
 public:
  StepWriter(const Step& step, Scope& scope, Block& block)
      : step_(step), scope_(scope), block_(block), lanes_(static_cast<int>(extent_of(step.lane).evaluate())) {
    active_ = define(scope_.index(step.active), i64);
    if (step.active != lanes_) mask_ = define(consecutive(0, lanes_) < hl::cast<int32_t>(active_), boolean);
  }

  void write() {
    for (const Expr& node : post_order(values_of(step_.writes))) {
      values_.emplace(node_of(node), evaluate(node));
    }
    for (const Write& write : step_.writes) {
      if (write.is_prefetch) {
        prefetch(write);
      } else {
        store(write);
      }
    }
  }

 private:
  hl::Expr define(const hl::Expr& expr, DType dtype) { return Block::variable(block_.define(expr, dtype)); }
  const Value& value_of(const Expr& node) const { return values_.at(node_of(node)); }

  hl::Expr in_lane(const Dim& dim, const hl::Expr& lane) {
    scope_.bind(step_.lane, lane);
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
      if (mask_.defined() || high - low >= int64_t{4} * lanes_) return gather();
      std::vector<int> picks;
      for (const int64_t position : *table) picks.push_back(static_cast<int>(position - low));
      const hl::Expr span =
          at(consecutive(define(first + int64(low - table->front()), i64), static_cast<int>(high - low + 1)));
      return low == high ? span : ir::Shuffle::make({span}, picks);
    }

    // A clamped index, or the stride of a symbolic broadcast, is mostly one of the two easy cases. Ask as we
    // go.
    const Slope slope = slope_of(offset, step_.lane);
    if (!slope.at_most_one) return gather();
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

  void prefetch(const Write& write) {
    const hl::Type type = halide_type(memory_dtype(write.buffer.dtype()));
    const hl::Expr buffer = ir::Variable::make(hl::Handle(), scope_.buffer(write.buffer).name);
    for (int64_t lane = 0; lane < lanes_ && !mask_.defined(); lane += cache_line_bytes / type.bytes()) {
      const std::vector<hl::Expr> arguments = {buffer, in_lane(write.offset, int64(lane)), 1, 1};
      block_.run(
          ir::Evaluate::make(ir::Call::make(type, ir::Call::prefetch, arguments, ir::Call::Intrinsic)));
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
    // Pieces take LLVM long to compile, so the passes between a kernel's loads and its stores make do with
    // AVX2's masks.
    const bool masks_will_do = block_.target() == Target::x86_64_v4 ||
                               (block_.target() == Target::x86_64_v3 &&
                                buffer.storage == Scope::Storage::scratch && stored.type().bytes() >= 4);
    if (mask_.defined() && is_dense && !masks_will_do) {
      store_in_pieces(buffer.name, stored, in_lane(write.offset, int64(0)));
    } else {
      block_.run(store_to(buffer.name, stored, index, mask_));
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
};

void write_loop(const Dim& index, Scope& scope, Block& block,
                const std::function<void(const Dim&)>& write_turn) {
  const std::string counter = block.new_name();
  const hl::Expr count = scope.index(extent_of(index));
  scope.bind(index, hl::cast<int64_t>(ir::Variable::make(hl::Int(32), counter)));
  block.run(counted_loop(counter, count, block.nested_statement([&] { write_turn(index); })));
}

void write_body(const Body& body, Scope& scope, Block& block) {
  for (const Statement& statement : body) {
    if (const auto* loop = std::get_if<Loop>(&statement)) {
      write_loop(loop->index, scope, block, [&](const Dim&) { write_body(loop->body, scope, block); });
    } else {
      block.run(block.nested_statement([&] { StepWriter(std::get<Step>(statement), scope, block).write(); }));
    }
  }
}

}  // namespace

hl::Argument scalar_argument(const std::string& name, hl::Type type) {
  return {name, hl::Argument::InputScalar, type, 0, {}};
}

ir::LoweredFunc lower_nest(const LoopNest& nest, const std::vector<Tensor>& buffers, Target target,
                           Launch& launch) {
  int names = 0;
  Block block(target, names);
  Scope scope;
  ir::Stmt body = block.nested_statement([&] {
    for (int i = 0; i < std::ssize(buffers); ++i) {
      block.let(scope.add_buffer(buffers[i], Scope::Storage::shared), load_from("buffers", hl::Handle(), i));
    }
    const hl::Expr scratch = hl::reinterpret<int64_t>(ir::Variable::make(hl::Handle(), "scratch"));
    for (const Tensor& buffer : nest.scratch) {
      block.let(scope.add_buffer(buffer, Scope::Storage::scratch),
                hl::reinterpret(hl::Handle(), scratch + scope.index(launch.scratch_bytes)));
      const Dim bytes = buffer.shape().element_count() * size_of(buffer.dtype());
      launch.scratch_bytes = launch.scratch_bytes + (ceil_div(bytes, cache_line_bytes) * cache_line_bytes);
    }
    for (const Tensor& buffer : nest.registers) {
      block.enclose_rest(
          [name = scope.add_buffer(buffer, Scope::Storage::registers), buffer](const ir::Stmt& rest) {
            return with_registers(name, halide_type(memory_dtype(buffer.dtype())),
                                  static_cast<int>(buffer.shape()[0].evaluate()), rest);
          });
    }
    const Dim tiles = product_of(extents_of(nest.grid));
    launch.tasks = ceil_div(tiles, nest.tiles_per_task);
    const Dim task = new_index("task", launch.tasks);
    scope.bind(task, ir::Variable::make(hl::Int(64), "task"));
    const Dim first = task * nest.tiles_per_task;
    write_loop(new_index("tile", min(nest.tiles_per_task, tiles - first)), scope, block,
               [&](const Dim& turn) {
                 const std::vector<Dim> point = unflatten(first + turn, extents_of(nest.grid));
                 for (size_t i = 0; i < point.size(); ++i) {
                   scope.bind(nest.grid[i], Block::variable(block.define(scope.index(point[i]), i64)));
                 }
                 write_body(nest.body, scope, block);
               });
  });
  launch.sizes = scope.sizes();
  for (int slot = 0; slot < std::ssize(launch.sizes); ++slot) {
    body = ir::LetStmt::make(Scope::size_name(slot), load_from("sizes", hl::Int(64), slot), body);
  }
  const std::vector<hl::Argument> arguments = {
      scalar_argument("buffers", hl::Handle()), scalar_argument("sizes", hl::Handle()),
      scalar_argument("scratch", hl::Handle()), scalar_argument("task", hl::Int(64))};
  return {launch.function, arguments, body, hl::LinkageType::External};
}

}  // namespace opsmith::detail
