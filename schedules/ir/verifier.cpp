#include "opsmith/schedules/ir/verifier.h"

#include <algorithm>
#include <cstdlib>
#include <unordered_set>

#include "opsmith/base/text.h"

namespace opsmith::detail {

namespace {

template <class... Arguments>
void expect(bool holds, std::string_view pattern, const Arguments&... arguments) {
  if (!holds) throw InternalError(formatted(pattern, arguments...));
}

/// The index variables that are defined at some point. Those with one name are the same variable.
class IndexScope {
 public:
  IndexScope with(const std::vector<Dim>& axes) const {
    IndexScope inner = *this;
    for (const Dim& axis : axes) {
      expect(is_index(axis), "the axis {} is no index variable", axis);
      expect(inner.names_.insert(as_atom(axis)->text).second, "the index {} is defined twice", axis);
    }
    for (const Dim& axis : axes) inner.check(extent_of(axis));
    return inner;
  }

  void check(const Dim& dim) const {
    if (!has_index(dim)) return;
    for_each_atom(dim, [&](const AtomPtr& atom) {
      expect(atom->kind != Atom::Kind::index || names_.contains(atom->text),
             "the index {} is not defined in {}", atom->text, dim);
    });
  }

  void check(const std::vector<Expr>& values) const {
    for (const Expr& node : post_order(values)) check(node->size);
  }

  void check(const std::vector<Write>& writes) const {
    check(values_of(writes));
    for (const Write& write : writes) {
      check(write.offset);
      expect(write.is_prefetch || write.value.dtype() == write.buffer.dtype(),
             "`{}`, which is {}, is given {}", write.buffer.name(), write.buffer, write.value.dtype());
    }
  }

 private:
  std::unordered_set<std::string> names_;
};

/// In a group, a read with no offset is the total of a reduction.
void check_totals(const std::vector<Expr>& values, std::span<const Reduction> finished) {
  for (const Expr& node : post_order(values)) {
    if (node->op != Op::read) continue;
    expect(node->operands.size() <= 2, "`{}` is read at {} indices, and not at an offset",
           tensor_of(node).name(), node->operands.size());
    const auto is_its_total = [&](const Reduction& reduction) {
      return tensor_of(reduction.total).is(tensor_of(node));
    };
    expect(!node->operands.empty() || std::ranges::any_of(finished, is_its_total),
           "a total is used before its reduction");
  }
}

void check_group(const Group& group, const IndexScope& outside) {
  IndexScope row = outside.with(group.parallel_axes);
  for (const CheckedIndex& loaded : group.loaded_indices) {
    row.check({loaded.value});
    row = row.with({loaded.index});
  }
  IndexScope point = row.with(group.reduction_axes);
  if (const std::shared_ptr<const StepLoop>& loop = group.step_loop) {
    for (const Group& part : loop->before) check_group(part, row);
    for (const Group& part : loop->step) check_group(part, point);
    for (const Group& part : loop->after) check_group(part, row);
    return;
  }
  for (const CheckedIndex& position : group.scatter_indices.value_or(std::vector<CheckedIndex>())) {
    point.check({position.value});
    point = point.with({position.index});
  }
  for (size_t i = 0; i < group.reductions.size(); ++i) {
    const Reduction& reduction = group.reductions[i];
    point.check({reduction.value});
    check_totals({reduction.value}, std::span(group.reductions).first(i));
    expect(!reduction.is_scan || group.reductions.size() == 1,
           "a scan shares its group with another reduction");
  }
  row.check(group.outer_writes);
  point.check(group.inner_writes);
  check_totals(values_of(group.writes()), group.reductions);
  expect(group.routine || !group.writes().empty(), "a group writes nothing");
  expect((group.pattern == Pattern::matmul) == (group.matmul != nullptr),
         "a group's pattern and its matmul disagree");
}

void check_tile_fusion(const TileFusion& fusion) {
  const IndexScope task = IndexScope().with(fusion.grid);
  const auto check_parts = [](const std::vector<Group>& parts, const IndexScope& scope) {
    for (const Group& part : parts) {
      check_group(part, part.condition ? scope.with(part.condition->for_each) : scope);
    }
  };
  check_parts(fusion.setup, task);
  IndexScope block = task.with(fusion.block_axes);
  for (const CheckedIndex& loaded : fusion.loaded_indices) {
    block.check({loaded.value});
    block = block.with({loaded.index});
  }
  check_parts(fusion.parts, block);
  check_parts(fusion.sequel, {});
  if (fusion.otherwise) check_tile_fusion(*fusion.otherwise);
}

class NestVerifier {
 public:
  explicit NestVerifier(const LoopNest& nest) : nest_(nest) {}

