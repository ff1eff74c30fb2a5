autotune_folder(
  autotune_serving
  cache.cpp
  constants.cpp
  estimate.cpp
  group_rules.cpp
  load.cpp
  memory.cpp
  replica.cpp
  rules.cpp
  search.cpp
  step_time.cpp
  weights.cpp)
target_link_libraries(autotune_serving PUBLIC autotune_model)
