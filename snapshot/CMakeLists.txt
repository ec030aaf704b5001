add_library(trainback_snapshot STATIC
  codec.cc
  digest.cc
  dtype.cc
  failure.cc
  files.cc
  hash.cc
  internal/container.cc
  internal/lmdb.cc
  internal/messages.cc
  internal/run_layout.cc
  journal.cc
  memory.cc
  run_folder.cc
  run_writer.cc
  snapshot_file.cc
  state.cc)
target_include_directories(trainback_snapshot PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(trainback_snapshot
  PUBLIC fmt::fmt Threads::Threads
  PRIVATE trainback_schema PkgConfig::lmdb PkgConfig::xxhash PkgConfig::zstd)
if(TRAINBACK_XXH_DISPATCH)
  set_source_files_properties(hash.cc PROPERTIES COMPILE_DEFINITIONS TRAINBACK_XXH_DISPATCH)
endif()
