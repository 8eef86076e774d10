#pragma once

#include "opsmith/schedules/gpu/chained_products.h"
#include "opsmith/schedules/ir/loop_nest.h"

namespace opsmith::detail {

LoopNest gpu_attention_rule(const ChainedProducts& chain);

}  // namespace opsmith::detail
