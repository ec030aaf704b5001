add_library(trainback_snapshot STATIC
  bundle_file.cc
  codec.cc
  digest.cc
  dtype.cc
  failure.cc
  files.cc
  hash.cc
  internal/bases.cc
  internal/container.cc
  internal/lmdb_reader.cc
  internal/lmdb_writer.cc
  internal/manifest.cc
  internal/messages.cc
  internal/planes.cc
  internal/run_layout.cc
  internal/run_messages.cc
  internal/stored_snapshot.cc
  journal.cc
  memory.cc
  parallel.cc
  run_check.cc
  run_folder.cc
  run_writer.cc
  snapshot_reader.cc
  snapshot_writer.cc
  state.cc
  step_marker.cc)
target_include_directories(trainback_snapshot PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(trainback_snapshot
  PUBLIC fmt::fmt Threads::Threads
  PRIVATE trainback_schema PkgConfig::lmdb PkgConfig::zstd)
set_source_files_properties(digest.cc internal/planes.cc PROPERTIES COMPILE_OPTIONS -O3)

set(widths baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
  list(APPEND widths avx2 avx512f)
endif()
foreach(width IN LISTS widths)
  add_library(trainback_xxh3_${width} OBJECT internal/xxh3.cc)
  target_include_directories(trainback_xxh3_${width} PRIVATE ${PROJECT_SOURCE_DIR})
  target_include_directories(trainback_xxh3_${width} SYSTEM PRIVATE ${xxhash_INCLUDE_DIRS})
  target_compile_definitions(trainback_xxh3_${width} PRIVATE TRAINBACK_XXH3_TABLE=kXxh3_${width})
  # GCC 12 warns about its own AVX-512 headers.
  target_compile_options(trainback_xxh3_${width} PRIVATE
    $<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized -Wno-maybe-uninitialized>
    -O3 $<$<NOT:$<STREQUAL:${width},baseline>>:-m${width}>)
  target_sources(trainback_snapshot PRIVATE $<TARGET_OBJECTS:trainback_xxh3_${width}>)
endforeach()
