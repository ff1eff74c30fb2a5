# autotune::autotune, the one library that users link. It is shared, so that they need none of the
# libraries behind it to build.
add_library(autotune_library SHARED)
add_library(autotune::autotune ALIAS autotune_library)
foreach(folder model_core job api formats output calibrate)
  target_sources(autotune_library PRIVATE $<TARGET_OBJECTS:autotune_${folder}>)
  target_link_libraries(autotune_library PRIVATE autotune_${folder})
endforeach()
file(GLOB public_headers CONFIGURE_DEPENDS include/autotune/*.h)
target_sources(autotune_library PUBLIC FILE_SET HEADERS BASE_DIRS include FILES ${public_headers})
target_compile_features(autotune_library PUBLIC cxx_std_20)
set_target_properties(autotune_library PROPERTIES OUTPUT_NAME autotune EXPORT_NAME autotune)
if(NOT SKBUILD) # a wheel cannot hold the links between the names
  set_target_properties(autotune_library
                        PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
endif()
