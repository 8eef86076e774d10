#include "opsmith/codegen/cache/kernel_key.h"

#include <link.h>

#include <algorithm>
#include <cstring>

#include "opsmith/base/text.h"
#include "opsmith/schedules/analysis/panels.h"

namespace opsmith::detail {
namespace {

/// The notes of our own two libraries, which hold the linker's hash of each.
std::string hash_of_build_ids() {
  std::string notes;
  const auto visit = [](dl_phdr_info* library, size_t, void* found) {
    if (std::strstr(library->dlpi_name, "libopsmith") == nullptr) return 0;
    for (const auto& segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
      if (segment.p_type != PT_NOTE) continue;
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as integers.
      const auto* start = reinterpret_cast<const char*>(library->dlpi_addr + segment.p_vaddr);
      static_cast<std::string*>(found)->append(start, segment.p_memsz);
    }
    return 0;
  };
  dl_iterate_phdr(visit, &notes);
  if (notes.empty()) throw InternalError("the libraries have no build id");
  return content_hash(notes);
}

/// Writes a group out exactly, with everything numbered in order of first use.
class KeyWriter {
 public:
  void write(const Group& group) {
    write_axes("rows", group.rows);
    write_axes("sweep", group.sweep);
    for (const Choice& choice : group.choices.value_or(std::vector<Choice>())) {
      write_axes("choice", {choice.index});
      line("by {}", number_of(choice.value));
    }
    for (const Fold& fold : group.folds) {
      const int value = number_of(fold.value);
      line("fold {} {} {} {}", static_cast<int>(fold.combine), value, number_of(fold.total), fold.is_running);
    }
    for (const Write& write : group.writes()) {
      const int value = number_of(write.value);
      line("write {} [{}] {}", number_of(write.buffer), renamed_(write.offset), value);
    }
    line("{} {}", group.row_writes.size(), group.choices.has_value());
    if (const std::optional<RoutineCall>& call = group.routine) {
      line("{} {} {} {}", call->name, Shape(call->sizes), call->tasks, call->scratch_bytes);
      for (const Tensor& buffer : call->buffers) line("on {}", number_of(buffer));
    }
  }

  void write(const Sequence& sequence) {
    write_axes("grid", sequence.grid);
    write_axes("turns", sequence.turns);
    line("when {}, after {}", sequence.when, std::ranges::count(sequence.setup, false, &Group::is_guard));
    const std::vector<Group> parts = sequence.all_parts();
    for (const Group& part : parts) {
      if (!part.is_guard) write(part);
    }
    for (const Tensor& buffer : sequence.scratch) {
      if (numbers_.contains(stage_of(buffer))) line("scratch {}", number_of(buffer));
    }
    // The guards follow from what is written already, so they add only their buffers.
    const size_t length = text_.size();
    for (const Group& part : parts) {
      if (part.is_guard) write(part);
    }
    text_.resize(length);
  }

  template <class... Arguments>
  void line(std::string_view pattern, const Arguments&... arguments) {
    text_ += formatted(pattern, arguments...) + "\n";
  }

  KernelKey key() const { return {content_hash(text_), buffers_}; }

 private:
  void write_axes(const char* kind, const std::vector<Dim>& axes) {
    for (const Dim& axis : axes) {
      line("{} {}", kind, renamed_(extent_of(axis)));
      renamed_.set(axis, Dim(formatted("__axis{}", axis_count_++)));
    }
  }

  int number_of(const Tensor& buffer) {
    const auto [found, is_new] = numbers_.try_emplace(stage_of(buffer), buffers_.size());
    if (is_new) {
      buffers_.push_back(buffer);
      line("buffer {} {} {}", buffer.dtype(), buffer.shape().element_count(), holds_packed_weights(buffer));
    }
    return found->second;
  }

  int number_of(const Expr& root) {
    const auto is_known = [&](const Expr& node) { return numbers_.contains(node_of(node)); };
    for (const Expr& node : post_order({root}, is_known)) {
      if (is_known(node)) continue;
      std::string operands;
      for (const Expr& operand : node->operands) operands += formatted(" {}", numbers_.at(node_of(operand)));
      if (node->op == Op::read) {
        operands += formatted(" of {} {}", number_of(tensor_of(node)), node->may_be_empty);
      }
      if (node->table) operands += " in " + content_hash(joined(*node->table));
      line("{} {} {:a} {}{}", static_cast<int>(node->op), node.dtype(), node->value, renamed_(node->size),
           operands);
      numbers_.emplace(node_of(node), node_count_++);
    }
    return numbers_.at(node_of(root));
  }

  std::string text_;
  Substitution renamed_;
  int axis_count_ = 0;
  int node_count_ = 0;
  std::unordered_map<const void*, int> numbers_;  // Of nodes, and of buffers.
  std::vector<Tensor> buffers_;
};

}  // namespace

const std::string& compiler_identity() {
  static const std::string identity = hash_of_build_ids();
  return identity;
}

KernelKey key_of(const std::vector<Group>& groups, const std::vector<SizeCheck>& ranges, Target target) {
  KeyWriter writer;
  writer.line("{}", target);
  for (const SizeCheck& range : ranges) writer.line("{}", describe_failure(range));
  for (const Group& group : groups) writer.write(group);
  if (groups[0].sequence) writer.write(*groups[0].sequence);
  return writer.key();
}

}  // namespace opsmith::detail
