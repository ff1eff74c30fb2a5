find_package(nlohmann_json REQUIRED)

autotune_folder(autotune_output
  describe.cpp estimate_report.cpp json.cpp ranks_report.cpp search_report.cpp table.cpp text.cpp)
target_link_libraries(autotune_output
  PRIVATE autotune_model autotune_input nlohmann_json::nlohmann_json)
