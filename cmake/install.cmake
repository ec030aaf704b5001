# What `cmake --install` and `cpack` put in place. The wheel's part is in python/.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/trainback)
write_basic_package_version_file(trainbackConfigVersion.cmake COMPATIBILITY SameMajorVersion)

install(TARGETS trainback)
install(TARGETS trainback_library EXPORT trainback INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT trainback NAMESPACE trainback:: FILE trainbackTargets.cmake
        DESTINATION ${package_folder})
install(FILES cmake/trainbackConfig.cmake ${PROJECT_BINARY_DIR}/trainbackConfigVersion.cmake
        DESTINATION ${package_folder})
install(FILES README.md TYPE DOC)
install(FILES LICENSE TYPE DOC RENAME copyright)
install(DIRECTORY docs examples TYPE DOC PATTERN __pycache__ EXCLUDE PATTERN CMakeLists.txt EXCLUDE)

install(CODE "
  set(source_folder \"${PROJECT_SOURCE_DIR}\")
  set(staged \"${PROJECT_BINARY_DIR}/staged\")
  set(include_folder \"${CMAKE_INSTALL_INCLUDEDIR}\")
  set(data_folder \"${CMAKE_INSTALL_DATADIR}\")
  set(command \"$<TARGET_FILE:trainback>\")")
install(SCRIPT cmake/install_headers.cmake)
if(NOT CMAKE_CROSSCOMPILING)
  install(SCRIPT cmake/install_completions.cmake)
endif()

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_PACKAGE_CONTACT "The trainback project")
  set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "${PROJECT_DESCRIPTION}")
  set(CPACK_PACKAGE_DESCRIPTION "The trainback command, and the C++ library with its headers.")
  set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/package)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION science)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)  # Which also has it run ldconfig.
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS libfmt-dev)
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS "dataset-fashion-mnist, gdb, openmpi-bin")
  include(CPack)
endif()
