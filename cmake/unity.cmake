# Most of a build's time would go into reading the same headers again. So files are compiled several
# at once, which asks that two files of one library do not give the same name to things in their
# unnamed namespaces. A debug build compiles each alone, and so rebuilds less.
set_target_properties(
  trainback_base trainback_snapshot trainback_replay trainback_engine trainback_debug trainback_tools
  trainback_isolation
  PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 20)
if(TRAINBACK_PYTHON)
  set_target_properties(_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 8)
endif()
# These two compile the same kernels, each with helpers of its own.
set_source_files_properties(engine/kernels/simd.cc engine/kernels/reference.cc
  TARGET_DIRECTORY trainback_engine PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# GCC 12 crashes in this pass when it compiles the vector kernels for TSan.
if(TRAINBACK_SANITIZE STREQUAL thread AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  set_source_files_properties(engine/kernels/simd.cc
    TARGET_DIRECTORY trainback_engine PROPERTIES COMPILE_OPTIONS -fno-tree-sra)
endif()

# clang-tidy cannot read GCC's precompiled headers, so the build that it goes by has none.
if(TRAINBACK_TESTS AND TRAINBACK_SANITIZE)
  target_precompile_headers(trainback_tests PRIVATE
    <algorithm> <filesystem> <thread> <fmt/format.h> <fmt/ranges.h> <nlohmann/json.hpp>)
endif()
