add_library(trainback_replay STATIC
  assignment.cc
  background_writer.cc
  cadence.cc
  dataset_record.cc
  divergence.cc
  drive.cc
  environment.cc
  outcome.cc
  program_session.cc
  recorder.cc
  replayer.cc
  retention.cc
  session.cc
  skips.cc
  snapshot_keeper.cc
  state_copier.cc
  tracer.cc)
target_link_libraries(trainback_replay PUBLIC trainback_snapshot PRIVATE nlohmann_json::nlohmann_json)
set_source_files_properties(environment.cc PROPERTIES
  COMPILE_DEFINITIONS TRAINBACK_VERSION="${PROJECT_VERSION}")
