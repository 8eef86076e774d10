// All that runs in Bochs beside the kernels. It uses no vector register, so a page fault disturbs none.

#include "fp16.h"
#include "protocol.h"

// NOLINTBEGIN(misc-const-correctness,bugprone-branch-clone,performance-no-int-to-ptr): it cannot see into
// asm.
namespace bochs {
namespace {

// The disk, by ATA's programmed I/O.

constexpr uint16_t data_port = 0x1F0;
constexpr uint16_t count_port = 0x1F2;  // The sector's number follows, a byte to a port.
constexpr uint16_t drive_port = 0x1F6;
constexpr uint16_t command_port = 0x1F7;
constexpr uint8_t by_number = 0xE0;
constexpr uint8_t busy = 0x80;

enum class Command : uint8_t { read = 0x20, write = 0x30 };

void put(uint16_t port, uint64_t value) {
  asm volatile("outb %0, %1" ::"a"(static_cast<uint8_t>(value)), "d"(port));
}

void wait_for_disk() {
  for (uint8_t status = busy; (status & busy) != 0;) {
    asm volatile("inb %1, %0" : "=a"(status) : "d"(command_port));
  }
}

void transfer(Command command, uint64_t sector, void* bytes, uint64_t size) {
  put(drive_port, by_number);
  put(count_port, size / sector_bytes);
  for (int i = 0; i < 3; ++i) put(count_port + 1 + i, sector >> (8 * i));
  put(command_port, static_cast<uint8_t>(command));
  for (; size > 0; size -= sector_bytes) {
    wait_for_disk();
    uint64_t words = sector_bytes / 4;
    if (command == Command::read) {
      asm volatile("rep insl" : "+D"(bytes), "+c"(words) : "d"(data_port) : "memory");
    } else {
      asm volatile("rep outsl" : "+S"(bytes), "+c"(words) : "d"(data_port) : "memory");
    }
  }
  wait_for_disk();
}

Message message;

void ask(Request request, uint64_t address, uint64_t number = 0) {
  message.request = request;
  message.address = address;
  message.number = number;
  transfer(Command::write, message_sector, &message, sizeof(message));
  asm volatile("xchg %%bx, %%bx" ::: "memory");
}

// Paging. All of physical memory shows in a window where no process has anything either.

constexpr uint64_t entries = 512;
using Table = uint64_t[entries];

constexpr uint64_t window = 0xFFFF800000000000;
constexpr uint64_t large_page_bytes = 2 << 20;
constexpr uint64_t present_and_writable = 3;
constexpr uint64_t dirty = 0x40;
constexpr uint64_t large = 0x80;

alignas(page_bytes) Table root, low_pointers, low_directory, window_pointers, window_directory;
uint64_t next_frame;

uint64_t entry_for(const Table& table) { return reinterpret_cast<uint64_t>(&table) | present_and_writable; }

Table& frame_of(uint64_t entry) {
  return *reinterpret_cast<Table*>(window + (entry / page_bytes * page_bytes));
}

void clear(Table& table, uint64_t first = 0) {
  for (uint64_t i = first; i < entries; ++i) table[i] = 0;
}

void forget_the_hosts_pages() {
  for (uint64_t i = 0; i < memory_bytes / large_page_bytes; ++i) {
    window_directory[i] = (i * large_page_bytes) | large | present_and_writable;
  }
  window_pointers[0] = entry_for(window_directory);
  low_directory[0] = window_directory[0];
  low_pointers[0] = entry_for(low_directory);
  root[0] = entry_for(low_pointers);
  clear(low_directory, 1);
  clear(low_pointers, 1);
  for (uint64_t i = 1; i < entries / 2; ++i) root[i] = 0;
  root[entries / 2] = entry_for(window_pointers);
  next_frame = large_page_bytes;
  asm volatile("mov %0, %%cr3" ::"r"(&root) : "memory");
}

void fetch_page(uint64_t address) {
  ask(Request::page, address);
  Table* table = &root;
  for (int shift = 39; shift >= 12; shift -= 9) {
    uint64_t& entry = (*table)[(address >> shift) % entries];
    if (entry == 0) {
      if (next_frame == memory_bytes) ask(Request::out_of_memory, address);
      entry = next_frame | present_and_writable;
      next_frame += page_bytes;
      if (shift > 12) clear(frame_of(entry));
    }
    table = &frame_of(entry);
  }
  transfer(Command::read, page_sector, table, page_bytes);
}

void return_dirty_pages(const Table& table, uint64_t first, int shift) {
  for (uint64_t i = 0; i < entries; ++i) {
    const uint64_t address = first + (i << shift);
    if (table[i] == 0 || (table[i] & large) != 0) continue;
    if (shift > 12) {
      return_dirty_pages(frame_of(table[i]), address, shift - 9);
    } else if ((table[i] & dirty) != 0) {
      transfer(Command::write, page_sector, &frame_of(table[i]), page_bytes);
      ask(Request::written, address);
    }
  }
}

// Exceptions.

struct Frame {
  const uint8_t* instruction;
};

void report(uint64_t exception, const Frame* frame) {
  ask(Request::exception, reinterpret_cast<uint64_t>(frame->instruction), exception);
}

[[gnu::interrupt]] void on_page_fault(Frame* /*frame*/, uint64_t /*cause*/) {
  uint64_t address = 0;
  asm volatile("mov %%cr2, %0" : "=r"(address));
  fetch_page(address / page_bytes * page_bytes);
}

[[gnu::interrupt]] void on_division(Frame* frame) { report(0, frame); }

[[gnu::interrupt]] void on_bad_opcode(Frame* frame) {
  const uint8_t* const substitute = substitute_for(frame->instruction);
  if (substitute == nullptr) report(6, frame);
  frame->instruction = substitute;
}

[[gnu::interrupt]] void on_protection(Frame* frame, uint64_t /*cause*/) { report(13, frame); }

uint64_t gates[64];

template <class Handler>
void handle(uint64_t number, Handler* handler) {
  constexpr uint64_t on_its_own_stack = 0x00008E0100080000;
  const auto address = reinterpret_cast<uint64_t>(handler);
  gates[2 * number] = on_its_own_stack | (address & 0xFFFF) | (address >> 16 << 48);
}

}  // namespace

extern "C" [[noreturn]] void serve() {  // NOLINT(misc-use-internal-linkage): boot.S calls it.
  handle(0, on_division);
  handle(6, on_bad_opcode);
  handle(13, on_protection);
  handle(14, on_page_fault);
  const uint64_t place[] = {(reinterpret_cast<uint64_t>(&gates) << 16) | (sizeof(gates) - 1), 0};
  asm volatile("lidt %0" ::"m"(place));
  while (true) {
    forget_the_hosts_pages();
    ask(Request::calls, 0);
    transfer(Command::read, message_sector, &message, sizeof(message));
    const auto* call = reinterpret_cast<const Call*>(message.address);
    for (const Call* const end = call + message.number; call != end; ++call) {
      call->function(call->buffers, call->sizes, call->scratch, call->task);
    }
    return_dirty_pages(root, 0, 39);
  }
}

}  // namespace bochs
// NOLINTEND(misc-const-correctness,bugprone-branch-clone,performance-no-int-to-ptr)
