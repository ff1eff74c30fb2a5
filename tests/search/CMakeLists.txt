autotune_test(search SOURCES search_test.cpp LIBRARIES autotune_api autotune_output)
