#pragma once

#include "opsmith/codegen/halide/block.h"
#include "opsmith/runtime/plan/plan.h"
#include "opsmith/schedules/ir/loop_nest.h"

namespace opsmith::detail {

/// Lowers a loop nest to a `TaskFunction` named `variant.function` that takes `buffers`, and fills in what
/// else the executor has to know: its sizes, its number of tasks and its scratch memory. It comes after
/// any functions that it calls.
std::vector<ir::LoweredFunc> lower_nest(const LoopNest& nest, const std::vector<Tensor>& buffers,
                                        Target target, Variant& variant);

/// The same for a GPU: the statement of one thread, given the names of its two i32 coordinates. It names
/// `buffers` and then the nest's scratch memory as `Scope` does, and the sizes too.
ir::Stmt lower_gpu_nest(const LoopNest& nest, const std::vector<Tensor>& buffers, const std::string& block,
                        const std::string& thread, Variant& variant);

hl::Argument scalar_argument(const std::string& name, hl::Type type);

}  // namespace opsmith::detail
