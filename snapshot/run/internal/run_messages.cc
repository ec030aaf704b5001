#include "snapshot/run/internal/run_messages.h"

namespace trainback::internal {
namespace {

Facts facts_from(capnp::List<schema::Fact>::Reader in) {
  Facts facts;
  for (const auto fact : in) facts[from_message(fact.getName())] = from_message(fact.getValue());
  return facts;
}

void fill_in(const Facts& facts, capnp::List<schema::Fact>::Builder out) {
  unsigned position = 0;
  for (const auto& [name, value] : facts) {
    auto fact = out[position++];
    fact.setName(as_text(name));
    fact.setValue(as_text(value));
  }
}

Launch launch_from(schema::Launch::Reader in) {
  if (in.getStep() < 0) throw Damage("a launch has an impossible step");
  Launch launch{.step = in.getStep(),
                .environment = environment_from(facts_from(in.getEnvironment())),
                .settings = facts_from(in.getSettings()),
                .packages = facts_from(in.getPackages()),
                .sources = facts_from(in.getSources())};
  for (const uint64_t hash : in.getArgumentHashes()) launch.argument_hashes.push_back(hash);
  for (const auto change : in.getChanges()) launch.changes.push_back(from_message(change));
  return launch;
}

void fill_in(const Launch& launch, schema::Launch::Builder out) {
  out.setStep(launch.step);
  const Facts environment = to_facts(launch.environment);
  fill_in(environment, out.initEnvironment(environment.size()));
  fill_in(launch.settings, out.initSettings(launch.settings.size()));
  fill_in(launch.packages, out.initPackages(launch.packages.size()));
  fill_in(launch.sources, out.initSources(launch.sources.size()));
  out.setArgumentHashes(kj::arrayPtr(launch.argument_hashes.data(), launch.argument_hashes.size()));
  auto changes = out.initChanges(launch.changes.size());
  for (unsigned i = 0; i < changes.size(); ++i) changes.set(i, as_text(launch.changes[i]));
}

}  // namespace

RunInfo from_message(schema::RunInfo::Reader in) {
  RunInfo info;
  info.client = from_message(in.getClient());
  info.run_file = from_message(in.getRunFile());
  info.data_folder = from_message(in.getDataFolder());
  info.edition = static_cast<Edition>(in.getEdition());
  const Facts facts = facts_from(in.getEnvironment());
  info.environment = environment_from(facts);
  info.fork = fork_from(facts);
  info.source_texts = facts_from(in.getSourceTexts());
  for (const auto launch : in.getLaunches()) info.launches.push_back(launch_from(launch));
  for (const auto file : in.getDataFiles()) {
    info.data_files.push_back({from_message(file.getName()), file.getBytes(), file.getHashedBytes(),
                               from_message(file.getHash()), file.getModified()});
  }
  return info;
}

void to_message(const RunInfo& info, schema::RunInfo::Builder out) {
  out.setClient(as_text(info.client));
  out.setRunFile(as_text(info.run_file));
  out.setDataFolder(as_text(info.data_folder));
  out.setEdition(static_cast<uint8_t>(info.edition));
  const Facts facts = to_facts(info.environment, info.fork);
  fill_in(facts, out.initEnvironment(facts.size()));
  fill_in(info.source_texts, out.initSourceTexts(info.source_texts.size()));
  auto launches = out.initLaunches(info.launches.size());
  for (unsigned i = 0; i < launches.size(); ++i) fill_in(info.launches[i], launches[i]);
  auto files = out.initDataFiles(info.data_files.size());
  unsigned position = 0;
  for (const DataFile& data_file : info.data_files) {
    auto file = files[position++];
    file.setName(as_text(data_file.name));
    file.setBytes(data_file.bytes);
    file.setHashedBytes(data_file.hashed_bytes);
    to_message(data_file.hash, file.initHash());
    file.setModified(data_file.modified);
  }
}

RecordedFailure from_message(schema::Failure::Reader in) {
  RecordedFailure recorded;
  if (in.getKind() > schema::Failure::Kind::SIGNAL) throw Damage("its kind is unknown");
  if (in.getStep() < 0 || in.getStep() == kEndless) throw Damage("its step is impossible");
  recorded.failure = {.kind = static_cast<FailureKind>(in.getKind()),
                      .step = in.getStep(),
                      .where = from_message(in.getWhere()),
                      .message = from_message(in.getMessage()),
                      .expected = from_message(in.getExpected()),
                      .actual = from_message(in.getActual())};
  for (const auto record : in.getRecords()) {
    recorded.failure.records.push_back(
        {from_message(record.getFile()), record.getIndex(), record.getOffset()});
  }
  recorded.entry = from_message(in.getEntry());
  if (in.getOnset() >= 0 && in.getOnset() <= in.getStep()) recorded.onset = in.getOnset();
  for (const auto text : in.getQuoted()) recorded.quoted.push_back(from_message(text));
  return recorded;
}

void to_message(const RecordedFailure& recorded, schema::Failure::Builder out) {
  const Failure& failure = recorded.failure;
  out.setKind(static_cast<schema::Failure::Kind>(failure.kind));
  out.setStep(failure.step);
  out.setWhere(as_text(failure.where));
  out.setMessage(as_text(failure.message));
  out.setExpected(as_text(failure.expected));
  out.setActual(as_text(failure.actual));
  auto records = out.initRecords(failure.records.size());
  unsigned position = 0;
  for (const RecordOrigin& origin : failure.records) {
    auto record = records[position++];
    record.setFile(as_text(origin.file));
    record.setIndex(origin.index);
    record.setOffset(origin.offset);
  }
  to_message(recorded.entry, out.initEntry());
  out.setOnset(recorded.onset.value_or(-1));
  auto quoted = out.initQuoted(recorded.quoted.size());
  for (unsigned i = 0; i < quoted.size(); ++i) quoted.set(i, as_text(recorded.quoted[i]));
}

}  // namespace trainback::internal
