#include "opsmith/compiler/explain.h"

#include "opsmith/base/text.h"
#include "opsmith/runtime/state/model_state.h"
#include "opsmith/runtime/plan/plan_json.h"

namespace opsmith {

using namespace detail;

namespace {

using Counts = std::map<std::string, Explanation::Count>;

Json counts_to_json(const Counts& counts) {
  Json json = Json::object();
  for (const auto& [name, count] : counts) {
    json[name] = {{"match_times", count.match_times}, {"effect_times", count.effect_times}};
  }
  return json;
}

Counts counts_from_json(const Json& json) {
  Counts counts;
  for (const auto& [name, count] : json.items()) {
    counts[name] = {count.at("match_times"), count.at("effect_times")};
  }
  return counts;
}

Explanation explanation_from_json(const Json& json) {
  Explanation explanation{.graph_fusion = counts_from_json(json.at("graph_fusion")),
                          .ub_fusion = counts_from_json(json.at("ub_fusion")),
                          .compiled = json.at("compiled"),
                          .cached = json.at("cached")};
  for (const Json& item : json.at("kernels")) {
    explanation.kernels.push_back({item.at("name"), item.at("nodes").get<std::vector<std::string>>(),
                                   item.at("device"), item.at("schedule"), item.at("source"), item.at("code"),
                                   item.value("module", ""), item.value("structure", ""),
                                   item.value("lines", std::vector<std::string>()),
                                   item.value("fallback", "")});
  }
  for (const Json& item : json.at("not_fused")) {
    explanation.not_fused.push_back(
        {item.at("producer"), item.at("reader"), item.at("kind"), item.at("reason")});
  }
  return explanation;
}

}  // namespace

Explanation explain(const Model& model) {
  try {
    return explanation_from_json(parse_json(model->explanation));
  } catch (const Json::exception& error) {
    fail("expected the model's explanation as it was saved, but: {}", error.what());
  }
}

std::string to_json(const Explanation& explanation) {
  Json json = {{"kernels", Json::array()},
               {"not_fused", Json::array()},
               {"graph_fusion", counts_to_json(explanation.graph_fusion)},
               {"ub_fusion", counts_to_json(explanation.ub_fusion)},
               {"compiled", explanation.compiled},
               {"cached", explanation.cached}};
  for (const auto& [name, nodes, device, schedule, source, code, module, structure, lines, fallback] :
       explanation.kernels) {
    json["kernels"].push_back({{"name", name},
                               {"nodes", nodes},
                               {"device", device},
                               {"schedule", schedule},
                               {"source", source},
                               {"code", code},
                               {"module", module},
                               {"structure", structure},
                               {"lines", lines}});
    if (!fallback.empty()) json["kernels"].back()["fallback"] = fallback;
  }
  for (const auto& [producer, reader, kind, reason] : explanation.not_fused) {
    json["not_fused"].push_back(
        {{"producer", producer}, {"reader", reader}, {"kind", kind}, {"reason", reason}});
  }
  return dump(json, 2) + "\n";
}

std::string to_string(const Explanation& explanation) {
  std::string text = formatted("Kernels: {}\n", explanation.kernels.size());
  for (const Explanation::Launch& kernel : explanation.kernels) {
    text +=
        formatted("  {} ({}, {}): {}\n", kernel.name, kernel.device, kernel.schedule, joined(kernel.nodes));
    if (!kernel.fallback.empty()) text += formatted("      on the CPU, since {}\n", kernel.fallback);
    if (!kernel.module.empty()) text += formatted("      from {}\n", kernel.module);
  }
  if (!explanation.not_fused.empty()) text += "Not fused:\n";
  for (const auto& [producer, reader, kind, reason] : explanation.not_fused) {
    text += formatted("  {} -> {} ({}): {}\n", producer, reader, kind, reason);
  }
  text += "Effects of matches:\n";
  for (const Counts* counts : {&explanation.graph_fusion, &explanation.ub_fusion}) {
    for (const auto& [name, count] : *counts) {
      if (count.match_times > 0) {
        text += formatted("  {}: {} of {}\n", name, count.effect_times, count.match_times);
      }
    }
  }
  return text + formatted("Distinct kernels: {} compiled, {} from the cache\n", explanation.compiled,
                          explanation.cached);
}

}  // namespace opsmith
