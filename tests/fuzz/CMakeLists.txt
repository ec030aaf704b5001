# A project of its own, since libFuzzer needs clang. scripts/fuzz builds it.
cmake_minimum_required(VERSION 3.25)
project(trainback_fuzz LANGUAGES C CXX)

set(root ${CMAKE_CURRENT_SOURCE_DIR}/../..)
set(TRAINBACK_SANITIZE address,undefined)
add_compile_options(-fsanitize=fuzzer-no-link)
# First, since Cap'n Proto's package cannot be found again in a folder below one that has it.
add_subdirectory(${root} trainback EXCLUDE_FROM_ALL)
include(${root}/cmake/settings.cmake)
include(${root}/cmake/dependencies.cmake)

file(GLOB parsers CONFIGURE_DEPENDS ${root}/engine/data/io/*.cc ${root}/engine/data/sources/*.cc)
set(support
  engine/config/settings.cc engine/data/numbers.cc engine/data/packed_fields.cc
  engine/data/record.cc engine/data/source.cc
  snapshot/dtype.cc snapshot/files.cc snapshot/hash.cc)
list(TRANSFORM support PREPEND ${root}/)
add_library(parsers STATIC ${parsers} ${support})
target_include_directories(parsers PUBLIC ${root})
target_link_libraries(parsers PUBLIC
  Eigen3::Eigen FastFloat::fast_float fmt::fmt PkgConfig::isal ZLIB::ZLIB)

foreach(width IN ITEMS baseline avx2 avx512f)  # All three are the plain code here.
  add_library(xxh3_${width} OBJECT ${root}/snapshot/internal/xxh3.cc)
  target_include_directories(xxh3_${width} PRIVATE ${root})
  target_compile_definitions(xxh3_${width} PRIVATE TRAINBACK_XXH3_TABLE=kXxh3_${width})
  target_compile_options(xxh3_${width} PRIVATE -O0)
  target_sources(parsers PRIVATE $<TARGET_OBJECTS:xxh3_${width}>)
endforeach()

foreach(format IN ITEMS tfrecord payload idx npy csv lmdb webdataset)
  add_executable(fuzz_${format} fuzz_source.cc)
  target_compile_definitions(fuzz_${format} PRIVATE FUZZED_FORMAT="${format}")
  target_link_libraries(fuzz_${format} PRIVATE parsers -fsanitize=fuzzer)
endforeach()

# This one replays what it reads, and so takes the whole engine.
add_executable(fuzz_bundle fuzz_bundle.cc)
target_link_libraries(fuzz_bundle PRIVATE trainback_engine -fsanitize=fuzzer)

foreach(format IN ITEMS snapshot journal)
  add_executable(fuzz_${format} fuzz_store.cc)
  target_compile_definitions(fuzz_${format} PRIVATE
    FUZZED_FORMAT="${format}" FUZZED_BASES="${root}/tests/formats/1/leaning/snapshots")
  target_link_libraries(fuzz_${format} PRIVATE trainback_snapshot trainback_schema -fsanitize=fuzzer)
endforeach()
