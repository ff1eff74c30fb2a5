execute_process(
  COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT
  OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG QUIET)
if(NOT nanobind_FOUND)
  message(FATAL_ERROR "The Python package needs nanobind: ${Python_EXECUTABLE} -m pip install nanobind")
endif()

nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS answer.cpp core.cpp estimator.cpp)
target_include_directories(_core PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(_core PRIVATE autotune::autotune nlohmann_json::nlohmann_json Threads::Threads)
target_compile_definitions(_core PRIVATE AUTOTUNE_VERSION="${PROJECT_VERSION}")
autotune_options(_core)
# A RUNPATH would hide the interpreter's own RPATH. In a conda environment the module would then load
# the system's older libstdc++, and a later `import torch` would fail.
target_link_options(_core PRIVATE LINKER:--disable-new-dtags)

set(package ${CMAKE_CURRENT_BINARY_DIR}/autotune)
file(MAKE_DIRECTORY ${package})
add_executable(write_records write_records.cpp)
target_link_libraries(write_records PRIVATE autotune_output)
autotune_options(write_records)
add_custom_command(OUTPUT ${package}/_records.py COMMAND write_records ${package}/_records.py
                   DEPENDS write_records)
add_custom_target(records ALL DEPENDS ${package}/_records.py)

if(NOT SKBUILD)
  # Links to the sources and the command make this folder of the build a PYTHONPATH.
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
  file(MAKE_DIRECTORY ${package}/bin)
  file(CREATE_LINK ${PROJECT_BINARY_DIR}/autotune ${package}/bin/autotune SYMBOLIC)
  file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/autotune autotune/*)
  foreach(source IN LISTS sources)
    if(NOT source STREQUAL __pycache__)
      file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/autotune/${source} ${package}/${source} SYMBOLIC)
    endif()
  endforeach()
  return()
endif()

set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN/lib)
set_target_properties(autotune_library PROPERTIES INSTALL_RPATH $ORIGIN)
set_target_properties(autotune PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
install(TARGETS _core DESTINATION autotune)
install(FILES ${package}/_records.py DESTINATION autotune)
install(TARGETS autotune_library DESTINATION autotune/lib)
install(TARGETS autotune DESTINATION autotune/bin)
if(TARGET autotune-cuda)
  set_target_properties(autotune-cuda PROPERTIES INSTALL_RPATH $ORIGIN/../lib
                                                 INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS autotune-cuda DESTINATION autotune/bin)
endif()

# The wheel carries the shared libraries that it was linked with.
foreach(library fmt::fmt ${AUTOTUNE_YAML_CPP})
  get_target_property(type ${library} TYPE)
  if(type STREQUAL SHARED_LIBRARY)
    install(FILES $<TARGET_FILE:${library}> DESTINATION autotune/lib
            RENAME $<TARGET_SONAME_FILE_NAME:${library}>)
  endif()
endforeach()
