autotune_folder(autotune_cuda)

target_include_directories(autotune_cuda SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR} ${NCCL_INCLUDE_DIR}
                                                        ${CUDNN_FRONTEND_INCLUDE_DIR})
target_link_libraries(
  autotune_cuda
  PUBLIC autotune_profiler
  PRIVATE CUDA::cudart_static CUDA::cublasLt ${CUDNN_LIBRARY} ${NCCL_LIBRARY} ${NVRTC_LIBRARY})

# The frontend only builds graphs, outside every timed call, and is slow to optimize.
set_source_files_properties(
  attention.cpp PROPERTIES COMPILE_OPTIONS -O0 COMPILE_DEFINITIONS CUDNN_FRONTEND_SKIP_JSON_LIB)
