add_executable(search_speed search_speed.cpp)
target_link_libraries(search_speed PRIVATE autotune_api fmt::fmt)
autotune_warnings(search_speed)