  void check(const Body& body, const IndexScope& scope) const {
    for (const Statement& statement : body) {
      visit_statement(
          statement, [&](const Step& step) { check_step(step, scope); },
          [&](const Loop& loop) { check(loop.body, scope.with({loop.index})); },
          [&](const If& branch) {
            scope.check(branch.margin);
            check(branch.then, scope);
            check(branch.otherwise, scope);
          },
          [&](const IfInRange& branch) {
            scope.check({branch.checked.value});
            check(branch.body, scope.with({branch.checked.index}));
          },
          [&](const IfAnyLane& branch) {
            scope.with({branch.lane}).check({branch.condition});
            check(branch.if_any, scope);
            check(branch.if_none, scope);
          },
          [&](const NoInline& call) { check(call.body, scope); },
          [&](const Barrier&) { expect(nest_.thread.has_value(), "a CPU's nest has a barrier"); });
    }
  }

 private:
  void check_step(const Step& step, const IndexScope& scope) const {
    expect(extent_of(step.lane).is_constant(), "a step has {} lanes", extent_of(step.lane));
    scope.check(step.active);
    scope.with({step.lane}).check(step.writes);
    check_totals(values_of(step.writes), {});
    for (const Write& write : step.writes) check_register(write.buffer, write.offset, step.lane);
    for (const Expr& node : loads_in(values_of(step.writes))) {
      check_register(tensor_of(node), node->operands[0]->size, step.lane);
    }
  }

  void check_register(const Tensor& buffer, const Dim& offset, const Dim& lane) const {
    if (std::ranges::count(nest_.registers, stage_of(buffer), stage_of) == 0) return;
    for (const Dim& end : {Dim(0), extent_of(lane) - 1}) {
      const std::optional<int64_t> place = Substitution({lane}, {end})(offset).constant();
      expect(place >= 0 && place < buffer.shape()[0].evaluate(),
             "the registers `{}`, which are {}, are addressed at {}", buffer.name(), buffer, offset);
    }
  }

  const LoopNest& nest_;
};

}  // namespace

bool is_verifying() { return std::getenv("OPSMITH_VERIFY") != nullptr; }

void verify_stages(const std::vector<Tensor>& results) {
  for (const Tensor& stage : stages_of(results)) {
    if (stage->is_placeholder()) continue;
    expect(std::ssize(stage->indices) == stage.rank(), "`{}`, which is {}, has {} indices", stage.name(),
           stage, stage->indices.size());
    IndexScope()
        .with(stage->indices)
        .with(stage->loaded_indices())
        .with(stage->inner_axes())
        .check(stage->formulas());
    for (const Expr& node : reads_of(stage)) {
      expect(std::ssize(node->operands) == tensor_of(node).rank(), "`{}` reads {} at {} indices",
             stage.name(), tensor_of(node), node->operands.size());
    }
    if (stage->as<Map>() != nullptr || stage->reduction() != nullptr || stage->as<Scan>() != nullptr ||
        stage->as<Scatter>() != nullptr) {
      expect(stage->value().dtype() == stage.dtype(), "`{}`, which is {}, is given {}", stage.name(), stage,
             stage->value().dtype());
    }
  }
}

void verify_group(const Group& group) { check_group(group, {}); }

void verify_groups(const std::vector<Group>& groups, std::span<const Tensor> results,
                   std::span<const Tensor> in_place) {
  std::unordered_set<const Stage*> written;
  for (const Tensor& result : in_place) written.insert(stage_of(result));
  const auto is_there = [&](const Tensor& buffer) {
    return written.contains(stage_of(buffer)) || buffer->is_placeholder() ||
           buffer.shape().element_count() == 0;
  };
  for (const Group& group : groups) {
    verify_group(group);
    if (group.tile_fusion) check_tile_fusion(*group.tile_fusion);
    for (const Tensor& input : group.inputs()) {
      expect(is_there(input), "`{}` is read before it is written", input.name());
    }
    for (const Tensor& output : group.outputs()) written.insert(stage_of(output));
  }
  for (const Tensor& result : results) {
    expect(is_there(result), "the result `{}` is never written", result.name());
  }
}

void verify_kernel(const FusedKernel& kernel) {
  expect(kernel.groups.size() == (kernel.tile_fusion ? kernel.tile_fusion->group_count : 1),
         "a kernel has {} groups", kernel.groups.size());
  std::ranges::for_each(kernel.groups, verify_group);
  if (kernel.tile_fusion) check_tile_fusion(*kernel.tile_fusion);
}

void verify_nest(const LoopNest& nest) {
  IndexScope scope = IndexScope().with(nest.grid);
  if (nest.thread) scope = scope.with({*nest.thread});
  for (const Dim& size : {nest.when, nest.tiles_per_task}) IndexScope().check(size);
  NestVerifier(nest).check(nest.body, scope);
}

}  // namespace opsmith::detail
