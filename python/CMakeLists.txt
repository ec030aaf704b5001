find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NB_SUPPRESS_WARNINGS
  src/buckets.cc
  src/data.cc
  src/hashing.cc
  src/journal_columns.cc
  src/math_library.cc
  src/module.cc
  src/ops.cc
  src/random.cc
  src/ranks.cc
  src/reseeder.cc
  src/session.cc
  src/slices.cc
  src/state.cc
  src/store.cc
  src/tensor_view.cc
  src/turns.cc)
target_compile_options(nanobind-static PRIVATE -w)
target_link_libraries(_core PRIVATE trainback_engine)
# A framework may bring other versions of our static libraries, and of the templates we instantiate.
target_link_options(_core PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
add_custom_target(trainback_python DEPENDS _core trainback)

if(SKBUILD)
  find_program(PATCHELF patchelf REQUIRED)
  set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME python)
  install(TARGETS _core LIBRARY DESTINATION trainback)
  install(TARGETS trainback RUNTIME DESTINATION trainback/bin)
  install(PROGRAMS trainback-command DESTINATION ${SKBUILD_SCRIPTS_DIR} RENAME trainback)
  if(TRAINBACK_LICENCES)
    install(DIRECTORY ${TRAINBACK_LICENCES}/ DESTINATION trainback/licences)
  endif()
  install(CODE "
    set(patchelf \"${PATCHELF}\")
    set(module \"$<TARGET_FILE:_core>\")
    set(command \"$<TARGET_FILE:trainback>\")")
  install(SCRIPT bundle_libraries.cmake)
endif()
