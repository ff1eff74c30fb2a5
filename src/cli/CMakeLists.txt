find_package(CLI11 REQUIRED)

autotune_folder(autotune_verbs console.cpp estimate.cpp export.cpp ranks.cpp search.cpp)
target_link_libraries(autotune_verbs PUBLIC autotune_output PRIVATE autotune_api autotune_export)

add_executable(autotune main.cpp)
target_compile_definitions(autotune PRIVATE AUTOTUNE_VERSION="${PROJECT_VERSION}")
target_link_libraries(autotune PRIVATE autotune_verbs CLI11::CLI11)
autotune_warnings(autotune)
