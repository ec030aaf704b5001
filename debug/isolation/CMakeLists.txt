file(GLOB sources CONFIGURE_DEPENDS *.cc)
# Apart from the rest of debug/, since the kernel's headers define macros with common names.
add_library(trainback_isolation STATIC ${sources})
target_link_libraries(trainback_isolation PUBLIC trainback_base)
