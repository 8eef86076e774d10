#include "opsmith/compiler/session/device_feeds.h"

#include "opsmith/base/text.h"
#include "opsmith/runtime/gpu/driver.h"

namespace opsmith::detail {

DeviceFeeds run_with_device_arrays(Session& session, const Context& context, const DevicePool& pool,
                                   const Feeds& feeds, const DeviceFeeds& on_device,
                                   const DeviceFeeds& given) {
  const Location here = Location::unknown();
  const bool binds = session.device() != Device::cpu;
  // DLPack's tensors were asked to be ready on the default stream.
  if (binds && context.cuda_stream != nullptr) driver_of({context.device, context.device_id}).wait(nullptr);
  // The session must not keep the caller's memory, even if the run fails.
  const auto unbind = [](Session* own) { own->unbind_all(); };
  const std::unique_ptr<Session, decltype(unbind)> at_the_end(&session);
  std::map<std::string, std::vector<int64_t>> shapes;
  for (const SessionTensor& input : session.inputs()) shapes[input.name()] = feeds.at(input.name()).shape();
  session.resize(shapes, {}, here);
  for (const SessionTensor& input : session.inputs()) {
    const auto own = on_device.find(input.name());
    if (own != on_device.end() && binds) {
      input.bind_on_device(own->second, here);
    } else {
      input.bind(own != on_device.end() ? own->second.to_host(here) : feeds.at(input.name()), here);
    }
  }

  for (const auto& [name, array] : given) session.output(name, here);
  const auto fits = [](const DeviceArray& array, const SessionTensor& output) {
    return array.dtype() == output.dtype() && array.shape() == output.shape();
  };
  DeviceFeeds results;
  for (const SessionTensor& output : binds ? session.outputs() : std::vector<SessionTensor>()) {
    const auto own = given.find(output.name());
    if (results.contains(output.name()) || (own != given.end() && !fits(own->second, output))) continue;
    const DeviceArray array =
        own != given.end() ? own->second : pool.allocate(output.dtype(), output.shape());
    output.bind_on_device(results.emplace(output.name(), array).first->second, here);
  }
  session.run({}, {}, here);
  session.wait(here);

  // An output whose shape depends on data may have ended on the host.
  for (const auto& [name, output] : session.outputs_by_name()) {
    const auto own = given.find(name);
    if (output.is_on_device()) continue;
    if (own == given.end()) {
      const DeviceArray array = pool.allocate(output.dtype(), output.shape());
      results.insert_or_assign(name, array).first->second.set(output.array(here), here);
    } else if (fits(own->second, output)) {
      results.insert_or_assign(name, own->second).first->second.set(output.array(here), here);
    } else {
      fail("output `{}`: got {}, expected {}", name, to_string(own->second.dtype(), own->second.shape()),
           output.array(here));
    }
  }
  return results;
}

}  // namespace opsmith::detail
