# A user's project. With FETCH_FROM, a git URL, it builds trainback; otherwise it finds it installed.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

if(FETCH_FROM)
  include(FetchContent)
  FetchContent_Declare(trainback GIT_REPOSITORY ${FETCH_FROM} GIT_TAG ${FETCH_TAG})
  FetchContent_MakeAvailable(trainback)
else()
  find_package(trainback 0.1 REQUIRED)
endif()

file(GLOB sources *.cc)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE trainback::trainback)
endforeach()
