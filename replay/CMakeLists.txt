file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
add_library(trainback_replay STATIC ${sources})
target_link_libraries(trainback_replay PUBLIC trainback_snapshot PRIVATE nlohmann_json::nlohmann_json)
set_source_files_properties(verify/launches.cc PROPERTIES
  COMPILE_DEFINITIONS TRAINBACK_VERSION="${PROJECT_VERSION}")
