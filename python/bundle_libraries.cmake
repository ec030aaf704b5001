# Copies the shared libraries that the module and the command need into the wheel, but for those
# that every Linux has. Runs at install time, with `module`, `command` and `patchelf` set.
#
# The copies get names of their own. A process holds one library of a name, and a framework may
# need another version of it.
file(GET_RUNTIME_DEPENDENCIES
  MODULES ${module}
  EXECUTABLES ${command}
  RESOLVED_DEPENDENCIES_VAR libraries
  PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+|z)\\.so")

# Each library keeps its own licence. The fetched toolchain's are in place by now, and on Debian and
# Ubuntu a system library's comes with its package.
function(copy_licence library to)
  execute_process(COMMAND dpkg-query --search */${library} OUTPUT_VARIABLE owner ERROR_QUIET)
  string(REGEX MATCH "^[^:]*" owner "${owner}")
  if(EXISTS /usr/share/doc/${owner}/copyright)
    file(COPY_FILE /usr/share/doc/${owner}/copyright ${to})
  endif()
endfunction()

set(package "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/trainback")
cmake_path(GET module FILENAME module_name)
set(binaries ${package}/${module_name} ${package}/bin/trainback)
file(MAKE_DIRECTORY ${package}/lib)
foreach(library IN LISTS libraries)
  cmake_path(GET library FILENAME name)
  set(copy ${package}/lib/trainback-${name})
  file(COPY_FILE ${library} ${copy})
  execute_process(COMMAND ${patchelf} --set-soname trainback-${name} ${copy}
                  COMMAND_ERROR_IS_FATAL ANY)
  if(NOT EXISTS ${package}/licences)
    copy_licence(${name} ${copy}.copyright)
  endif()
  list(APPEND binaries ${copy})
  list(APPEND renamings --replace-needed ${name} trainback-${name})
endforeach()

foreach(binary IN LISTS binaries)
  cmake_path(GET binary PARENT_PATH folder)
  file(RELATIVE_PATH way ${folder} ${package}/lib)
  execute_process(COMMAND ${patchelf} ${renamings} ${binary} COMMAND_ERROR_IS_FATAL ANY)
  # The newer kind of search path would hide the interpreter's own. A conda environment's PyTorch
  # would then find the system's older libstdc++ already loaded.
  execute_process(COMMAND ${patchelf} --force-rpath --set-rpath $ORIGIN/${way} ${binary}
                  COMMAND_ERROR_IS_FATAL ANY)
endforeach()
