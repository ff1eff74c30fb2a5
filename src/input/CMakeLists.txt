include(${PROJECT_SOURCE_DIR}/cmake/embed.cmake)
autotune_embed(${PROJECT_SOURCE_DIR}/data ${CMAKE_CURRENT_BINARY_DIR}/embedded_files.cpp)

autotune_folder(
  autotune_input
  catalog.cpp
  complete.cpp
  complete_model.cpp
  complete_serving.cpp
  csv.cpp
  document.cpp
  embedded.cpp
  engine_attention.cpp
  fields.cpp
  files.cpp
  hf_config.cpp
  hf_config_families.cpp
  hf_config_keys.cpp
  hf_modules.cpp
  hf_quantization.cpp
  hf_quantization_methods.cpp
  hub_cache.cpp
  job_file.cpp
  job_writer.cpp
  json_reader.cpp
  origins.cpp
  overrides.cpp
  quantization_field.cpp
  sections.cpp
  text.cpp
  value.cpp
  yaml_reader.cpp
  ${CMAKE_CURRENT_BINARY_DIR}/embedded_files.cpp)

target_link_libraries(autotune_input PUBLIC autotune_serving nlohmann_json::nlohmann_json
                      PRIVATE ${AUTOTUNE_YAML_CPP})
