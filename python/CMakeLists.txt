# The build tree's package is build/python/opsmith. A wheel holds a whole installation inside the package.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(_core NB_SUPPRESS_WARNINGS NB_DOMAIN opsmith ${sources})
compile_by_folder(_core)
target_link_libraries(_core PRIVATE opsmith_command)
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(_core PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/opsmith INSTALL_RPATH "$ORIGIN/lib")

if(SKBUILD)
  install(TARGETS _core DESTINATION .)
else()
  file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} opsmith/*.py opsmith/capi opsmith/dsl
    opsmith/tbe opsmith/torch)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/opsmith)
  foreach(entry ${entries})
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${entry} ${CMAKE_CURRENT_BINARY_DIR}/${entry} SYMBOLIC)
  endforeach()
  file(CREATE_LINK ${PROJECT_BINARY_DIR}/bin ${CMAKE_CURRENT_BINARY_DIR}/opsmith/bin SYMBOLIC)
endif()
