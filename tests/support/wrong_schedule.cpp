#include "opsmith/schedules/ir/loop_nest.h"

namespace opsmith::detail {

/// Unlike the library's, it forgets the iterations that are left over. A product then misses its last terms.
Body unrolled_loop(std::string_view name, const Dim& count, int64_t factor,
                   const std::function<Body(const Dim& turn)>& /*first*/,
                   const std::function<Body(const Dim& index)>& body) {
  return loop(name, count / factor * factor, body);
}

}  // namespace opsmith::detail
