if(Catch2_VERSION VERSION_LESS 3)
  add_library(autotune_catch STATIC main.cpp)
  target_link_libraries(autotune_catch PUBLIC Catch2::Catch2)
else()
  add_library(autotune_catch INTERFACE)
  target_link_libraries(autotune_catch INTERFACE Catch2::Catch2WithMain)
endif()

set(AUTOTUNE_TEST_SPEC "" CACHE STRING "Which test cases ctest runs, in the syntax of Catch2")
add_custom_target(cpp_tests)

# autotune_test(name SOURCES ... LIBRARIES ...): one executable, run from the project's root.
function(autotune_test name)
  cmake_parse_arguments(TEST "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(test_${name} ${TEST_SOURCES})
  set_target_properties(test_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                                ${PROJECT_BINARY_DIR}/tests)
  target_include_directories(test_${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(test_${name} PRIVATE autotune_catch fmt::fmt ${TEST_LIBRARIES})
  autotune_options(test_${name})
  add_test(NAME ${name} COMMAND test_${name} ${AUTOTUNE_TEST_SPEC}
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  add_dependencies(cpp_tests test_${name})
endfunction()

foreach(folder api model search search/tuning serving rl job output formats profiler oracle)
  add_subdirectory(${folder})
endforeach()
