# The operator as a plugin, for `opsmith build --ops`.
add_library(leaky_clip MODULE leaky_clip.cpp)
target_link_libraries(leaky_clip PRIVATE opsmith::opsmith)

add_library(my_gelu MODULE my_gelu.cpp)
target_link_libraries(my_gelu PRIVATE opsmith::opsmith)

file(GLOB gallery_sources CONFIGURE_DEPENDS gallery/*.cpp)
add_library(gallery MODULE ${gallery_sources})
set_target_properties(gallery PROPERTIES UNITY_BUILD ${OPSMITH_UNITY}
  UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include)")
target_link_libraries(gallery PRIVATE opsmith::opsmith)

# The demo races a plain loop, which gets every help that the compiler can give it.
add_executable(demo demo.cpp leaky_clip.cpp)
target_compile_options(demo PRIVATE -O3 -march=native -fno-trapping-math)
find_package(OpenMP REQUIRED)
target_link_libraries(demo PRIVATE opsmith::opsmith OpenMP::OpenMP_CXX)

# The C program, with the kernel that it links.
set(kernel ${CMAKE_CURRENT_BINARY_DIR}/kernel_meta/leaky_clip)
add_custom_command(
  OUTPUT ${kernel}.o ${kernel}.h ${kernel}.json
  COMMAND opsmith_cli build LeakyClip --ops $<TARGET_FILE:leaky_clip> --input x=f32[n,4] --input limit=f32[4]
          --attr alpha=0.5 --kernel-name leaky_clip -o kernel_meta
  DEPENDS opsmith_cli leaky_clip
  VERBATIM)
add_executable(link_kernel link_kernel.c ${kernel}.o)
target_include_directories(link_kernel PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/kernel_meta)
target_link_libraries(link_kernel PRIVATE opsmith::runtime)

add_executable(run_model run_model.c)
target_link_libraries(run_model PRIVATE opsmith::runtime_static)

foreach(example fused_network session)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE opsmith::opsmith)
endforeach()

add_dependencies(opsmith_tests demo link_kernel run_model fused_network session)
