# engine/cuda compiled for the host, and the program with that in place of the real back end.
file(GLOB emulator CONFIGURE_DEPENDS *.cc)
file(GLOB kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/engine/cuda/*.cu)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
get_directory_property(host_sources DIRECTORY ${PROJECT_SOURCE_DIR}/engine/cuda
                       DEFINITION host_sources)

add_library(trainback_emulated_cuda STATIC ${emulator} ${kernels} ${host_sources})
target_include_directories(trainback_emulated_cuda PUBLIC include)
target_include_directories(trainback_emulated_cuda SYSTEM PRIVATE ${xxhash_INCLUDE_DIRS})
target_link_libraries(trainback_emulated_cuda PUBLIC trainback_engine)
target_compile_options(trainback_emulated_cuda
  PUBLIC -Wno-unknown-pragmas
  PRIVATE -fno-tree-vectorize -Werror=unused-result)

add_executable(trainback_emulated)
target_link_libraries(trainback_emulated PRIVATE trainback_tools trainback_emulated_cuda)
set_target_properties(trainback_emulated PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
