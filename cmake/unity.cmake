# Most of the time that a small file takes to compile goes on its headers and their templates. So the files of a
# folder are compiled as one unit, and the names in their anonymous namespaces have to differ. A small sub-folder
# joins its parent's unit.
option(OPSMITH_UNITY "Compile the files of each folder as one unit" ON)
set(fewest_files_in_a_unit 6)

function(compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${OPSMITH_UNITY} UNITY_BUILD_MODE GROUP
    UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include)")
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    file(GLOB siblings ${PROJECT_SOURCE_DIR}/${folder}/*.cpp)
    list(LENGTH siblings count)
    if(count LESS fewest_files_in_a_unit AND folder MATCHES "/" AND NOT folder MATCHES "^tests/[^/]*$")
      cmake_path(GET folder PARENT_PATH folder)
    endif()
    string(MAKE_C_IDENTIFIER ${folder} unit)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${unit})
  endforeach()
endfunction()
