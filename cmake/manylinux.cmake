# The wheel's toolchain: the compiler, glibc 2.28 and the libraries that python/backend has fetched
# into the folder TRAINBACK_TOOLCHAIN_PREFIX.
set(prefix $ENV{TRAINBACK_TOOLCHAIN_PREFIX})
set(CMAKE_C_COMPILER ${prefix}/bin/${CMAKE_HOST_SYSTEM_PROCESSOR}-conda-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER ${prefix}/bin/${CMAKE_HOST_SYSTEM_PROCESSOR}-conda-linux-gnu-g++)
set(PKG_CONFIG_EXECUTABLE ${prefix}/bin/pkg-config CACHE FILEPATH "")
list(PREPEND CMAKE_PREFIX_PATH ${prefix})

# An old system's libstdc++ is too old, and a second shared one in a process would mix its symbols
# with a framework's. So the C++ runtime is linked statically, and so is each library that uses it.
foreach(kind EXE MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-static-libstdc++ -pthread -Wl,--as-needed")
endforeach()
set(TRAINBACK_FMT fmt::fmt-header-only)
foreach(name capnp kj)
  set(CapnProto_${name}_IMPORTED_LOCATION ${prefix}/lib/lib${name}.a CACHE FILEPATH "")
endforeach()

# The frameworks have this one too, and another version's decoder may give other pixels.
set(JPEG_LIBRARY ${prefix}/lib/libjpeg.a CACHE FILEPATH "")
