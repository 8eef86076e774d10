#include "opsmith/runtime/plan.h"

#include <nlohmann/json.hpp>

#include "opsmith/base/text.h"

using Json = nlohmann::ordered_json;

template <>
struct nlohmann::adl_serializer<opsmith::Dim> {
  static void to_json(Json& json, const opsmith::Dim& dim) {
    json = dim.is_constant() ? Json(dim.evaluate()) : Json(opsmith::to_string(dim));
  }
  static void from_json(const Json& json, opsmith::Dim& dim) {
    dim = json.is_string() ? opsmith::parse_dim(json.get<std::string>()) : json.get<int64_t>();
  }
};

namespace opsmith::detail {
namespace {

constexpr std::string_view relation_names[] = {"equal", "atMost", "atLeast", "equalOrOne"};

Json launch_to_json(const Launch& launch) {
  Json json = {{"variants", Json::array()}};
  for (const Variant& variant : launch.variants) {
    json["variants"].push_back({{"when", variant.when},
                                {"function", variant.function},
                                {"buffers", variant.buffers},
                                {"sizes", variant.sizes},
                                {"tasks", variant.tasks},
                                {"scratchBytes", variant.scratch_bytes}});
  }
  if (launch.verdict) {
    json["verdict"] = {{"buffer", launch.verdict->buffer}, {"failure", launch.verdict->failure}};
  }
  return json;
}

Launch launch_from_json(const Json& json) {
  Launch launch;
  for (const Json& item : json.at("variants")) {
    launch.variants.push_back({item.at("when").get<Dim>(), item.at("function"),
                               item.at("buffers").get<std::vector<int>>(),
                               item.at("sizes").get<std::vector<Dim>>(), item.at("tasks").get<Dim>(),
                               item.at("scratchBytes").get<Dim>()});
  }
  if (json.contains("verdict")) {
    launch.verdict = {json["verdict"].at("buffer"), json["verdict"].at("failure")};
  }
  return launch;
}

Json plan_to_json(const Plan& plan) {
  Json json = {{"formatVersion", kernel_format_version},
               {"kernelName", plan.name},
               {"target", to_string(plan.target)},
               {"implMode", to_string(plan.impl_mode)},
               {"boolStorageAs1Bit", plan.bool_storage_as_1bit},
               {"symbolicSizes", plan.symbols},
               {"parameters", Json::array()},
               {"checks", Json::array()},
               {"temporaryBytes", plan.temporary_bytes},
               {"launches", Json::array()}};
  for (const Parameter& parameter : plan.parameters) {
    json["parameters"].push_back({{"name", parameter.name},
                                  {"direction", parameter.is_output ? "output" : "input"},
                                  {"dtype", to_string(parameter.dtype)},
                                  {"shape", static_cast<const std::vector<Dim>&>(parameter.shape)},
                                  {"format", to_string(parameter.format)},
                                  {"oriShape", static_cast<const std::vector<Dim>&>(parameter.ori_shape)},
                                  {"oriFormat", to_string(parameter.ori_format)}});
    if (parameter.updates) json["parameters"].back()["updates"] = *parameter.updates;
  }
  for (const SizeCheck& check : plan.checks) {
    json["checks"].push_back({{"got", check.got},
                              {"relation", relation_names[static_cast<int>(check.relation)]},
                              {"expected", check.expected},
                              {"subject", check.subject}});
  }
  for (const Launch& launch : plan.launches) json["launches"].push_back(launch_to_json(launch));
  return json;
}

void check_version(const Json& json) {
  const int version = json.at("formatVersion");
  if (version != kernel_format_version) {
    fail("got kernel format version {}, expected {}; a newer opsmith runtime may read it", version,
         kernel_format_version);
  }
}

Plan plan_from_json(const Json& json) {
  const auto text = [](const Json& object, const char* key) { return object.at(key).get<std::string>(); };
  Plan plan;
  plan.name = text(json, "kernelName");
  plan.target = parse_target(text(json, "target"));
  plan.impl_mode = parse_impl_mode(text(json, "implMode"));
  json.at("boolStorageAs1Bit").get_to(plan.bool_storage_as_1bit);
  json.at("symbolicSizes").get_to(plan.symbols);
  json.at("temporaryBytes").get_to(plan.temporary_bytes);
  for (const Json& item : json.at("parameters")) {
    const DType dtype = parse_dtype(text(item, "dtype"));
    plan.parameters.push_back({.name = text(item, "name"),
                               .is_output = text(item, "direction") == "output",
                               .dtype = dtype,
                               .shape = item.at("shape").get<std::vector<Dim>>(),
                               .format = parse_format(text(item, "format")),
                               .is_packed = dtype == boolean && plan.bool_storage_as_1bit,
                               .ori_shape = item.at("oriShape").get<std::vector<Dim>>(),
                               .ori_format = parse_format(text(item, "oriFormat"))});
    if (item.contains("updates")) plan.parameters.back().updates = item["updates"].get<int>();
  }
  for (const Json& item : json.at("checks")) {
    plan.checks.push_back(
        {item.at("got").get<Dim>(),
         parse_enum<SizeCheck::Relation>("relation", text(item, "relation"), relation_names),
         item.at("expected").get<Dim>(), text(item, "subject")});
  }
  for (const Json& item : json.at("launches")) plan.launches.push_back(launch_from_json(item));
  return plan;
}

/// Names and paths come from the user, and need not be UTF-8.
std::string dump(const Json& json, int indent) {
  return json.dump(indent, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

/// Covers the description too, since a wrong shape there would send the code outside its buffers.
/// Sorting the keys lets a tool reformat the file.
std::string hash_of(const Json& description, std::string_view object) {
  nlohmann::json sorted = nlohmann::json::parse(dump(description, -1));
  sorted.erase("hash");
  return content_hash(sorted.dump().append(object));
}

template <class Verify>
Plan parse_verified(std::string_view text, const Verify& verify) {
  try {
    const Json json = Json::parse(text);
    check_version(json);
    verify(json);
    return plan_from_json(json);
  } catch (const Json::exception& error) {
    fail("expected a kernel description, but: {}", error.what());
  }
}

}  // namespace

std::vector<std::string> Plan::functions() const {
  std::vector<std::string> names;
  for (const Launch& launch : launches) {
    for (const Variant& variant : launch.variants) names.push_back(variant.function);
  }
  return names;
}

std::string serialize(const Plan& plan) { return dump(plan_to_json(plan), -1); }

Plan parse_plan(std::string_view text) {
  return parse_verified(text, [](const Json&) {});
}

std::string describe_kernel(const Plan& plan, std::string_view object) {
  Json json = {{"kernelName", plan.name}, {"binFileName", plan.name}, {"binFileSuffix", ".o"}, {"hash", ""}};
  json.update(plan_to_json(plan));
  json["hash"] = hash_of(json, object);
  return dump(json, 2) + "\n";
}

Plan parse_description(std::string_view text, std::string_view object) {
  return parse_verified(text, [&](const Json& json) {
    const std::string expected = json.at("hash");
    const std::string got = hash_of(json, object);
    if (got != expected) {
      fail("the files' hash is {}, expected {}: the .o or the .json has changed since they were built", got,
           expected);
    }
  });
}

}  // namespace opsmith::detail
