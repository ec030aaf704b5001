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

foreach(format IN ITEMS tfrecord payload idx npy csv lmdb webdataset)
  add_executable(fuzz_${format} fuzz_source.cc)
  target_compile_definitions(fuzz_${format} PRIVATE FUZZED_FORMAT="${format}")
  target_link_libraries(fuzz_${format} PRIVATE trainback_engine -fsanitize=fuzzer)
endforeach()

add_executable(fuzz_bundle fuzz_bundle.cc)
target_link_libraries(fuzz_bundle PRIVATE trainback_debug -fsanitize=fuzzer)

foreach(format IN ITEMS snapshot journal)
  add_executable(fuzz_${format} fuzz_store.cc)
  target_compile_definitions(fuzz_${format} PRIVATE
    FUZZED_FORMAT="${format}" FUZZED_BASES="${root}/tests/formats/1/leaning/snapshots")
  target_link_libraries(fuzz_${format} PRIVATE trainback_snapshot trainback_schema -fsanitize=fuzzer)
endforeach()
