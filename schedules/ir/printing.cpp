#include "opsmith/schedules/ir/printing.h"

#include <algorithm>
#include <sstream>

#include "opsmith/base/text.h"
#include "opsmith/dsl/ir/index_names.h"

namespace opsmith::detail {

namespace {

std::string range_text(const Dim& index) { return formatted("{} < {}", index, extent_of(index)); }

std::string ranges_text(const std::vector<Dim>& axes) {
  std::vector<std::string> ranges(axes.size());
  std::ranges::transform(axes, ranges.begin(), range_text);
  return joined(ranges);
}

Group with_indices_numbered(Group group) {
  IndexNames indices;
  indices.add(group.parallel_axes);
  for (const CheckedIndex& loaded : group.loaded_indices) indices.add({loaded.index});
  indices.add(group.reduction_axes);
  if (group.scatter_indices) {
    for (CheckedIndex& position : *group.scatter_indices) {
      indices.add({position.index});
      position.index = indices(position.index);
    }
  }
  group.parallel_axes = indices(group.parallel_axes);
  group.reduction_axes = indices(group.reduction_axes);
  Rewriter rename = indices.rewriter();
  return rewritten(std::move(group), rename);
}

std::string describe_parts(const std::vector<Group>& parts, const std::string& indent, BufferNames& name_of) {
  std::string text;
  for (const Group& part : parts) {
    std::istringstream lines(describe(part, name_of));
    for (std::string line; std::getline(lines, line);) text += indent + line + "\n";
  }
  return text;
}

std::string describe_numbered(const Group& group, const Matmul* matmul, BufferNames& name_of) {
  if (const auto& routine = group.routine) return formatted("the runtime's routine {}\n", routine->name);
  std::vector<Expr> roots;
  for (const Reduction& reduction : group.reductions) {
    roots.insert(roots.end(), {reduction.total, reduction.value});
  }
  for (const Write& write : group.writes()) roots.push_back(write.value);
  std::vector<CheckedIndex> positions = group.scatter_indices.value_or(std::vector<CheckedIndex>());
  std::ranges::copy(group.loaded_indices, std::back_inserter(positions));
  for (const CheckedIndex& position : positions) roots.push_back(position.value);
  std::vector<std::string> definitions;
  const std::vector<std::string> texts = to_strings(roots, definitions, std::ref(name_of));

  std::string text =
      group.parallel_axes.empty() ? "once:\n" : formatted("for {}:\n", ranges_text(group.parallel_axes));
  if (const std::shared_ptr<const StepLoop>& loop = group.step_loop) {
    return text + describe_parts(loop->before, "  ", name_of) +
           formatted("  for each step {}:\n", ranges_text(group.reduction_axes)) +
           describe_parts(loop->step, "    ", name_of) + describe_parts(loop->after, "  ", name_of);
  }
  if (!group.reduction_axes.empty()) {
    text += formatted("  reducing over {}\n", ranges_text(group.reduction_axes));
  }
  if (matmul != nullptr) {
    text += formatted("  a matmul of batch {}, M {}, N {} and K {}{}\n", count_of(matmul->batch),
                      matmul->m_extent(), matmul->n_extent(), count_of(matmul->k),
                      matmul->b_is_packed ? ", with B packed" : "");
  }
  for (const std::string& definition : definitions) text += formatted("  {}\n", definition);
  auto next = texts.begin();
  for (const Reduction& reduction : group.reductions) {
    text += formatted("  {} = {} {} of {}\n", next[0], reduction.is_scan ? "scan" : "reduce",
                      detail::name_of(reduction.combine, reduction.combiner), next[1]);
    next += 2;
  }
  for (const Write& write : group.writes()) {
    text += formatted("  {}[{}] = {}\n", name_of(write.buffer), write.offset, *next++);
  }
  for (const CheckedIndex& position : positions) {
    text += formatted("  where {} = {}\n", position.index, *next++);
  }
  return text;
}

class BodyPrinter {
 public:
  BodyPrinter(BufferNames& name_of, IndexNames& indices) : name_of_(name_of), indices_(indices) {}

  const std::string& print(const Body& body) {
    indent_ += "  ";
    for (const Statement& statement : body) {
      visit_statement(statement, [&](const auto& kind) { print(kind); });
    }
    indent_.resize(indent_.size() - 2);
    return text_;
  }

 private:
  void line(const std::string& text) { text_ += indent_ + text + "\n"; }

  Dim defined(const Dim& index) {
    indices_.add({index});
    return indices_(index);
  }

