add_library(trainback_replay STATIC
  background_writer.cc
  cadence.cc
  dataset_record.cc
  divergence.cc
  drive.cc
  environment.cc
  outcome.cc
  recorder.cc
  replayer.cc
  session.cc)
target_link_libraries(trainback_replay PUBLIC trainback_snapshot)
set_source_files_properties(environment.cc PROPERTIES
  COMPILE_DEFINITIONS TRAINBACK_VERSION="${PROJECT_VERSION}")
