autotune_folder(autotune_profiler EXCEPT cuda/)
target_link_libraries(autotune_profiler PUBLIC autotune_model autotune_text
                      PRIVATE Eigen3::Eigen Threads::Threads)

if(AUTOTUNE_CUDA_FOUND)
  add_subdirectory(cuda)
endif()
