#include "opsmith/runtime/plan/plan_json.h"

#include "opsmith/base/text.h"
#include "opsmith/runtime/gpu/driver.h"

namespace opsmith::detail {
namespace {

constexpr std::string_view relation_names[] = {"equal", "atMost", "atLeast", "equalOrOne"};

/// Reading one as an integer would drop its fraction, or be undefined if it is too large.
void refuse_fractions(const Json& json) {
  if (json.is_number_float()) {
    fail("got the number {}, expected a whole one of at most 64 bits", json.get<double>());
  }
  if (json.is_structured()) std::ranges::for_each(json, refuse_fractions);
}

std::string text_of(const Json& object, const char* key) { return object.at(key).get<std::string>(); }

template <class T>
void read_if_present(const Json& object, const char* key, T& value) {
  if (object.contains(key)) object[key].get_to(value);
}

std::optional<int> position_in(const Json& object, const char* key) {
  return object.contains(key) ? std::optional(object[key].get<int>()) : std::nullopt;
}

Json step_to_json(const SizeCheck& check) {
  return {{"got", check.got},
          {"relation", relation_names[static_cast<int>(check.relation)]},
          {"expected", check.expected},
          {"subject", check.subject}};
}

SizeCheck check_from_json(const Json& json) {
  return {json.at("got").get<Dim>(),
          parse_enum<SizeCheck::Relation>("relation", text_of(json, "relation"), relation_names),
          json.at("expected").get<Dim>(), text_of(json, "subject")};
}

Json step_to_json(const Jump& jump) {
  Json json = {{"jump", jump.target}};
  if (jump.unless) json["unless"] = *jump.unless;
  return json;
}

Json step_to_json(const BindSizes& bind) {
  return {{"bind", bind.symbols}, {"buffer", bind.buffer}, {"subject", bind.subject}};
}

Json step_to_json(const Launch& launch) { return launch_to_json(launch); }

PlanStep step_from_json(const Json& json) {
  if (json.contains("jump")) return Jump{json["jump"], position_in(json, "unless")};
  if (json.contains("bind")) {
    return BindSizes{json.at("buffer"), json["bind"].get<std::vector<std::string>>(),
                     text_of(json, "subject")};
  }
  if (json.contains("relation")) return check_from_json(json);
  return launch_from_json(json);
}

void check_version(const Json& json) {
  const int version = json.at("formatVersion");
  if (version != kernel_format_version) {
    fail("got kernel format version {}, expected {}; a newer opsmith runtime may read it", version,
         kernel_format_version);
  }
}

/// Covers the description too, since a wrong shape there would send the code outside its buffers.
/// Sorting the keys lets a tool reformat the file.
std::string hash_of(const Json& description, std::string_view object) {
  nlohmann::json sorted = nlohmann::json::parse(dump(description));
  sorted.erase("hash");
  return content_hash(sorted.dump().append(object));
}

template <class Verify>
Plan parse_verified(std::string_view text, const Verify& verify) {
  try {
    const Json json = parse_json(text);
    check_version(json);
    verify(json);
    Plan plan = plan_from_json(json);
    check_references(plan, 0);
    return plan;
  } catch (const Json::exception& error) {
    fail("expected a kernel description, but: {}", error.what());
  }
}

}  // namespace

// A callback of the parser could count, but with one it takes time in the square of an array's length.
void check_nesting(std::string_view text) {
  int64_t depth = 0;
  bool is_in_a_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '\\') ++i;
    if (c == '"') is_in_a_string = !is_in_a_string;
    if (is_in_a_string) continue;
    if (c == '[' || c == '{') ++depth;
    if (c == ']' || c == '}') --depth;
    if (depth > 64) fail("got JSON that is nested more than 64 deep, expected less");
  }
}

Json parse_json(std::string_view text) {
  check_nesting(text);
  Json json = Json::parse(text);
  refuse_fractions(json);
  return json;
}

