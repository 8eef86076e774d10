enable_language(ASM)
set(bare_machine -ffreestanding -fno-pie -mgeneral-regs-only -mno-red-zone -fno-stack-protector -fno-exceptions
  -fno-sanitize=all -fcf-protection=none)
add_executable(bochs_guest boot.S fp16.cpp guest.cpp)
target_compile_options(bochs_guest PRIVATE ${bare_machine})
target_link_options(bochs_guest PRIVATE -fno-sanitize=all -nostdlib -static -no-pie
  LINKER:--build-id=none LINKER:-T,${CMAKE_CURRENT_SOURCE_DIR}/guest.ld)

add_library(in_bochs MODULE machine.cpp preload.cpp)
target_compile_definitions(in_bochs PRIVATE GUEST_ROM="$<TARGET_FILE:bochs_guest>")
target_link_libraries(in_bochs PRIVATE opsmith::runtime)

# Nothing can be preloaded over the runtime that opsmith-run has in it.
add_executable(opsmith-run-shared $<TARGET_OBJECTS:run_objects>)
target_link_libraries(opsmith-run-shared PRIVATE opsmith::runtime)
