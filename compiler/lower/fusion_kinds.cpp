#include "opsmith/compiler/lower/fusion_kinds.h"

#include <algorithm>

#include "opsmith/base/files.h"
#include "opsmith/runtime/plan/plan_json.h"
#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/contractions.h"
#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {
namespace {

using enum FusionKind;

FusionKind kind_of_reduction(const Tensor& stage, const Reduce& reduction) {
  const std::vector<Expr>& factors = reduction.value->operands;
  if (reduction.combine != Op::add || reduction.value->op != Op::multiply) return reduce;
  const auto is_window = [&](const Expr& node) {
    return node->op == Op::size && uses_any(node, stage->indices) && uses_any(node, reduction.axes);
  };
  if (std::ranges::any_of(post_order(factors), is_window)) return convolution;
  const auto is_in_one_factor = [&](const Dim& row) {
    return uses_any(factors[0], {row}) != uses_any(factors[1], {row});
  };
  return std::ranges::any_of(stage->indices, is_in_one_factor) ? matmul : reduce;
}

/// TBE's passes, by the kind that does their work here.
constexpr std::pair<std::string_view, FusionKind> tbe_passes[] = {
    {"TbeEltwiseFusionPass", chain},
    {"TbeDynamicElemwiseBroadcastFusionPass", chain},
    {"TbeMultiOutputFusionPass", multi_output},
    {"TbeReduceElemwiseFusionPass", reduce},
    {"TbeDynamicElemwiseReduceFusionPass", reduce},
    {"TbePool2dQuantFusionPass", reduce},
    {"AutoSingleReduceFusionPass", reduce},
    {"TbeSegmentElemwiseFusionPass", segment},
    {"TbeEltwiseCastFusionPass", FusionKind::cast},
    {"TbeEltwiseQuantFusionPass", FusionKind::cast},
    {"TbeConv2DEltwisePass", convolution},
    {"TbeConvDoubleInFusionPass", convolution},
    {"TbeConvCommonRules0FusionPass", convolution},
    {"TbeDepthwiseConvElemwiseFusionPass", convolution},
    {"TbeConv3dElemwisePass", convolution},
    {"TbeConvDequantVaddReluQuantFusionPass", convolution},
    {"TbeConvReluMaxpoolingFusionPass", convolution},
    {"TbeConvBnreduceFusionPass", convolution},
    {"TbeConv2DReluv2Pass", convolution},
    {"TbeConv2DBackpropElemwiseFusionPass", convolution},
    {"TbeConvDequantSigmoidMulAddFusionPass", convolution},
    {"TbeFullyconnectionElemwiseDequantFusionPass", matmul},
    {"ATbeMatmulElemwiseFusionPass", matmul},
    {"TbeBatchMatmulFusedMulAddFusionPass", matmul},
    {"MatmulGelugradUbFusion", matmul},
    {"MatmulConfusiontransposeUbFusion", matmul},
    {"TbeBnupdateEltwiseFusionPass", norm},
    {"TbeBnupdateEltwiseEltwiseFusionPass", norm},
    {"AddRmsNormFusionPass", norm},
    {"AddLayernormV3FusionPass", norm},
    {"AutoSingleNormFusionPass", norm}};

void expect_object(const Json& json, const std::string& name, const std::vector<std::string>& keys) {
  if (!json.is_object()) fail("{}: got {}, expected an object", name, json.type_name());
  for (const auto& [key, value] : json.items()) {
    if (!keys.empty() && std::ranges::count(keys, key) == 0) {
      fail("{}: got the key `{}`, expected {}", name, key, joined(keys, " or "));
    }
  }
}

/// A name overrides `ALL`. Among names for one kind, "off" wins.
void read_group(const Json& group, const std::string& title, const std::vector<std::string>& names,
                std::set<std::string>& off) {
  expect_object(group, title, {});
  std::map<std::string, bool> is_on;
  for (const auto& [key, value] : group.items()) {
    if (value != "on" && value != "off") {
      fail(R"({}: `{}`: got {}, expected "on" or "off")", title, key, dump(value));
    }
    const auto* alias = std::ranges::find(tbe_passes, key, &std::pair<std::string_view, FusionKind>::first);
    const std::string name = alias != std::end(tbe_passes) ? to_string(alias->second) : key;
    if (name == "ALL" || std::ranges::count(names, name) > 0) {
      is_on.try_emplace(name, true).first->second &= value == "on";
    } else if (key.ends_with("Pass")) {
      warn_once(formatted("{}: there is nothing like `{}` here, so its switch does nothing", title, key));
    } else {
      fail("{}: got `{}`, expected ALL or one of {}", title, key, joined(names));
    }
  }
  const bool by_default = is_on.try_emplace("ALL", true).first->second;
  for (const std::string& name : names) {
    if (!is_on.try_emplace(name, by_default).first->second) off.insert(name);
  }
}

/// The parser would keep only the last of two equal keys.
Json parse_without_repeats(const std::string& text) {
  check_nesting(text);
  std::vector<std::set<std::string>> keys;
  return Json::parse(text, [&](int, Json::parse_event_t event, const Json& parsed) {
    if (event == Json::parse_event_t::object_start) keys.emplace_back();
    if (event == Json::parse_event_t::object_end) keys.pop_back();
    if (event == Json::parse_event_t::key && !keys.back().insert(parsed.get<std::string>()).second) {
      fail("got the key {} twice, expected it once", dump(parsed));
    }
    return true;
  });
}

}  // namespace

FusionKind kind_of(const NodeFormula& formula) {
  FusionKind heaviest = chain;
  int cost = 0;
  for (const Tensor& stage : stages_of(formula.results)) {
    cost += cost_of(stage->formulas());
    if (const Reduce* reduction = stage->reduction()) {
      heaviest = std::max(heaviest, kind_of_reduction(stage, *reduction));
    }
    if (stage->as<Scan>() != nullptr || stage->as<Component>() != nullptr || stage->is_routine()) {
      heaviest = std::max(heaviest, reduce);
    }
    if (stage->as<Scatter>() != nullptr) heaviest = std::max(heaviest, segment);
  }
  const std::optional<Tensor> first = formula.inputs.empty() ? std::nullopt : formula.inputs[0];
  if (!first) return heaviest;
  const Tensor& result = formula.results[0];
  if (heaviest == reduce && result.shape() == first->shape()) return norm;
  if (heaviest != chain) return heaviest;
  if (formula.inputs.size() == 1 && result.dtype() != first->dtype()) return FusionKind::cast;
  return cost == 0 ? view : chain;
}

std::set<std::string> switched_off(const std::filesystem::path& file) {
  std::set<std::string> off;
  if (file.empty()) return off;
  const std::string text = read_file(file);
  blaming(Location::unknown(), file.string(), [&] {
    Json json;
    try {
      json = parse_without_repeats(text);
    } catch (const Json::exception& error) {
      fail("expected JSON, but: {}", error.what());
    }
    expect_object(json, "the file", {"Switch"});
    if (!json.contains("Switch")) {
      fail("got no `Switch`, expected one that holds GraphFusion, UBFusion or both");
    }
    const Json& groups = json["Switch"];
    expect_object(groups, "Switch", {"GraphFusion", "UBFusion"});
    read_group(groups.value("GraphFusion", Json::object()), "GraphFusion",
               {std::begin(optional_passes), std::end(optional_passes)}, off);
    read_group(groups.value("UBFusion", Json::object()), "UBFusion",
               {std::begin(fusion_kind_names), std::end(fusion_kind_names)}, off);
  });
  return off;
}

}  // namespace opsmith::detail
