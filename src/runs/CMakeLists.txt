autotune_folder(
  autotune_runs
  learn.cpp
  log_lines.cpp
  megatron_log.cpp
  run_facts.cpp
  run_log.cpp
  run_table.cpp
  runs_json.cpp
  runs_report.cpp
  titan_log.cpp
  trial_command.cpp)
target_link_libraries(autotune_runs PRIVATE autotune_api autotune_import autotune_output
                                            autotune_profile autotune_tuning)
