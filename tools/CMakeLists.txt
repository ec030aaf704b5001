file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(trainback ${sources})
target_link_libraries(trainback PRIVATE
  trainback_engine CLI11::CLI11 nlohmann_json::nlohmann_json ZLIB::ZLIB)
set_target_properties(trainback PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
