add_executable(oracle_driver driver.cpp)
set_target_properties(oracle_driver PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(oracle_driver
  PRIVATE autotune_formats autotune_job autotune_model nlohmann_json::nlohmann_json)
autotune_options(oracle_driver)
