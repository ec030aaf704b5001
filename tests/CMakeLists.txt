find_package(doctest REQUIRED)
find_path(RANDOM123_INCLUDE_DIR Random123/philox.h REQUIRED)

add_subdirectory(emulator)

file(GLOB support CONFIGURE_DEPENDS support/*.cc)
file(GLOB tests CONFIGURE_DEPENDS */*_test.cc)
add_executable(trainback_tests ${support} ${tests})
target_include_directories(trainback_tests SYSTEM PRIVATE ${RANDOM123_INCLUDE_DIR})
target_link_libraries(trainback_tests PRIVATE
  trainback_debug trainback_emulated_cuda doctest::doctest nlohmann_json::nlohmann_json
  ${LMDB_LIBRARY} ZLIB::ZLIB ${CMAKE_DL_LIBS})
target_compile_definitions(trainback_tests PRIVATE
  DOCTEST_CONFIG_SUPER_FAST_ASSERTS
  TRAINBACK_PROGRAM="$<TARGET_FILE:trainback>"
  EMULATED_PROGRAM="$<TARGET_FILE:trainback_emulated>"
  CHECK_PTX_PROGRAM="${PROJECT_SOURCE_DIR}/scripts/check-ptx"
  CUSTOM_STAGE_PROGRAM="$<TARGET_FILE:custom_stage>"
  CUSTOM_LAYER_PROGRAM="$<TARGET_FILE:custom_layer>")
set_source_files_properties(debug/verbs_test.cc end_to_end/docs_test.cc end_to_end/own_loop_test.cc
  end_to_end/surface_test.cc PROPERTIES COMPILE_DEFINITIONS OWN_LOOP_PROGRAM="$<TARGET_FILE:own_loop>")
set_source_files_properties(support/text.cc PROPERTIES
  COMPILE_DEFINITIONS SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")
set_source_files_properties(api/surface_test.cc PROPERTIES INCLUDE_DIRECTORIES ${PROJECT_SOURCE_DIR}/api)
target_sources(trainback_tests PRIVATE $<TARGET_OBJECTS:trainback_library>)
# The tests themselves take longer to optimize than to run.
target_compile_options(trainback_tests PRIVATE -O0)
add_dependencies(trainback_tests trainback trainback_emulated custom_layer custom_stage own_loop)

foreach(source IN LISTS tests)
  file(RELATIVE_PATH path ${CMAKE_CURRENT_SOURCE_DIR} ${source})
  string(REPLACE "_test.cc" "" name ${path})
  add_test(NAME ${name} COMMAND trainback_tests --source-file=*/tests/${path})
  set_tests_properties(${name} PROPERTIES TIMEOUT 1800 FAIL_REGULAR_EXPRESSION "test cases: +0 ")
endforeach()

add_test(NAME project/dependencies COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}
         -P ${CMAKE_CURRENT_SOURCE_DIR}/project/dependencies.cmake)
add_test(NAME project/dependencies_can_fail COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}
         -DSCRATCH=${CMAKE_CURRENT_BINARY_DIR}/planted_sources
         -P ${CMAKE_CURRENT_SOURCE_DIR}/project/dependencies_can_fail.cmake)
if(NOT TRAINBACK_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
  add_test(NAME project/installed COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/project/installed
           ${PROJECT_BINARY_DIR} ${CMAKE_CXX_COMPILER})
endif()

set(mpirun "")
if(MPI_C_FOUND AND MPIEXEC_EXECUTABLE AND NOT TRAINBACK_SANITIZE STREQUAL thread)
  set(mpirun ${MPIEXEC_EXECUTABLE})
else()
  set_tests_properties(end_to_end/processes PROPERTIES DISABLED ON)
endif()
set_source_files_properties(support/program.cc PROPERTIES
  COMPILE_DEFINITIONS MPIRUN_PROGRAM="${mpirun}")
set_source_files_properties(snapshot/formats_test.cc PROPERTIES
  COMPILE_DEFINITIONS FORMAT_SAMPLES="${CMAKE_CURRENT_SOURCE_DIR}/formats")
