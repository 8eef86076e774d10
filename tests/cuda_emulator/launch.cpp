#include "launch.h"

#include <cstring>

namespace cuda_emulator {
namespace {

using Kind = Instruction::Kind;

Clock global_clock;  // Allocations remember turns from one launch to the next.

struct Thread {
  std::vector<Word> slots;
  Region local;
  size_t next = 0;
};

class Launch {
 public:
  Launch(const Program& program, const Grid& grid, const std::vector<Word>& parameters, GlobalMemory& memory)
      : program_(program),
        memory_(memory),
        parameters_(0, sizeof(Word) * parameters.size()),
        shared_(first_shared_address, grid.shared_bytes) {
    for (size_t i = 0; i < parameters.size(); ++i) {
      std::memcpy(parameters_.at(i * sizeof(Word), sizeof(Word)), &parameters[i], sizeof(Word));
    }
    while (threads_.size() < grid.threads) {
      std::vector<Word> slots = program.slots;
      slots[Program::thread_index] = threads_.size();
      slots[Program::thread_count] = grid.threads;
      slots[Program::block_count] = grid.blocks;
      threads_.push_back({std::move(slots), Region(0, program.local_bytes)});
    }
    global_clock.launch = global_clock.turn + 1;
  }

  void run_block(uint32_t block) {
    shared_.poison();
    for (Thread& thread : threads_) {
      thread.slots[Program::block_index] = block;
      thread.next = 0;
    }
    global_clock.block = global_clock.turn + 1;
    for (bool has_ended = false; !has_ended;) {
      global_clock.phase = global_clock.turn + 1;
      for (Thread& thread : threads_) take_turn(thread, block);
      has_ended = threads_[0].next == 0;
    }
  }

 private:
  void take_turn(Thread& thread, uint32_t block) {
    ++global_clock.turn;
    const Instruction* instruction = &program_.code[thread.next];
    try {
      run_to_barrier(thread, instruction);
      thread.next = instruction->kind == Kind::exit ? 0 : instruction + 1 - program_.code.data();
      if (thread.next != threads_[0].next) throw Fault("the block's threads are not at one barrier");
    } catch (const Fault& fault) {
      const bool has_text = instruction->line < program_.lines.size();
      throw Fault(program_.name + ", block " + std::to_string(block) + ", thread " +
                  std::to_string(thread.slots[Program::thread_index]) + ", `" +
                  (has_text ? program_.lines[instruction->line] : "") + "`: " + fault.what());
    }
  }

  void run_to_barrier(Thread& thread, const Instruction*& at) {
    Word* const slots = thread.slots.data();
    for (;; ++at) {
      if (((slots[at->guard] & 1) != 0) != at->runs_if) continue;
      switch (at->kind) {
        case Kind::compute: {
          const auto& [a, b, c, d] = at->operands;
          const Word operands[] = {slots[a], slots[b], slots[c], slots[d]};
          slots[at->result] = at->operation(operands);
          break;
        }
        case Kind::load:
        case Kind::store: move_elements(*at, thread); break;
        case Kind::branch: at = &program_.code[at->result] - 1; break;
        case Kind::trap: throw Fault("it traps");
        case Kind::barrier:
        case Kind::exit: return;
      }
    }
  }

  void move_elements(const Instruction& instruction, Thread& thread) {
    std::byte* bytes = bytes_for(instruction, thread);
    for (size_t i = 0; i < instruction.elements; ++i, bytes += instruction.element_bytes) {
      Word& slot = thread.slots[instruction.operands[i]];
      if (instruction.kind == Kind::store) {
        std::memcpy(bytes, &slot, instruction.element_bytes);
      } else {
        std::memcpy(&slot, bytes, instruction.element_bytes);
        slot = instruction.operation(&slot);
      }
    }
  }

  std::byte* bytes_for(const Instruction& instruction, Thread& thread) {
    Word address = thread.slots[instruction.result] + instruction.offset;
    Space space = instruction.space;
    if (space == Space::generic) {
      space = static_cast<Space>(address >> window_bits);
      address &= (Word{1} << window_bits) - 1;
    }
    const size_t size = size_t{instruction.element_bytes} * instruction.elements;
    if ((address & (size - 1)) != 0) throw Fault("an address is misaligned");
    const Access access = instruction.kind == Kind::store ? Access::write
                          : instruction.is_read_only      ? Access::read_only
                                                          : Access::read;
    if (space == Space::parameter) return parameters_.at(address, size);
    if (space == Space::local) return thread.local.at(address, size);
    if (space == Space::shared) {
      Clock own = global_clock;
      own.launch = own.block;  // Each block has memory of its own, and its addresses take 32 bits.
      return shared_.at(static_cast<uint32_t>(address), size, access, own);
    }
    return memory_.region_of(address).at(address, size, access, global_clock);
  }

  const Program& program_;
  GlobalMemory& memory_;
  Region parameters_;
  Region shared_;
  std::vector<Thread> threads_;
};

}  // namespace

void launch(const Program& program, const Grid& grid, const std::vector<Word>& parameters,
            GlobalMemory& memory) {
  Launch run(program, grid, parameters, memory);
  for (uint32_t block = 0; block < grid.blocks; ++block) run.run_block(block);
}

}  // namespace cuda_emulator
