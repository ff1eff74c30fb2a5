autotune_folder(autotune_rl)
target_link_libraries(autotune_rl PUBLIC autotune_search autotune_serving)
target_include_directories(autotune_rl SYSTEM PRIVATE ${AUTOTUNE_BOOST})
