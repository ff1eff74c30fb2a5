autotune_folder(
  autotune_verbs
  bench.cpp
  calibrate.cpp
  console.cpp
  estimate.cpp
  export.cpp
  fit.cpp
  import.cpp
  interrupt.cpp
  layers_report.cpp
  price.cpp
  probe.cpp
  profile.cpp
  python.cpp
  ranks.cpp
  report_file.cpp
  search.cpp
  self_check.cpp
  sweep.cpp
  tune.cpp)
target_link_libraries(autotune_verbs PUBLIC autotune_output autotune_profile
                      PRIVATE autotune_api autotune_import autotune_report autotune_runs)

add_library(autotune_main OBJECT main.cpp)
target_compile_definitions(autotune_main PRIVATE AUTOTUNE_VERSION="${PROJECT_VERSION}")
target_link_libraries(autotune_main PUBLIC autotune_verbs PRIVATE CLI11::CLI11)
autotune_options(autotune_main)

add_executable(autotune cuda_beside.cpp)
target_link_libraries(autotune PRIVATE autotune_main)
autotune_options(autotune)

# The same command, with the libraries whose loading would slow the planner's start.
if(TARGET autotune_cuda)
  add_executable(autotune-cuda cuda_linked.cpp)
  target_link_libraries(autotune-cuda PRIVATE autotune_main autotune_cuda)
  autotune_options(autotune-cuda)
endif()
