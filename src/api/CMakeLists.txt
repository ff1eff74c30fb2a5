autotune_folder(autotune_api api.cpp compare.cpp price.cpp problem.cpp sweep.cpp sweep_axis.cpp
                sweep_profile.cpp token_groups.cpp)
target_link_libraries(autotune_api PUBLIC autotune_input autotune_search autotune_serving PRIVATE autotune_profile)
