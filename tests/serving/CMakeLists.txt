autotune_test(serving SOURCES properties_test.cpp serving_test.cpp LIBRARIES autotune_api autotune_output)
