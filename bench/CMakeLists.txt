add_executable(bench EXCLUDE_FROM_ALL main.cpp graphs.cpp measure.cpp movement.cpp products.cpp workloads.cpp plain_loops.cpp adams2019.cpp)
# Without the last two flags, g++ does not vectorise a loop that has a select or a square root in it.
set_source_files_properties(ceilings.cpp plain_loops.cpp PROPERTIES COMPILE_OPTIONS "-O3;-march=native;-ffp-contract=fast;-fno-trapping-math;-fno-math-errno")
target_compile_definitions(bench PRIVATE ADAMS2019_PLUGIN="${halide_library_dir}/libautoschedule_adams2019.so")
find_package(OpenMP REQUIRED)
add_library(bench_limits SHARED EXCLUDE_FROM_ALL ceilings.cpp)
target_include_directories(bench_limits PRIVATE ${PROJECT_BINARY_DIR}/include)
target_link_libraries(bench_limits PRIVATE OpenMP::OpenMP_CXX)
target_link_libraries(bench PRIVATE bench_limits opsmith::opsmith halide OpenMP::OpenMP_CXX)

# The gallery's recurrences in C. Without -ffast-math, expf would stay scalar.
add_library(bench_recurrences MODULE plain_recurrences.c)
target_compile_options(bench_recurrences PRIVATE -O3 -march=native -ffast-math -ffp-contract=fast)
target_link_libraries(bench_recurrences PRIVATE OpenMP::OpenMP_C m)
