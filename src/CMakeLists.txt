include(${PROJECT_SOURCE_DIR}/cmake/embed.cmake)
autotune_embed(${PROJECT_SOURCE_DIR}/data ${CMAKE_CURRENT_BINARY_DIR}/embedded_files.cpp)
autotune_embed_page(${CMAKE_CURRENT_SOURCE_DIR}/output/report ${CMAKE_CURRENT_BINARY_DIR}/template.cpp)
autotune_embed_reader(${CMAKE_CURRENT_SOURCE_DIR}/formats/torchtitan/python
                      ${CMAKE_CURRENT_BINARY_DIR}/recipe_reader.cpp)

autotune_folder(autotune_job FOLDER job ${CMAKE_CURRENT_BINARY_DIR}/embedded_files.cpp)
autotune_folder(autotune_output FOLDER output ${CMAKE_CURRENT_BINARY_DIR}/template.cpp)
autotune_folder(autotune_formats FOLDER formats ${CMAKE_CURRENT_BINARY_DIR}/recipe_reader.cpp)
foreach(folder text shell store api calibrate)
  autotune_folder(autotune_${folder} FOLDER ${folder})
endforeach()

target_link_libraries(autotune_text PUBLIC autotune_model_core nlohmann_json::nlohmann_json
                      PRIVATE ${AUTOTUNE_YAML_CPP})
target_link_libraries(autotune_shell PUBLIC autotune_text)
target_link_libraries(autotune_job PUBLIC autotune_text autotune_rl)
target_link_libraries(autotune_store PUBLIC autotune_job autotune_profiler)
target_link_libraries(autotune_api PUBLIC autotune_store autotune_search)
target_link_libraries(autotune_formats PUBLIC autotune_api autotune_shell
                      PRIVATE ${AUTOTUNE_YAML_CPP})
target_include_directories(autotune_formats SYSTEM PRIVATE ${AUTOTUNE_TOML})
target_link_libraries(autotune_output PUBLIC autotune_formats)
target_link_libraries(autotune_calibrate PUBLIC autotune_output autotune_tuning)
