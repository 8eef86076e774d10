#pragma once

// Plans as JSON, for the files that hold them.

#include <nlohmann/json.hpp>

#include "opsmith/runtime/plan/plan.h"

namespace opsmith::detail {

using Json = nlohmann::ordered_json;

/// Refuses deep nesting, since copying and printing a value recurse.
void check_nesting(std::string_view text);
/// With that check. Every number has to be an integer, as it is in each of opsmith's own formats.
Json parse_json(std::string_view text);

Json launch_to_json(const Launch& launch);
Launch launch_from_json(const Json& json);
Json plan_to_json(const Plan& plan);
Plan plan_from_json(const Json& json);

/// Names and paths come from the user, and need not be UTF-8.
inline std::string dump(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

}  // namespace opsmith::detail

template <>
struct nlohmann::adl_serializer<opsmith::Dim> {
  static void to_json(ordered_json& json, const opsmith::Dim& dim) {
    json = dim.is_constant() ? ordered_json(dim.evaluate()) : ordered_json(opsmith::to_string(dim));
  }
  static void from_json(const ordered_json& json, opsmith::Dim& dim) {
    dim = json.is_string() ? opsmith::parse_dim(json.get<std::string>()) : json.get<int64_t>();
  }
};
