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

/// Writes a group out exactly, with everything numbered in order of first use. The text is part of the format
/// of tuning records, to the letter, and a test holds it to that.
class KeyWriter {
 public:
  /// With `kept`, it numbers the symbols too, but for those and the runtime's own.
  explicit KeyWriter(std::optional<std::set<std::string>> kept = std::nullopt) : kept_(std::move(kept)) {}

  void write(const Group& group) {
    write_axes("rows", group.parallel_axes);
    for (const CheckedIndex& loaded : group.loaded_indices) {
      write_axes("loaded", {loaded.index});
      line("from {}", number_of(loaded.value));
    }
    write_axes("sweep", group.reduction_axes);
    if (const std::shared_ptr<const StepLoop>& loop = group.step_loop) {
      line("steps {} {} {}", loop->before.size(), loop->step.size(), loop->after.size());
      for (const Group& part : loop->all_parts()) write(part);
      for (const Tensor& buffer : loop->scratch) line("scratch {}", number_of(buffer));
    }
    for (const CheckedIndex& checked : group.scatter_indices.value_or(std::vector<CheckedIndex>())) {
      write_axes("choice", {checked.index});
      line("by {}", number_of(checked.value));
    }
    for (const Reduction& reduction : group.reductions) {
      const int value = number_of(reduction.value);
      line("fold {} {} {} {}", static_cast<int>(reduction.combine), value, number_of(reduction.total),
           reduction.is_scan);
      if (reduction.combiner) {
        line("{} of {}", reduction.component, name_of(reduction.combine, reduction.combiner));
      }
    }
    for (const Write& write : group.writes()) {
      const int value = number_of(write.value);
      line("write {} [{}] {}", number_of(write.buffer), renamed(write.offset), value);
    }
    line("{} {}", group.outer_writes.size(), group.scatter_indices.has_value());
    if (group.is_stencil) line("stencil");
    if (const std::optional<RoutineCall>& call = group.routine) {
      line("{} {} {} {}", call->name, renamed(Shape(call->sizes)), renamed(call->tasks),
           renamed(call->scratch_bytes));
      for (const Tensor& buffer : call->buffers) line("on {}", number_of(buffer));
    }
  }

  void write(const TileFusion& tile_fusion) {
    write_axes("grid", tile_fusion.grid);
    write_axes("turns", tile_fusion.block_axes);
    for (const CheckedIndex& loaded : tile_fusion.loaded_indices) {
      write_axes("loaded", {loaded.index});
      line("from {}", number_of(loaded.value));
    }
    line("when {}, after {}", renamed(tile_fusion.when),
         std::ranges::count(tile_fusion.setup, false, &Group::is_guard));
    const std::vector<Group> parts = tile_fusion.all_parts();
    for (const Group& part : parts) {
      if (!part.is_guard) write(part);
    }
    for (const Tensor& buffer : tile_fusion.scratch) {
      if (numbers_.contains(stage_of(buffer))) line("scratch {}", number_of(buffer));
    }
    const size_t length = text_.size();
    for (const Group& part : parts) {
      if (part.condition) {
        write_axes("each", part.condition->for_each);
        write_axes("any", {part.condition->lane});
        line("where {}", number_of(part.condition->holds));
      }
      if (part.is_guard) write(part);
    }
    for (const Group& group : tile_fusion.sequel) write(group);
    if (tile_fusion.otherwise) write(*tile_fusion.otherwise);
    beyond_structure_ += text_.substr(length);
    text_.resize(length);
  }

  template <class... Arguments>
  void line(std::string_view pattern, const Arguments&... arguments) {
    text_ += formatted(pattern, arguments...) + "\n";
  }

  KernelKey key() const {
    return {content_hash(text_), content_hash(text_ + beyond_structure_), buffers_, symbols_};
  }

 private:
  Dim renamed(const Dim& dim) {
    if (!kept_) return renamed_(dim);
    for (const std::string& symbol : dim.symbols()) {
      if (symbol.starts_with("__") || !kept_->insert(symbol).second) continue;
      renamed_.set(Dim(symbol), numbered_symbol(symbols_.size()));
      symbols_.emplace_back(symbol);
    }
    return renamed_(dim);
  }

  Shape renamed(Shape sizes) {
    for (Dim& size : sizes) size = renamed(size);
    return sizes;
  }

  void write_axes(const char* kind, const std::vector<Dim>& axes) {
    for (const Dim& axis : axes) {
      line("{} {}", kind, renamed(extent_of(axis)));
      renamed_.set(axis, Dim(formatted("__axis{}", axis_count_++)));
    }
  }

  int number_of(const Tensor& buffer) {
    const auto [found, is_new] = numbers_.try_emplace(stage_of(buffer), buffers_.size());
    if (is_new) {
      buffers_.push_back(buffer);
      const bool has_shape_of_panels =
          buffer->is_fence && buffer.rank() >= 3 && buffer.shape().back() == panel_width;
      line("buffer {} {} {}", buffer.dtype(), renamed(buffer.shape().element_count()), has_shape_of_panels);
      if (const auto* table = buffer->as<Table>()) line("of {}", table->hash);
      beyond_structure_ += buffer->weight_layout.is_in_panels ? "p" : "-";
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
      line("{} {} {:a} {}{}", static_cast<int>(node->op), node.dtype(), node->value, renamed(node->size),
           operands);
      numbers_.emplace(node_of(node), node_count_++);
    }
    return numbers_.at(node_of(root));
  }

  std::optional<std::set<std::string>> kept_;
  std::vector<Dim> symbols_;
  std::string text_;
  std::string beyond_structure_;
  Substitution renamed_;
  int axis_count_ = 0;
  int node_count_ = 0;
  std::unordered_map<const void*, int> numbers_;  // Of nodes, and of buffers.
  std::vector<Tensor> buffers_;
};

KernelKey key_by(KeyWriter writer, const FusedKernel& kernel, const std::vector<SizeCheck>& ranges,
                 Target target) {
  writer.line("{}", target);
  for (const SizeCheck& range : ranges) writer.line("{}", describe_failure(range));
  for (const Group& group : kernel.groups) writer.write(group);
  if (kernel.tile_fusion) writer.write(*kernel.tile_fusion);
  return writer.key();
}

}  // namespace

const std::string& compiler_identity() {
  static const std::string identity = hash_of_build_ids();
  return identity;
}

KernelKey key_of(const FusedKernel& kernel, const std::vector<SizeCheck>& ranges, Target target) {
  return key_by(KeyWriter(), kernel, ranges, target);
}

KernelKey key_for_any_symbols(const FusedKernel& kernel, const std::vector<SizeCheck>& ranges,
                              Target target) {
  std::set<std::string> with_ranges;
  for (const SizeCheck& range : ranges) with_ranges.insert(to_string(range.got));
  return key_by(KeyWriter(with_ranges), kernel, ranges, target);
}

Dim numbered_symbol(size_t number) { return Dim(formatted("__symbol{}", number)); }

}  // namespace opsmith::detail
