#include "snapshot/run/bundle_file.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "schema/bundle.capnp.h"
#include "snapshot/file/internal/manifest.h"
#include "snapshot/run/internal/run_messages.h"

namespace trainback {
namespace {

using internal::from_message;
using internal::to_message;

constexpr std::string_view kPrefix = "@bundle/";
constexpr std::string_view kBatches = "@bundle/batches/";
const std::string kDescription = "@bundle/description";
constexpr int64_t kMaxStep = int64_t{1} << 62;

Buffer describe(const Bundle& bundle) {
  capnp::MallocMessageBuilder message;
  auto out = message.initRoot<schema::Bundle>();
  to_message(bundle.info, out.initInfo());
  if (bundle.failure) to_message(*bundle.failure, out.initFailure());
  out.setEnd(bundle.end);
  out.setMinimized(bundle.minimized);
  out.setContents(static_cast<schema::Bundle::Contents>(bundle.contents));
  auto withheld = out.initWithheld(bundle.withheld.size());
  for (unsigned i = 0; i < withheld.size(); ++i) {
    withheld.set(i, internal::as_text(bundle.withheld[i]));
  }
  if (!bundle.withheld.empty()) to_message(bundle.start.digest, out.initWholeDigest());
  auto steps = out.initSteps(bundle.journal.steps.size());
  unsigned position = 0;
  for (const auto& [step, entry] : bundle.journal.steps) {
    steps[position].setStep(step);
    to_message(entry, steps[position++].initEntry());
  }
  auto digests = out.initDigests(bundle.journal.digests.size());
  position = 0;
  for (const auto& [step, digest] : bundle.journal.digests) {
    digests[position].setStep(step);
    to_message(digest, digests[position++].initDigest());
  }
  return internal::serialize(message);
}

void read_description(schema::Bundle::Reader in, Bundle& bundle) {
  bundle.info = from_message(in.getInfo());
  bundle.info.data_folder.clear();  // A stranger's bundle must not point at local files.
  if (in.hasFailure()) bundle.failure = from_message(in.getFailure());
  bundle.end = in.getEnd();
  bundle.minimized = in.getMinimized();
  if (in.getContents() <= schema::Bundle::Contents::WITHHELD) {
    bundle.contents = static_cast<Contents>(in.getContents());
  }
  for (const auto path : in.getWithheld()) bundle.withheld.push_back(from_message(path));
  if (!bundle.withheld.empty()) bundle.start.digest = from_message(in.getWholeDigest());
  if (bundle.end < bundle.start.step || bundle.end > kMaxStep ||
      (bundle.failure && bundle.failure->failure.step != bundle.end)) {
    throw Damage("its steps do not fit together");
  }
  for (const auto step : in.getSteps()) {
    if (step.getStep() < 0 || step.getStep() >= bundle.end) throw Damage("it has a stray step");
    bundle.journal.steps[step.getStep()] = from_message(step.getEntry());
  }
  for (const auto saved : in.getDigests()) {
    bundle.journal.digests[saved.getStep()] = from_message(saved.getDigest());
  }
}

bool describes_bundle(const internal::Manifest& manifest) {
  return std::ranges::count(manifest.entries, kDescription, &internal::StoredEntry::path) > 0;
}

// `path` is "STEP/NAME".
void add_batch_entry(std::string_view path, const Entry& entry, Bundle& bundle) {
  int64_t step = -1;
  path.remove_prefix(std::from_chars(path.begin(), path.end(), step).ptr - path.begin());
  if (step < bundle.start.step || step > bundle.end || !path.starts_with('/')) {
    throw Damage("it has a stray batch");
  }
  // Every entry here is incidental, so an entry's own flag is kept in its name.
  const bool incidental = path.starts_with("/?");
  bundle.batches[step].add(std::string(path.substr(incidental ? 2 : 1)), entry).incidental =
      incidental;
}

}  // namespace

void write_bundle(const Path& path, const Bundle& bundle) {
  Snapshot whole = bundle.start;
  const Buffer description = describe(bundle);
  whole.state.add(kDescription, {DType::kUInt8, {std::ssize(description)}, description})
      .incidental = true;
  for (const auto& [step, batch] : bundle.batches) {
    for (const auto& [name, entry] : batch.entries()) {
      whole.state
          .add(fmt::format("{}{}/{}{}", kBatches, step, entry.incidental ? "?" : "", name), entry)
          .incidental = true;
    }
  }
  write_snapshot(path, whole);
}

bool is_plain_snapshot(const Path& path) {
  return path_exists(path) && !is_folder(path) &&
         !describes_bundle(internal::read_manifest(InputFile(path)));
}

Bundle read_bundle(const Path& path) {
  const internal::Manifest manifest = internal::read_manifest(InputFile(path));
  if (!describes_bundle(manifest)) {
    throw Error("{} is a snapshot, which holds one state; name its run's folder, or a bundle",
                path.string());
  }
  if (!manifest.summary.bases.empty() || manifest.more_parts > 0 || !manifest.slice_files.empty()) {
    throw Damage("{} is damaged: it refers to other files, and a bundle stands alone",
                 path.string());
  }
  Snapshot snapshot = read_snapshot(path);
  const State whole = std::exchange(snapshot.state, {});
  Bundle bundle{.start = std::move(snapshot)};
  try {
    internal::parse(whole.at(kDescription).bytes, [&](capnp::MessageReader& message) {
      read_description(message.getRoot<schema::Bundle>(), bundle);
    });
    for (const auto& [name, entry] : whole.entries()) {
      if (!name.starts_with(kPrefix)) {
        bundle.start.state.add(name, entry);
      } else if (!entry.incidental) {
        throw Damage("its digest covers more than its state");
      } else if (name.starts_with(kBatches)) {
        add_batch_entry(std::string_view(name).substr(kBatches.size()), entry, bundle);
      }
    }
  } catch (const Error& error) {
    throw Damage("{} is damaged: {}", path.string(), error.what());
  }
  return bundle;
}

}  // namespace trainback
