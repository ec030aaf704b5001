add_subdirectory(isolation)

file(GLOB sources CONFIGURE_DEPENDS *.cc report/*.cc runners/*.cc search/*.cc)
add_library(trainback_debug STATIC ${sources})
target_link_libraries(trainback_debug
  PUBLIC trainback_engine
  PRIVATE trainback_isolation nlohmann_json::nlohmann_json PkgConfig::dw trainback_spng)
