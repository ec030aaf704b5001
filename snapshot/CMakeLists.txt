file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
add_library(trainback_snapshot STATIC ${sources})
target_link_libraries(trainback_snapshot
  PUBLIC trainback_base
  PRIVATE trainback_schema ${LMDB_LIBRARY} PkgConfig::zstd)
target_include_directories(trainback_snapshot SYSTEM PRIVATE ${LMDB_INCLUDE_DIR})
set_source_files_properties(state/digest.cc file/internal/planes.cc PROPERTIES COMPILE_OPTIONS -O3)
