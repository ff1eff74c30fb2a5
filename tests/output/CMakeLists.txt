autotune_test(output SOURCES report_test.cpp text_test.cpp
  LIBRARIES autotune_output autotune_input)
