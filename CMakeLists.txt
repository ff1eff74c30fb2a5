cmake_minimum_required(VERSION 3.25)
project(autotune VERSION 0.1.0 LANGUAGES CXX)

option(AUTOTUNE_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

include(cmake/folders.cmake)
include(cmake/cuda.cmake)

find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)

add_library(autotune_headers INTERFACE)
target_include_directories(autotune_headers INTERFACE include)
target_compile_features(autotune_headers INTERFACE cxx_std_20)

foreach(folder model search profiler src/input src/profile src/api src/output src/export src/cli)
  add_subdirectory(${folder})
endforeach()

if(AUTOTUNE_TESTS)
  add_subdirectory(benchmarks)
  add_subdirectory(fitting)
  enable_testing()
  add_subdirectory(tests)
endif()
