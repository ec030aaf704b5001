foreach(name IN ITEMS custom_layer custom_stage own_loop)
  add_executable(${name} ${name}.cc)
  target_link_libraries(${name} PRIVATE trainback::trainback)
endforeach()
target_compile_options(own_loop PRIVATE -g1 -O0)  # For a backtrace with every frame and its line.
