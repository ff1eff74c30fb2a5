autotune_folder(autotune_verbs EXCEPT "main|cuda_")
target_link_libraries(autotune_verbs PUBLIC autotune_output autotune_store
                      PRIVATE autotune_api autotune_calibrate autotune_formats)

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
