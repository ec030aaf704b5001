add_subdirectory(isolation)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
# The tests link these with an emulated GPU too.
add_library(trainback_tools OBJECT ${sources})
target_link_libraries(trainback_tools PUBLIC
  trainback_engine trainback_isolation trainback_mpi CLI11::CLI11 nlohmann_json::nlohmann_json
  PkgConfig::dw PkgConfig::spng ZLIB::ZLIB)
target_include_directories(trainback_tools SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})

add_executable(trainback)
target_link_libraries(trainback PRIVATE trainback_tools trainback_cuda)
set_target_properties(trainback PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
