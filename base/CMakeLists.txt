file(GLOB sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "/xxh3.cc$")
add_library(trainback_base STATIC ${sources})
target_include_directories(trainback_base PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(trainback_base PUBLIC ${TRAINBACK_FMT} Threads::Threads)

set(widths baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
  list(APPEND widths avx2 avx512f)
endif()
foreach(width IN LISTS widths)
  add_library(trainback_xxh3_${width} OBJECT xxh3.cc)
  target_include_directories(trainback_xxh3_${width} PRIVATE ${PROJECT_SOURCE_DIR})
  target_include_directories(trainback_xxh3_${width} SYSTEM PRIVATE ${xxhash_INCLUDE_DIRS})
  target_compile_definitions(trainback_xxh3_${width} PRIVATE TRAINBACK_XXH3_TABLE=kXxh3_${width})
  # GCC 12 warns about its own AVX-512 headers.
  target_compile_options(trainback_xxh3_${width} PRIVATE
    $<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized -Wno-maybe-uninitialized>
    -O3 $<$<NOT:$<STREQUAL:${width},baseline>>:-m${width}>)
  target_sources(trainback_base PRIVATE $<TARGET_OBJECTS:trainback_xxh3_${width}>)
endforeach()
