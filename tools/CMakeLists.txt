file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
# The tests link these with an emulated GPU too.
add_library(trainback_tools OBJECT ${sources})
target_link_libraries(trainback_tools PUBLIC
  trainback_debug trainback_mpi CLI11::CLI11 nlohmann_json::nlohmann_json ZLIB::ZLIB)

add_executable(trainback)
target_link_libraries(trainback PRIVATE trainback_tools trainback_cuda)
set_target_properties(trainback PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
