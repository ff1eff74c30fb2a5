autotune_folder(
  autotune_serving
  cache.cpp
  constants.cpp
  engine.cpp
  estimate.cpp
  group_rules.cpp
  load.cpp
  memory.cpp
  pools.cpp
  replica.cpp
  rules.cpp
  search.cpp
  settings.cpp
  step_time.cpp
  weights.cpp)
target_link_libraries(autotune_serving PUBLIC autotune_model)
