autotune_test(rl SOURCES drain_test.cpp phases_test.cpp rl_search_test.cpp LIBRARIES autotune_api autotune_output)
