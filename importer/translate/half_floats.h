#pragma once

// Models in f16 and bf16 are written for runtimes that carry f32 from one node to the next, as onnxruntime's
// CPU provider does. In a norm that is written out, the square of 800 is no f16:
//
//   the file    x:f16 ──────────── Pow ─ f16 ─ ReduceMean ─ f16 ─ … ─ Div ──────────── y:f16
//   the graph   x:f16 ─ Cast:f32 ─ Pow ─ f32 ─ ReduceMean ─ f32 ─ … ─ Div ─ Cast:f16 ─ y:f16
//
// Outputs, conversions, control flow and users' operators still get 16 bits. The casts are nodes of the
// graph, so the answer is the same however it is fused, and one of a weight joins its reader's kernel.

#include "opsmith/graph/nodes.h"

namespace opsmith::detail {

inline bool is_half_float(DType dtype) { return dtype == f16 || dtype == bf16; }

/// Whether a node, which has that formula as it is written, should take its 16-bit inputs in f32 instead.
/// `reads_unrounded` says whether any of them is there in f32 already.
bool is_worked_in_f32(const Graph& graph, const Node& node, const NodeFormula& formula, bool reads_unrounded,
                      bool gives_an_output);

}  // namespace opsmith::detail
