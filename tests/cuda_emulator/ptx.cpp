#include "ptx.h"

#include <algorithm>
#include <map>
#include <set>

#include "arithmetic.h"

namespace cuda_emulator {
namespace {

using Kind = Instruction::Kind;
using Words = std::vector<std::string>;

Words split(std::string_view text, std::string_view separators) {
  Words words;
  while (!text.empty()) {
    const size_t end = std::min(text.find_first_of(separators), text.size());
    if (end > 0) words.emplace_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return words;
}

/// Operands, with a vector's elements in line: `ld.v2.f32 {%f1, %f2}, [%rd1+4]` has five words.
Words words_of(std::string_view statement) { return split(statement, " \t\n,{}[]+"); }

std::string without_comments(std::string_view text) {
  std::string rest;
  for (const std::string& line : split(text, "\n")) rest += line.substr(0, line.find("//")) + "\n";
  return rest;
}

Space space_of(const Opcode& opcode) {
  return opcode.has("global")   ? Space::global
         : opcode.has("shared") ? Space::shared
         : opcode.has("local")  ? Space::local
         : opcode.has("param")  ? Space::parameter
                                : Space::generic;
}

class Parser {
 public:
  explicit Parser(const std::string& text) {
    for (const char* name : {"1", "%tid.x", "%ctaid.x", "%ntid.x", "%nctaid.x"}) add_slot(name, 1);
    const size_t entry = text.find(".entry");
    const size_t open = text.find('(', entry);
    const size_t body = text.find('{', open);
    if (body == std::string::npos) throw Fault("the module has no kernel");
    for (const std::string& line : split(text.substr(0, entry), "\n")) {
      if (line.starts_with(".extern .shared")) add_slot(split(line, " [];").back(), first_shared_address);
    }
    program_.name = words_of(text.substr(entry, open - entry)).back();
    for (const std::string& parameter : split(text.substr(open + 1, text.find(')', open) - open - 1), ",")) {
      add_slot(words_of(parameter).back(), sizeof(Word) * program_.parameter_count++);
    }
    for (const std::string& statement : split(text.substr(body), ";")) parse_statement(statement);
    add(Kind::exit);
    for (const auto& [branch, label] : branches_) program_.code[branch].result = labels_.at(label);
  }

  const Program& program() const { return program_; }

 private:
  uint32_t add_slot(const std::string& name, Word value) {
    program_.slots.push_back(value);
    return slots_[name] = static_cast<uint32_t>(program_.slots.size() - 1);
  }

  static std::string stem_of(const std::string& name) {
    return name.substr(0, name.find_first_of("<0123456789"));
  }

  uint32_t slot(const std::string& name) {
    if (const auto known = slots_.find(name); known != slots_.end()) return known->second;
    if (name == "_" || registers_.contains(stem_of(name))) return add_slot(name, ~Word{0});
    if (name.starts_with("0f") || name.starts_with("0d")) {
      return add_slot(name, std::stoull(name.substr(2), nullptr, 16));
    }
    if (name.find_first_of("-0123456789") != 0) throw Fault("`" + name + "` is not declared");
    return add_slot(name, std::stoull(name, nullptr, 0));
  }

  Instruction& add(Kind kind) {
    Instruction& instruction = program_.code.emplace_back(guarded_);
    instruction.kind = kind;
    return instruction;
  }

  void compute(Operation operation, const std::string& result, const Words& operands) {
    Instruction& instruction = add(Kind::compute);
    instruction.operation = operation;
    instruction.result = slot(result);
    for (size_t i = 0; i < operands.size(); ++i) instruction.operands.at(i) = slot(operands[i]);
  }

  void parse_statement(const std::string& statement) {
    Words words = words_of(statement);
    guarded_ = {.line = static_cast<uint32_t>(program_.lines.size())};
    for (; !words.empty() && words[0].ends_with(':'); words.erase(words.begin())) {
      labels_[words[0].substr(0, words[0].size() - 1)] = static_cast<uint32_t>(program_.code.size());
    }
    if (words.empty()) return;
    if (words[0].starts_with('.')) {
      declare(words);
      return;
    }
    std::string& line = program_.lines.emplace_back();
    for (const std::string& word : words) line += (line.empty() ? "" : " ") + word;
    if (words[0].starts_with('@')) {
      guarded_.runs_if = !words[0].starts_with("@!");
      guarded_.guard = slot(words[0].substr(guarded_.runs_if ? 1 : 2));
      words.erase(words.begin());
    }
    const bool lists_first =
        statement.rfind('{') < statement.find(',') && statement.rfind('{') > statement.find(words[0]);
    parse_instruction(Opcode{split(words[0], ".")}, {words.begin() + 1, words.end()}, lists_first);
  }

  void declare(const Words& words) {
    if (words[0] == ".reg") {
      for (size_t i = 2; i < words.size(); ++i) registers_.insert(stem_of(words[i]));
    } else if (words[0] == ".local") {
      add_slot(words.end()[-2], program_.local_bytes);
      program_.local_bytes += std::stoull(words.back());
    } else if (words[0] != ".pragma") {
      throw Fault("the directive `" + words[0] + "` is not known");
    }
  }

  void parse_instruction(const Opcode& opcode, const Words& operands, bool lists_first) {
    const std::string& name = opcode.name();
    if (name == "ld" || name == "st") {
      access(opcode, operands);
    } else if (name == "bra") {
      branches_[program_.code.size()] = operands.at(0);
      add(Kind::branch);
    } else if (name == "bar" || name == "barrier") {
      add(Kind::barrier);
    } else if (name == "ret" || name == "exit" || name == "trap") {
      add(name == "trap" ? Kind::trap : Kind::exit);
    } else if (name == "cvta") {
      const Word window = opcode.has("global") ? 0 : static_cast<Word>(space_of(opcode)) << window_bits;
      compute(operation_of({{opcode.has("to") ? "sub" : "add", "u64"}}), operands.at(0),
              {operands.at(1), std::to_string(window)});
    } else if (name == "mov" && operands.size() > 2) {
      move_vector(opcode, operands, lists_first);
    } else {
      compute(operation_of(opcode), operands.at(0), {operands.begin() + 1, operands.end()});
    }
  }

  /// `mov.b32 {low, high}, whole`, or the other way.
  void move_vector(const Opcode& opcode, const Words& operands, bool unpacks) {
    const size_t count = operands.size() - 1;
    const size_t bits = 8 * bytes_of(opcode.type()) / count;
    for (size_t i = 0; i < count; ++i) {
      const std::string first = std::to_string(i * bits);
      if (unpacks) {
        compute(operation_of({{"shr", "u64"}}), operands[i], {operands.back(), first});
      } else {
        compute(operation_of({{"bfi", "b64"}}), operands[0],
                {operands[i + 1], i == 0 ? "0" : operands[0], first, std::to_string(bits)});
      }
    }
  }

  void access(const Opcode& opcode, const Words& operands) {
    const bool is_load = opcode.name() == "ld";
    Instruction& instruction = add(is_load ? Kind::load : Kind::store);
    const size_t count = opcode.has("v4") ? 4 : opcode.has("v2") ? 2 : 1;
    const size_t address = is_load ? count : 0;
    const size_t first = is_load ? 0 : operands.size() - count;
    instruction.result = slot(operands.at(address));
    instruction.offset = operands.size() > count + 1 ? std::stoll(operands[address + 1]) : 0;
    for (size_t i = 0; i < count; ++i) instruction.operands[i] = slot(operands[first + i]);
    instruction.operation = operation_of({{"mov", opcode.type()}});
    instruction.space = space_of(opcode);
    instruction.element_bytes = static_cast<uint8_t>(bytes_of(opcode.type()));
    instruction.elements = static_cast<uint8_t>(count);
    instruction.is_read_only = opcode.has("nc");
  }

  Program program_;
  Instruction guarded_;  // What the instructions of this statement start from.
  std::map<std::string, uint32_t> slots_;
  std::set<std::string> registers_;  // "%r" for `%r<12>`.
  std::map<std::string, uint32_t> labels_;
  std::map<size_t, std::string> branches_;
};

}  // namespace

Program parse_ptx(std::string_view text) { return Parser(without_comments(text)).program(); }

}  // namespace cuda_emulator
