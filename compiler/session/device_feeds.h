#pragma once

#include "opsmith/compiler/inference_session.h"
#include "opsmith/runtime/exec/device_pool.h"

namespace opsmith::detail {

/// One run, whose outputs end on the context's GPU: in those that are `given`, or else in arrays from `pool`.
/// `feeds` has each input, but only the type of one that is `on_device`. If the session has fallen back, they
/// are all copied.
DeviceFeeds run_with_device_arrays(Session& session, const Context& context, const DevicePool& pool,
                                   const Feeds& feeds, const DeviceFeeds& on_device,
                                   const DeviceFeeds& given);

}  // namespace opsmith::detail
