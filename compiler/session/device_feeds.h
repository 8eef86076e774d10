#pragma once

#include "opsmith/compiler/inference_session.h"

namespace opsmith::detail {

/// One run, whose outputs end on `device`: in those that are `given`, or else in new arrays. `feeds` has each
/// input, but only the type of one that is `on_device`. If the session has fallen back, they are all copied.
DeviceFeeds run_with_device_arrays(Session& session, Device device, const Feeds& feeds,
                                   const DeviceFeeds& on_device, const DeviceFeeds& given);

}  // namespace opsmith::detail
