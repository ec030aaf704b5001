# Copies the shared libraries that the module and the command need into the wheel, but for those
# that every Linux has. Runs at install time, with `module` and `command` set.
file(GET_RUNTIME_DEPENDENCIES
  MODULES ${module}
  EXECUTABLES ${command}
  RESOLVED_DEPENDENCIES_VAR libraries
  PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+|z)\\.so")
set(folder "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/trainback/lib")
file(MAKE_DIRECTORY ${folder})
foreach(library IN LISTS libraries)
  cmake_path(GET library FILENAME name)
  file(COPY_FILE ${library} ${folder}/${name})  # Through links, which a wheel cannot hold.
endforeach()
