autotune_test(
  profiler
  SOURCES fit_test.cpp kernels_test.cpp layers_test.cpp measuring_test.cpp ranks_test.cpp
          readers_test.cpp
  LIBRARIES autotune_api autotune_store Threads::Threads)
