#include "opsmith/compiler/kernels/precompute.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "opsmith/base/pages.h"
#include "opsmith/codegen/cache/kernel_key.h"
#include "opsmith/compiler/kernels/code_set.h"
#include "opsmith/compiler/kernels/kernels.h"
#include "opsmith/runtime/state/kernel_state.h"
#include "opsmith/runtime/threads/hashing.h"
#include "opsmith/runtime/threads/thread_pool.h"

namespace opsmith::detail {
namespace {

/// What one position along some axes adds to the two offsets of a copy.
struct Move {
  int64_t from;
  int64_t to;
};
using Moves = std::vector<Move>;

/// The group's rows in sets, so that no term of an offset depends on two sets.
std::vector<std::vector<Dim>> independent_axes(const std::vector<Dim>& parallel_axes, const Dim& from,
                                               const Dim& to) {
  std::vector<std::vector<Dim>> sets;
  for (const Dim& row : parallel_axes) {
    const auto is_apart = [&](const std::vector<Dim>& set) {
      return std::ranges::none_of(set, [&](const Dim& other) {
        return depends_on(part_with(from, row), other) || depends_on(part_with(to, row), other);
      });
    };
    std::vector<Dim> joined;
    for (const std::vector<Dim>& set : sets) {
      if (!is_apart(set)) joined.insert(joined.end(), set.begin(), set.end());
    }
    std::erase_if(sets, std::not_fn(is_apart));
    joined.push_back(row);
    sets.push_back(joined);
  }
  return sets;
}

Moves moves_along(const std::vector<Dim>& axes, const Dim& from, const Dim& to) {
  const auto part_of = [&](const Dim& offset) {
    Dim rest = offset;
    for (const Dim& axis : axes) rest = rest - part_with(rest, axis);
    return offset - rest;
  };
  const Dim own_from = part_of(from);
  const Dim own_to = part_of(to);
  const std::vector<int64_t> extents = Shape(extents_of(axes)).evaluate({});
  Moves moves(product_of(extents_of(axes)).evaluate());
  for (int64_t i = 0; i < std::ssize(moves); ++i) {
    const std::function<int64_t(const Atom&)> value_of = [&](const Atom& leaf) {
      int64_t rest = i;
      size_t axis = axes.size() - 1;
      for (; as_atom(axes[axis])->text != leaf.text; --axis) rest /= extents[axis];
      return rest % extents[axis];
    };
    moves[i] = {evaluate(own_from, value_of), evaluate(own_to, value_of)};
  }
  return moves;
}

/// Takes out the table whose first step is shortest on one side.
Moves take_finest(std::vector<Moves>& tables, int64_t Move::* side) {
  if (tables.empty()) return {{0, 0}};
  const auto finest = std::ranges::min_element(tables, {}, [&](const Moves& moves) {
    return moves.size() > 1 ? std::abs(moves[1].*side - moves[0].*side) : INT64_MAX;
  });
  const Moves taken = std::move(*finest);
  tables.erase(finest);
  return taken;
}

/// Each task writes whole cache lines, and follows the source's memory from one to the next.
template <size_t bytes>
void copy_by_tables(const std::byte* from, std::byte* to, std::vector<Moves> tables) {
  constexpr int64_t run = 16;
  const Moves inner = take_finest(tables, &Move::to);
  const Moves middle = take_finest(tables, &Move::from);
  const int64_t runs = (std::ssize(inner) + run - 1) / run;
  int64_t tasks = runs;
  for (const Moves& table : tables) tasks *= std::ssize(table);
  parallel_for(tasks, thread_count(), [&](int64_t task, int) {
    const std::span lanes = std::span(inner).subspan(task % runs * run);
    Move base = {0, 0};
    task /= runs;
    for (const Moves& table : tables) {
      base = {base.from + table[task % table.size()].from, base.to + table[task % table.size()].to};
      task /= std::ssize(table);
    }
    for (const Move& step : middle) {
      for (const Move& lane : lanes.first(std::min<size_t>(run, lanes.size()))) {
        std::memcpy(to + ((base.to + step.to + lane.to) * bytes),
                    from + ((base.from + step.from + lane.from) * bytes), bytes);
      }
    }
  });
}

const Dim& source_offset(const Group& copy) { return copy.outer_writes[0].value->operands[0]->size; }

const Array& source_of(const Group& copy, const std::vector<Array>& inputs) {
  const auto* table = tensor_of(copy.outer_writes[0].value)->as<Table>();
  return table != nullptr ? table->elements : inputs[0];
}

/// Laying a weight out by tables takes less time than compiling a kernel to do it would.
bool is_simple_copy(const Group& group, const std::vector<Array>& inputs) {
  constexpr int64_t longest_table = 1 << 18;
  if (!group.reductions.empty() || !group.reduction_axes.empty() || group.outer_writes.size() != 1) {
    return false;
  }
  const Expr& value = group.outer_writes[0].value;
  if (value->op != Op::read || value->operands.size() != 1 || source_of(group, inputs).size() == 0) {
    return false;
  }
  return std::ranges::all_of(
      independent_axes(group.parallel_axes, source_offset(group), group.outer_writes[0].offset),
      [](const auto& axes) { return proves_at_most(product_of(extents_of(axes)), longest_table); });
}

void copy(const Group& group, const Array& input, const Array& output) {
  const Dim& from = source_offset(group);
  const Dim& to = group.outer_writes[0].offset;
  std::vector<Moves> tables = {{{constant_term(from), constant_term(to)}}};
  for (const std::vector<Dim>& axes : independent_axes(group.parallel_axes, from, to)) {
    tables.push_back(moves_along(axes, from, to));
  }
  constexpr std::array by_size = {copy_by_tables<1>, copy_by_tables<2>, copy_by_tables<4>, copy_by_tables<8>};
  const auto copy_elements = by_size.at(std::countr_zero(static_cast<unsigned>(size_of(input.dtype()))));
  copy_elements(static_cast<const std::byte*>(input.bytes()), static_cast<std::byte*>(output.bytes()),
                std::move(tables));
}

Kernel kernel_for(const Group& group, const std::vector<Array>& inputs, const KernelCache& cache) {
  LoweredGraph alone{.plan = {.steps = {Launch()}}, .launches = {{0, {{group}}}}};
  const auto add_parameter = [&](const Tensor& buffer, const Shape& shape, bool is_output) {
    alone.launches[0].positions[stage_of(buffer)] = static_cast<int>(alone.plan.parameters.size());
    alone.plan.parameters.push_back({buffer.name(), is_output, buffer.dtype(), shape});
  };
  for (const Tensor& input : group.inputs()) {
    add_parameter(input, inputs[alone.plan.parameters.size()].shape(), /*is_output=*/false);
  }
  for (const Tensor& output : group.outputs()) add_parameter(output, output.shape(), /*is_output=*/true);
  const CompiledPlan compiled = build_kernels(alone, host_target(), cache).compiled;
  return KernelState::make(compiled.plan, compiled.objects.at(0));
}

}  // namespace

std::vector<Array> Precomputer::promise(const Group& group, const std::vector<Array>& inputs) {
  // Both branches of a merged decoder pack the same weights.
  const auto identity = [](const Group& each) {
    return key_of(FusedKernel{{each}}, {}, host_target()).identity;
  };
  for (const Job& job : jobs_) {
    const bool reads_the_same =
        !inputs.empty() && std::ranges::equal(job.inputs, inputs, {}, &Array::bytes, &Array::bytes);
    if (reads_the_same && identity(job.group) == identity(group)) return job.outputs;
  }
  std::vector<Array> outputs;
  for (const Tensor& output : group.outputs()) {
    const int64_t bytes = (output.shape().element_count() * size_of(output.dtype())).evaluate();
    outputs.push_back(Array::shared(output.dtype(), output.shape().evaluate({}), allocate_lasting(bytes)));
  }
  jobs_.push_back({group, inputs, outputs});
  return outputs;
}

void Precomputer::compile(const KernelCache& cache) {
  compile_in_parallel(jobs_.size(), [&](size_t i) {
    Job& job = jobs_[i];
    if (!is_simple_copy(job.group, job.inputs)) job.kernel = kernel_for(job.group, job.inputs, cache);
  });
}

void Precomputer::run() {
  // Dropping a job frees what only it read.
  for (; !jobs_.empty(); jobs_.pop_front()) {
    const auto& [group, inputs, outputs, kernel] = jobs_.front();
    if (kernel) {
      std::vector<Array> arguments = inputs;
      for (const Array& output : outputs) {
        arguments.push_back(Array::view(output.dtype(), output.shape(), output.bytes()));
      }
      (*kernel)(arguments);
    } else {
      copy(group, source_of(group, inputs), outputs[0]);
    }
    for (const Array& input : inputs) release_if_mapped(bytes_of(input));
  }
}

}  // namespace opsmith::detail
