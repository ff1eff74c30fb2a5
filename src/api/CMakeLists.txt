autotune_folder(autotune_api api.cpp problem.cpp)
target_link_libraries(autotune_api PUBLIC autotune_input autotune_search)
