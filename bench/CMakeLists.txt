add_executable(bench_ulps EXCLUDE_FROM_ALL ulps.cc)
target_link_libraries(bench_ulps PRIVATE trainback_engine)

add_executable(bench_pipeline EXCLUDE_FROM_ALL pipeline.cc)
target_link_libraries(bench_pipeline PRIVATE trainback_engine)

add_executable(bench_store EXCLUDE_FROM_ALL store.cc)
target_link_libraries(bench_store PRIVATE trainback_engine nlohmann_json::nlohmann_json)

add_executable(bench_manifest EXCLUDE_FROM_ALL manifest.cc)
target_link_libraries(bench_manifest PRIVATE trainback_snapshot)

add_executable(bench_products EXCLUDE_FROM_ALL products.cc)
target_link_libraries(bench_products PRIVATE trainback_engine PkgConfig::hwy)