  void block(const std::string& heading, const Body& body) {
    line(heading + ":");
    print(body);
  }

  /// Prints the definitions that the values need, `margin` further in.
  std::vector<std::string> texts_of(std::vector<Expr> values, const std::string& margin = "") {
    Rewriter rename = indices_.rewriter();
    for (Expr& value : values) value = rename(value);
    std::vector<std::string> definitions;
    std::vector<std::string> texts = to_strings(values, definitions, std::ref(name_of_));
    for (const std::string& definition : definitions) line(margin + definition);
    return texts;
  }

  void print(const Step& step) {
    const bool is_masked = step.active != extent_of(step.lane);
    line(formatted("vector {}{}:", range_text(defined(step.lane)),
                   is_masked ? formatted(", masked to {}", indices_(step.active)) : ""));
    const std::vector<std::string> values = texts_of(values_of(step.writes), "  ");
    for (size_t i = 0; i < values.size(); ++i) {
      const Write& write = step.writes[i];
      line(formatted(write.is_prefetch ? "  prefetch {}[{}]" : "  {}[{}] = {}", name_of_(write.buffer),
                     indices_(write.offset), values[i]));
    }
  }

  void print(const If& branch) {
    block(formatted("if {} >= 0", indices_(branch.margin)), branch.then);
    if (!branch.otherwise.empty()) block("else", branch.otherwise);
  }

  void print(const IfInRange& branch) {
    const Dim index = defined(branch.checked.index);
    block(formatted("if 0 <= ({} = {}) < {}", index, texts_of({branch.checked.value})[0], extent_of(index)),
          branch.body);
  }

  void print(const IfAnyLane& branch) {
    const Dim lane = defined(branch.lane);
    block(formatted("if {} for any {}", texts_of({branch.condition})[0], range_text(lane)), branch.if_any);
    if (!branch.if_none.empty()) block("else", branch.if_none);
  }

  void print(const Loop& loop) { block("for " + range_text(defined(loop.index)), loop.body); }
  void print(const NoInline& call) { block("noinline", call.body); }
  void print(const Barrier&) { line("barrier"); }

  BufferNames& name_of_;
  IndexNames& indices_;
  std::string indent_;
  std::string text_;
};

}  // namespace

std::string BufferNames::operator()(const Tensor& buffer) {
  const auto [found, is_new] = names_.try_emplace(stage_of(buffer), buffer.name());
  if (is_new && uses_[buffer.name()]++ > 0) found->second += formatted("#{}", uses_[buffer.name()]);
  return found->second;
}

std::string describe(const Group& group, BufferNames& name_of) {
  return describe_numbered(with_indices_numbered(group), group.matmul.get(), name_of);
}

std::string describe(const FusedKernel& kernel, BufferNames& name_of) {
  std::string text;
  for (const Group& group : kernel.groups) text += describe(group, name_of);
  if (const std::optional<TileFusion>& fusion = kernel.tile_fusion) {
    IndexNames indices;
    indices.add(fusion->grid);
    text += formatted("tile-fused, with a task for each of [{}]\n", ranges_text(indices(fusion->grid)));
  }
  return text;
}

std::string describe(const LoopNest& nest, BufferNames& name_of) {
  IndexNames indices;
  for (const auto& [symbol, size] : nest.named_sizes) indices.add_size(symbol);
  indices.add(nest.grid);
  if (nest.thread) indices.add({*nest.thread});

  std::string text;
  if (nest.routine) text = formatted("call {}({})\n", nest.routine->name, joined(nest.routine->sizes));
  for (const auto& [symbol, size] : nest.named_sizes) {
    text += formatted("{} = {}\n", indices(symbol), indices(size));
  }
  for (const Dim& index : nest.grid) text += formatted("parallel {}\n", range_text(indices(index)));
  if (nest.thread) text += formatted("in each block, {}\n", range_text(indices(*nest.thread)));
  if (nest.tiles_per_task != 1) text += formatted("{} tiles to a task\n", indices(nest.tiles_per_task));
  const auto declare = [&](const char* kind, const Tensor& buffer) {
    text +=
        formatted("{} {}: {}\n", kind, name_of(buffer), to_string(buffer.dtype(), indices(buffer.shape())));
  };
  for (const Tensor& buffer : nest.scratch) declare("scratch", buffer);
  for (const Tensor& buffer : nest.registers) declare("register", buffer);
  return text + BodyPrinter(name_of, indices).print(nest.body);
}

}  // namespace opsmith::detail
