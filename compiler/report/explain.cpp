#include "opsmith/compiler/explain.h"

#include <charconv>

#include "opsmith/base/text.h"
#include "opsmith/runtime/plan/plan_json.h"
#include "opsmith/runtime/state/model_state.h"

namespace opsmith {

using namespace detail;

namespace {

using Counts = std::map<std::string, Explanation::Count>;

/// Nothing, for a formula.
std::optional<int64_t> byte_count(const std::string& text) {
  int64_t count = 0;
  const char* const end = text.data() + text.size();
  return std::from_chars(text.data(), end, count) == std::from_chars_result{end, {}} ? std::optional(count)
                                                                                     : std::nullopt;
}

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
  // These two are optional in an `.osm` file.
  for (const Json& item : json.value("splits", Json::array())) {
    explanation.splits.push_back({item.at("node"), item.at("temporary"), item.at("reason")});
  }
  for (const Json& item : json.value("temporaries", Json::array())) {
    const Json& bytes = item.at("bytes");
    explanation.temporaries.push_back(
        {item.at("name"), item.at("type"), bytes.is_number() ? dump(bytes) : bytes.get<std::string>(),
         item.at("kernels").get<std::vector<std::string>>(), item.at("node"), item.at("reason")});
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
               {"splits", Json::array()},
               {"temporaries", Json::array()},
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
  for (const auto& [node, temporary, reason] : explanation.splits) {
    json["splits"].push_back({{"node", node}, {"temporary", temporary}, {"reason", reason}});
  }
  for (const auto& [name, type, bytes, kernels, node, reason] : explanation.temporaries) {
    const std::optional<int64_t> count = byte_count(bytes);
    json["temporaries"].push_back({{"name", name},
                                   {"type", type},
                                   {"bytes", count ? Json(*count) : Json(bytes)},
                                   {"kernels", kernels},
                                   {"node", node},
                                   {"reason", reason}});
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
  if (!explanation.splits.empty()) text += "Split inside a node:\n";
  for (const auto& [node, temporary, reason] : explanation.splits) {
    text += formatted("  {}, at {}: {}\n", node, temporary, reason);
  }
  if (!explanation.temporaries.empty()) text += "Temporaries:\n";
  for (const Explanation::Temporary& temporary : explanation.temporaries) {
    const std::optional<int64_t> count = byte_count(temporary.bytes);
    text += formatted("  {}: {}, {}\n", temporary.name, temporary.type,
                      count ? size_text(*count) : temporary.bytes + " bytes");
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
