add_executable(custom_layer custom_layer.cc)
target_link_libraries(custom_layer PRIVATE trainback_engine)

add_executable(custom_stage custom_stage.cc)
target_link_libraries(custom_stage PRIVATE trainback_engine)

add_executable(own_loop own_loop.cc)
target_link_libraries(own_loop PRIVATE trainback_replay)
target_compile_options(own_loop PRIVATE -g1 -O0)  # For a backtrace with every frame and its line.
