file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "/engine/cuda/[^/]*$")
list(FILTER sources EXCLUDE REGEX "/mpi_team.cc$")
add_library(trainback_engine STATIC ${sources})
target_link_libraries(trainback_engine
  PUBLIC trainback_replay Eigen3::Eigen
  PRIVATE PkgConfig::hwy PkgConfig::isal nlohmann_json::nlohmann_json tomlplusplus::tomlplusplus
          FastFloat::fast_float JPEG::JPEG trainback_spng ZLIB::ZLIB)

add_library(trainback_mpi STATIC parallel/mpi_team.cc)
target_link_libraries(trainback_mpi PUBLIC trainback_replay)
if(MPI_C_FOUND)
  target_link_libraries(trainback_mpi PRIVATE MPI::MPI_C)
  target_compile_definitions(trainback_mpi PRIVATE TRAINBACK_HAS_MPI OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
endif()

# GCC's vectorizer can fuse a multiply and an add even with -ffp-contract=off.
target_compile_options(trainback_engine PRIVATE -fno-tree-vectorize)

add_subdirectory(cuda)
