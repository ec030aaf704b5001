cmake_minimum_required(VERSION 3.25)
# C is enabled because Cap'n Proto's package file cannot find libatomic without it.
project(trainback VERSION 0.2.0 LANGUAGES C CXX
  DESCRIPTION "Snapshots a training run and replays it from any step, bit for bit")

option(TRAINBACK_TESTS "Build the tests and the examples" ${PROJECT_IS_TOP_LEVEL})
option(TRAINBACK_INSTALL "Make rules to install and package" ${PROJECT_IS_TOP_LEVEL})
option(TRAINBACK_WERROR "Treat compiler warnings as errors" OFF)
option(TRAINBACK_PYTHON "Build the Python extension; pip turns this on" OFF)
option(TRAINBACK_CUDA "Build the CUDA back end where nvcc is found" ON)
option(TRAINBACK_MPI "Let the command run under mpirun, if MPI is found" ON)
set(TRAINBACK_SANITIZE "" CACHE STRING "Value for -fsanitize, such as address,undefined")

include(cmake/settings.cmake)
include(cmake/dependencies.cmake)

add_subdirectory(schema)
add_subdirectory(base)
add_subdirectory(snapshot)
add_subdirectory(replay)
add_subdirectory(engine)
add_subdirectory(debug)
add_subdirectory(tools)

if(TRAINBACK_PYTHON)
  add_subdirectory(python)
endif()
if(TRAINBACK_TESTS OR NOT TRAINBACK_PYTHON)
  add_subdirectory(api)
  if(TRAINBACK_INSTALL)
    include(cmake/install.cmake)
  endif()
endif()

if(TRAINBACK_TESTS)
  enable_testing()
  add_subdirectory(bench)
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()

if(NOT CMAKE_BUILD_TYPE STREQUAL Debug)
  include(cmake/unity.cmake)
endif()
