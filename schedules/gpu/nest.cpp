#include "opsmith/schedules/gpu/nest.h"

namespace opsmith::detail {

GpuNest::GpuNest(std::string name) : LoopNest{.rule = std::move(name), .thread = own_thread()} {}

const Dim& GpuNest::own_thread() {
  static const Dim thread = new_index("thread", threads_per_block);
  return thread;
}

Body barrier() { return {Barrier()}; }

Body one_step(std::vector<Write> writes) {
  return writes.empty() ? Body() : step(1, [&](const Dim&) { return writes; });
}

Body if_below(const Dim& position, const Dim& count, const std::function<Body(const Dim&)>& body) {
  if (proves_at_most(position + 1, count)) return body(position);
  const Dim index = new_index("at", count);
  return {IfInRange{{index, position}, body(index)}};
}

Substitution at_position(const std::vector<Dim>& axes, const Dim& position) {
  return {axes, unflatten(position, extents_of(axes))};
}

}  // namespace opsmith::detail
