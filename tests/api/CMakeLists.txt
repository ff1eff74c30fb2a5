autotune_test(api SOURCES threads_test.cpp LIBRARIES autotune::autotune Threads::Threads)
autotune_test(features SOURCES borrowing_test.cpp common_sense_test.cpp defaults_test.cpp
              estimator_test.cpp features_test.cpp progress_test.cpp LIBRARIES autotune::autotune)
