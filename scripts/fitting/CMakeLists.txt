autotune_folder(autotune_fitting EXCEPT "main|print_constants|serving|rl")
target_link_libraries(autotune_fitting PUBLIC autotune_api)

add_executable(fit_constants main.cpp)
target_link_libraries(fit_constants PRIVATE autotune_fitting fmt::fmt)
autotune_options(fit_constants)

add_executable(print_constants print_constants.cpp)
target_link_libraries(print_constants PRIVATE autotune_fitting fmt::fmt)
autotune_options(print_constants)

foreach(kind serving rl)
  add_executable(fit_${kind} ${kind}.cpp)
  target_link_libraries(fit_${kind} PRIVATE autotune_fitting fmt::fmt)
  autotune_options(fit_${kind})
endforeach()
