autotune_test(export SOURCES megatron_test.cpp shell_test.cpp
  LIBRARIES autotune_export autotune_input)
