add_subdirectory(fitting)

add_executable(print_keys print_keys.cpp)
target_link_libraries(print_keys PRIVATE autotune_job)
autotune_options(print_keys)
