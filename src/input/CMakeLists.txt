find_package(yaml-cpp REQUIRED)
find_package(nlohmann_json REQUIRED)

include(${PROJECT_SOURCE_DIR}/cmake/embed.cmake)
autotune_embed(${PROJECT_SOURCE_DIR}/data ${CMAKE_CURRENT_BINARY_DIR}/embedded_files.cpp)

autotune_folder(
  autotune_input
  catalog.cpp
  complete.cpp
  complete_model.cpp
  document.cpp
  embedded.cpp
  fields.cpp
  files.cpp
  hf_config.cpp
  job_file.cpp
  json_reader.cpp
  origins.cpp
  overrides.cpp
  sections.cpp
  text.cpp
  value.cpp
  yaml_reader.cpp
  ${CMAKE_CURRENT_BINARY_DIR}/embedded_files.cpp)

# yaml-cpp's target has a namespace from 0.8 on.
if(TARGET yaml-cpp::yaml-cpp)
  target_link_libraries(autotune_input PRIVATE yaml-cpp::yaml-cpp)
else()
  target_link_libraries(autotune_input PRIVATE yaml-cpp)
endif()
target_link_libraries(autotune_input PUBLIC autotune_model PRIVATE nlohmann_json::nlohmann_json)
