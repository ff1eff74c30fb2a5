autotune_test(output SOURCES job_json_test.cpp report_test.cpp text_test.cpp
  LIBRARIES autotune_output autotune_job)
