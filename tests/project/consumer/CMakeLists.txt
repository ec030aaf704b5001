# A user's project. page.cmake and my_trainer.cc come from the blocks of docs/cpp.md.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

add_executable(my_trainer my_trainer.cc)
include(page.cmake)

add_executable(custom_layer custom_layer.cc)
target_link_libraries(custom_layer PRIVATE trainback::trainback)
