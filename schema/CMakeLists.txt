capnp_generate_cpp(sources headers bundle.capnp journal.capnp manifest.capnp run.capnp)
add_library(trainback_schema STATIC ${sources})
target_include_directories(trainback_schema SYSTEM PUBLIC ${PROJECT_BINARY_DIR})
target_link_libraries(trainback_schema PUBLIC CapnProto::capnp)
