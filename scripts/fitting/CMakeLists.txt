autotune_folder(autotune_fitting EXCEPT "main|print_constants|serving")
target_link_libraries(autotune_fitting PUBLIC autotune_api)

add_executable(fit_constants main.cpp)
target_link_libraries(fit_constants PRIVATE autotune_fitting fmt::fmt)
autotune_options(fit_constants)

add_executable(print_constants print_constants.cpp)
target_link_libraries(print_constants PRIVATE autotune_fitting fmt::fmt)
autotune_options(print_constants)

add_executable(fit_serving serving.cpp)
target_link_libraries(fit_serving PRIVATE autotune_api fmt::fmt)
autotune_options(fit_serving)
