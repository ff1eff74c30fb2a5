autotune_test(formats SOURCES megatron_test.cpp shell_test.cpp
  LIBRARIES autotune_formats autotune_job)
