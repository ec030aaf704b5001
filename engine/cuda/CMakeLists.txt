# trainback_cuda is the back end where nvcc can build it, and a stub elsewhere.
file(GLOB host_sources CONFIGURE_DEPENDS *.cc)
list(FILTER host_sources EXCLUDE REGEX "/no_cuda.cc$")

# All machine code is made from one PTX, which scripts/check-ptx reads, and which newer GPUs compile
# for themselves.
set(nvcc_flags -std=c++20 -O2 -DNDEBUG -ccbin ${CMAKE_CXX_COMPILER} -I${PROJECT_SOURCE_DIR}
  --extended-lambda --expt-relaxed-constexpr
  --fmad=false --ftz=false --prec-div=true --prec-sqrt=true
  -Xcompiler=-fPIC,-ffp-contract=off
  --gpu-architecture=compute_75 --gpu-code=compute_75,sm_75,sm_80,sm_86,sm_89,sm_90)
if(TRAINBACK_WERROR)
  list(APPEND nvcc_flags --Werror=all-warnings)
endif()

set(usable OFF)
if(TRAINBACK_CUDA AND NOT TRAINBACK_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
  find_package(CUDAToolkit 12 QUIET)
  if(CUDAToolkit_FOUND AND CUDAToolkit_NVCC_EXECUTABLE AND TARGET CUDA::cudart_static)
    # Each nvcc takes only some host compilers.
    execute_process(
      COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} ${nvcc_flags} -x cu -E /dev/null
      RESULT_VARIABLE failed OUTPUT_QUIET ERROR_VARIABLE why)
    if(failed)
      message(WARNING "Building without CUDA, since nvcc fails: ${why}")
    else()
      set(usable ON)
    endif()
  endif()
endif()

if(NOT usable)
  add_library(trainback_cuda STATIC no_cuda.cc)
  target_link_libraries(trainback_cuda PUBLIC trainback_engine)
  return()
endif()

file(GLOB kernels CONFIGURE_DEPENDS *.cu)
foreach(source IN LISTS kernels)
  get_filename_component(name ${source} NAME_WE)
  set(stem ${CMAKE_CURRENT_BINARY_DIR}/${name})
  add_custom_command(
    OUTPUT ${stem}.o ${PROJECT_BINARY_DIR}/ptx/${name}.ptx
    COMMAND ${CMAKE_COMMAND} -E make_directory ${stem}.kept ${PROJECT_BINARY_DIR}/ptx
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} ${nvcc_flags} --keep --keep-dir ${stem}.kept
            -MD -MF ${stem}.d -c ${source} -o ${stem}.o
    COMMAND ${CMAKE_COMMAND} -E copy ${stem}.kept/${name}.ptx ${PROJECT_BINARY_DIR}/ptx/
    COMMAND ${CMAKE_COMMAND} -E rm -r ${stem}.kept
    DEPENDS ${source}
    DEPFILE ${stem}.d
    COMMENT "Building CUDA object engine/cuda/${name}.o"
    VERBATIM)
  list(APPEND objects ${stem}.o)
endforeach()

add_library(trainback_cuda STATIC ${host_sources} ${objects})
target_include_directories(trainback_cuda SYSTEM PRIVATE ${xxhash_INCLUDE_DIRS})
# The static runtime looks for the driver only when it is first called.
target_link_libraries(trainback_cuda PUBLIC trainback_engine PRIVATE CUDA::cudart_static)