Json launch_to_json(const Launch& launch) {
  Json json = {{"variants", Json::array()}};
  for (const Variant& variant : launch.variants) {
    json["variants"].push_back({{"when", variant.when},
                                {"function", variant.function},
                                {"buffers", variant.buffers},
                                {"sizes", variant.sizes},
                                {"tasks", variant.tasks},
                                {"scratchBytes", variant.scratch_bytes}});
    if (variant.continues) json["variants"].back()["continues"] = true;
    if (variant.device == Device::cpu) continue;
    json["variants"].back()["device"] = to_string(variant.device);
    json["variants"].back()["threads"] = variant.threads;
  }
  if (launch.assertion) {
    json["verdict"] = {{"buffer", launch.assertion->buffer}, {"failure", launch.assertion->failure}};
  }
  if (!launch.outputs.empty()) json["outputs"] = launch.outputs;
  if (launch.name.empty()) return json;
  json["name"] = launch.name;
  json["nodes"] = launch.nodes;
  json["source"] = launch.source;
  json["inputs"] = launch.inputs;
  json["operations"] = launch.operations;
  return json;
}

Launch launch_from_json(const Json& json) {
  Launch launch;
  for (const Json& item : json.at("variants")) {
    launch.variants.push_back({item.at("when").get<Dim>(), item.at("function"),
                               item.at("buffers").get<std::vector<int>>(),
                               item.at("sizes").get<std::vector<Dim>>(), item.at("tasks").get<Dim>(),
                               item.at("scratchBytes").get<Dim>(), item.contains("continues")});
    if (item.contains("device")) launch.variants.back().device = parse_device(text_of(item, "device"));
    read_if_present(item, "threads", launch.variants.back().threads);
  }
  if (json.contains("verdict")) {
    launch.assertion = {json["verdict"].at("buffer"), json["verdict"].at("failure")};
  }
  read_if_present(json, "name", launch.name);
  read_if_present(json, "nodes", launch.nodes);
  read_if_present(json, "source", launch.source);
  read_if_present(json, "inputs", launch.inputs);
  read_if_present(json, "outputs", launch.outputs);
  read_if_present(json, "operations", launch.operations);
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
               {"buffers", Json::array()},
               {"steps", Json::array()}};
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
  if (plan.is_random) json["isRandom"] = true;
  if (!plan.device_code.empty()) json["deviceCode"] = plan.device_code;
  for (const SizeCheck& check : plan.checks) json["checks"].push_back(step_to_json(check));
  for (const Buffer& buffer : plan.buffers) {
    json["buffers"].push_back({{"name", buffer.name},
                               {"dtype", to_string(buffer.dtype)},
                               {"shape", static_cast<const std::vector<Dim>&>(buffer.shape)}});
    if (buffer.constant) json["buffers"].back()["constant"] = *buffer.constant;
  }
  for (const PlanStep& step : plan.steps) {
    json["steps"].push_back(std::visit([](const auto& kind) { return step_to_json(kind); }, step));
  }
  return json;
}

Plan plan_from_json(const Json& json) {
  Plan plan;
  plan.name = text_of(json, "kernelName");
  plan.target = parse_target(text_of(json, "target"));
  plan.impl_mode = parse_impl_mode(text_of(json, "implMode"));
  json.at("boolStorageAs1Bit").get_to(plan.bool_storage_as_1bit);
  json.at("symbolicSizes").get_to(plan.symbols);
  read_if_present(json, "isRandom", plan.is_random);
  read_if_present(json, "deviceCode", plan.device_code);
  for (const Json& item : json.at("parameters")) {
    const DType dtype = parse_dtype(text_of(item, "dtype"));
    plan.parameters.push_back({.name = text_of(item, "name"),
                               .is_output = text_of(item, "direction") == "output",
                               .dtype = dtype,
                               .shape = item.at("shape").get<std::vector<Dim>>(),
                               .format = parse_format(text_of(item, "format")),
                               .is_packed = dtype == boolean && plan.bool_storage_as_1bit,
                               .ori_shape = item.at("oriShape").get<std::vector<Dim>>(),
                               .ori_format = parse_format(text_of(item, "oriFormat")),
                               .updates = position_in(item, "updates")});
  }
  for (const Json& item : json.at("checks")) plan.checks.push_back(check_from_json(item));
  for (const Json& item : json.at("buffers")) {
    plan.buffers.push_back({text_of(item, "name"), parse_dtype(text_of(item, "dtype")),
                            item.at("shape").get<std::vector<Dim>>(), position_in(item, "constant")});
  }
  for (const Json& item : json.at("steps")) plan.steps.push_back(step_from_json(item));
  return plan;
}

std::string serialize(const Plan& plan) { return dump(plan_to_json(plan)); }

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
