# autotune_folder(target [FOLDER sub] [EXCEPT regex] [files...]): a library of every source in the
# current folder, or in one below it. Its headers are included as "<folder>/x.h", through a directory
# that holds a link to this folder alone, so that only targets that link it can see them.
function(autotune_folder target)
  cmake_parse_arguments(ARG "" "FOLDER;EXCEPT" "" ${ARGN})
  get_filename_component(path ${CMAKE_CURRENT_SOURCE_DIR}/${ARG_FOLDER} ABSOLUTE)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${path})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${path} ${path}/*.cpp ${path}/*.cu)
  if(ARG_EXCEPT)
    list(FILTER sources EXCLUDE REGEX "^(${ARG_EXCEPT})")
  endif()
  list(TRANSFORM sources PREPEND ${path}/)
  set(view ${PROJECT_BINARY_DIR}/views/${target})
  cmake_path(GET folder PARENT_PATH parent)
  file(MAKE_DIRECTORY ${view}/${parent})
  file(CREATE_LINK ${path} ${view}/${folder} SYMBOLIC)

  add_library(${target} STATIC ${sources} ${ARG_UNPARSED_ARGUMENTS})
  target_include_directories(${target} PUBLIC ${view})
  target_link_libraries(${target} PUBLIC autotune_headers PRIVATE fmt::fmt)
  autotune_options(${target})
  if(NOT AUTOTUNE_UNITY AND NOT sources MATCHES "\\.cu")
    target_precompile_headers(${target} REUSE_FROM autotune_precompiled)
  endif()
endfunction()

# Headers take most of the time to compile and to lint, so a target's files are joined in batches.
function(autotune_options target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${AUTOTUNE_UNITY} UNITY_BUILD_BATCH_SIZE 26)
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -Wshadow
                                           -Wno-missing-field-initializers>)
endfunction()

# Without batches, the libraries' headers are read only once all the same.
if(NOT AUTOTUNE_UNITY)
  file(CONFIGURE OUTPUT precompiled.cpp CONTENT "")
  add_library(autotune_precompiled OBJECT ${PROJECT_BINARY_DIR}/precompiled.cpp)
  target_link_libraries(autotune_precompiled PRIVATE fmt::fmt nlohmann_json::nlohmann_json)
  target_precompile_headers(
    autotune_precompiled PRIVATE <algorithm> <any> <cmath> <filesystem> <fmt/format.h> <functional>
    <map> <nlohmann/json.hpp> <set> <span> <stop_token> <variant>)
  autotune_options(autotune_precompiled)
endif()
