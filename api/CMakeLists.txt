# Shared, so that a program needs the headers of none of our libraries but fmt.
add_library(trainback_library SHARED engine.cc loop.cc)
add_library(trainback::trainback ALIAS trainback_library)
set_target_properties(trainback_library PROPERTIES
  EXPORT_NAME trainback
  OUTPUT_NAME trainback
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
target_include_directories(trainback_library PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}> $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
target_link_libraries(trainback_library PUBLIC fmt::fmt PRIVATE trainback_debug)
# The headers declare functions that the files here never call.
set_target_properties(trainback_library PROPERTIES
  LINK_LIBRARY_OVERRIDE "WHOLE_ARCHIVE,trainback_engine,trainback_replay,trainback_snapshot,trainback_base")
target_compile_features(trainback_library PUBLIC cxx_std_20)
# A layer's bits would otherwise depend on whether the compiler fuses its multiplies and adds.
target_compile_options(trainback_library INTERFACE $<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off>)
