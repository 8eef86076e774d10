// The table of operators. It is filled by static initialisers, so nothing here throws while it is.

#include "opsmith/dsl/registry.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "opsmith/base/text.h"
#include "opsmith/dsl/ir/operator.h"

namespace opsmith::detail {
namespace {

using Key = std::tuple<std::string, std::string, int>;  // Name, domain, first opset.

struct Entry {
  std::optional<Operator> op;
  std::optional<DefinitionFunction> definition;
  Location definition_location = Location::unknown();
  std::optional<Error> fault;
  std::string file;  // The one that was being loaded, if any.
};

}  // namespace

struct OperatorTable {
  std::map<Key, Entry> entries;
};

namespace {

std::mutex registry_mutex;
thread_local const Operators* scoped_operators = nullptr;
thread_local const std::string* file_being_loaded = nullptr;

/// Never destroyed: its functions belong to plugins, which may be gone by then.
std::shared_ptr<OperatorTable>& latest() {
  static auto* table = new std::shared_ptr<OperatorTable>(std::make_shared<OperatorTable>());
  return *table;
}

/// The latest entries to change, which are copied first if anyone holds them. It needs the lock.
std::map<Key, Entry>& writable_entries() {
  if (latest().use_count() > 1) latest() = std::make_shared<OperatorTable>(*latest());
  return latest()->entries;
}

/// The entry for a registration at `caller`. A file that is being loaded starts afresh where another was
/// loaded, or where the program has imported this one.
Entry& entry_for(const Key& key, Location caller) {
  Entry& entry = writable_entries()[key];
  if (file_being_loaded == nullptr || entry.file == *file_being_loaded) return entry;
  const bool is_the_programs = entry.file.empty() && entry.op;
  if (!is_the_programs || std::string_view(entry.op->location.file) == caller.file) {
    entry = {.file = *file_being_loaded};
  }
  return entry;
}

Error second_registration(const std::string& name, Location first, Location again) {
  return {again, formatted("got a second registration of `{}`, expected only the one at {}", name, first)};
}

/// The same line again is the same plugin, loaded from a second copy.
void note_repeat(Entry& entry, const std::string& name, Location first, Location again) {
  if (to_string(first) == to_string(again)) return;
  entry.fault = second_registration(name, first, again);
}

std::vector<OpParameter> name_parameters(const std::vector<ParameterType>& types,
                                         const std::vector<ParameterName>& names) {
  const auto is_named = [](const ParameterType& type) { return type.role != ParameterType::Role::impl_mode; };
  const bool names_mode = names.size() == types.size();
  if (const auto needed = std::ranges::count_if(types, is_named);
      !names_mode && std::ssize(names) != needed) {
    fail("got {} names, expected {}: one for each input and attribute", names.size(), needed);
  }
  std::vector<OpParameter> parameters;
  auto next = names.begin();
  for (const ParameterType& type : types) {
    const ParameterName given = is_named(type) || names_mode ? *next++ : "impl_mode";
    if (std::ranges::count(parameters, given.name, &OpParameter::name) > 0) {
      fail("got the name `{}` twice, expected each once", given.name);
    }
    if (given.default_value && type.role == ParameterType::Role::tensor) {
      fail("got a default for the input `{}`, expected defaults only for attributes", given.name);
    }
    if (given.default_value && type.show != nullptr) type.show(*given.default_value);
    parameters.push_back({given.name, type, given.default_value});
  }
  return parameters;
}

Operator operator_of(const Key& key, const Entry& entry) {
  if (entry.fault) throw Error(*entry.fault);
  if (!entry.op) {
    fail_at(entry.definition_location,
            "register_operator: got a definition of `{}` alone, expected register_op_compute to name its "
            "parameters too",
            std::get<0>(key));
  }
  Operator op = *entry.op;
  op.definition = entry.definition;
  return op;
}

std::string without_domain(const std::string& name) {
  const size_t separator = name.rfind("::");
  return separator == std::string::npos ? name : name.substr(separator + 2);
}

const std::pair<const Key, Entry>* best_match(const OperatorTable& table, const std::string& name, int opset,
                                              Location caller) {
  const auto precedence = [](const std::string& domain) {
    return !is_builtin_domain(domain) ? 2 : domain == builtin_domain ? 1 : 0;
  };
  const std::string own_name = without_domain(name);
  const std::pair<const Key, Entry>* best = nullptr;
  // Later opsets come later, and replace earlier ones.
  for (auto item = table.entries.lower_bound({own_name, "", INT32_MIN});
       item != table.entries.end() && std::get<0>(item->first) == own_name; ++item) {
    const auto& [ignored, domain, first_opset] = item->first;
    if (first_opset > opset || (name != own_name && name != formatted("{}::{}", domain, own_name))) continue;
    const std::string& best_domain = best != nullptr ? std::get<1>(best->first) : domain;
    if (best_domain == domain || precedence(domain) > precedence(best_domain)) {
      best = &*item;
    } else if (!is_builtin_domain(domain)) {
      fail_at(caller, "got the operator `{0}`, which is in two domains; expected `{1}::{0}` or `{2}::{0}`",
              name, best_domain, domain);
    }
  }
  return best;
}

}  // namespace

std::string enum_type_name(const std::vector<std::string>& enumerators) {
  std::vector<std::string> names = enumerators;
  std::erase(names, "");
  return joined(names, " | ");
}

Registration add_compute(const std::string& name, ComputeFunction function,
                         std::initializer_list<ParameterName> names, const OpOptions& options,
                         Location caller) {
  const std::scoped_lock lock(registry_mutex);
  Entry& entry = entry_for({name, options.domain, options.first_opset}, caller);
  if (entry.op) {
    note_repeat(entry, name, entry.op->location, caller);
    return {};
  }
  try {
    std::vector<OpParameter> parameters = name_parameters(function.types, names);
    entry.op = Operator{name, options, caller, std::move(parameters), std::move(function), std::nullopt};
  } catch (const Error& error) {
    entry.fault = Error(caller, formatted("register_op_compute: `{}`: {}", name, error.message()));
  }
  return {};
}

Registration add_definition(const std::string& name, DefinitionFunction function, const OpOptions& options,
                            Location caller) {
  const std::scoped_lock lock(registry_mutex);
  Entry& entry = entry_for({name, options.domain, options.first_opset}, caller);
  if (entry.definition) {
    note_repeat(entry, name, entry.definition_location, caller);
  } else {
    entry.definition = std::move(function);
    entry.definition_location = caller;
  }
  return {};
}

Operators current_operators() {
  if (scoped_operators != nullptr) return *scoped_operators;
  const std::scoped_lock lock(registry_mutex);
  return latest();
}

OperatorScope::OperatorScope(Operators operators)
    : operators_(std::move(operators)), outer_(scoped_operators) {
  if (operators_) scoped_operators = &operators_;
}

OperatorScope::~OperatorScope() { scoped_operators = outer_; }

std::vector<Operator> registered_operators() {
  const Operators table = current_operators();
  std::vector<Operator> operators;
  operators.reserve(table->entries.size());
  for (const auto& [key, entry] : table->entries) operators.push_back(operator_of(key, entry));
  return operators;
}

Operators register_file(const std::string& file, const std::function<void()>& load) {
  const auto is_its_own = [&](const auto& item) { return item.second.file == file; };
  std::unique_lock lock(registry_mutex);
  const std::shared_ptr<OperatorTable> before = latest();
  std::erase_if(writable_entries(), is_its_own);
  lock.unlock();
  const std::string* const outer = std::exchange(file_being_loaded, &file);
  try {
    load();
    registered_operators();
  } catch (...) {
    file_being_loaded = outer;
    lock.lock();
    latest() = before;
    throw;
  }
  file_being_loaded = outer;
  const auto own = std::make_shared<OperatorTable>();
  lock.lock();
  std::ranges::copy_if(latest()->entries, std::inserter(own->entries, own->entries.end()), is_its_own);
  return own;
}

void register_again(const Operators& earlier) {
  for (const auto& [key, entry] : earlier->entries) add_operator(operator_of(key, entry), /*replaces=*/false);
}

void refuse_conflicts(const Operators& first, const Operators& second) {
  for (const auto& [key, entry] : second->entries) {
    const auto earlier = first->entries.find(key);
    if (earlier == first->entries.end()) continue;
    const Location here = operator_of(key, entry).location;
    const Location there = operator_of(key, earlier->second).location;
    if (to_string(here) != to_string(there)) throw second_registration(std::get<0>(key), there, here);
  }
}

void add_operator(const Operator& op, bool replaces) {
  const std::scoped_lock lock(registry_mutex);
  Entry& entry = entry_for({op.name, op.options.domain, op.options.first_opset}, op.location);
  if (const std::optional<Operator>& first = entry.op;
      first && (first->is_builtin() || (!replaces && to_string(first->location) != to_string(op.location)))) {
    throw second_registration(op.name, first->location, op.location);
  }
  entry = {op, op.definition, op.location, std::nullopt,
           file_being_loaded != nullptr ? *file_being_loaded : ""};
}

bool is_registered(const std::string& name, int opset) {
  return best_match(*current_operators(), name, opset, Location::unknown()) != nullptr;
}

Operator find_operator(const std::string& name, Location caller, int opset) {
  const Operators table = current_operators();
  if (const auto* best = best_match(*table, name, opset, caller)) {
    return operator_of(best->first, best->second);
  }
  std::vector<std::string> names;
  for (const auto& [key, entry] : table->entries) names.push_back(std::get<0>(key));
  fail_at(caller, "got the operator `{}`, expected one that `opsmith ops` lists{}", name,
          spelling_advice(without_domain(name), names));
}

}  // namespace opsmith::detail
