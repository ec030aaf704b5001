// Markers in the data and the arguments reach no bundle without data, no report of one, and no text
// for pasting.
#include "snapshot/run/bundle_file.h"
#include "tests/support/formats.h"
#include "tests/support/program.h"

namespace trainback::testing {
namespace {

const std::string kMarker = "HUSH";

struct Sharing : Scratch {
  Path data = path() / (kMarker + "-data");
  std::string run_file = data / "run.toml";
  std::string folder = path() / (kMarker + "-run");
  std::string file = path() / "failure.tbk";
  std::string page = path() / "report.html";

  Sharing() { std::filesystem::create_directory(data); }

  // Every entry decompressed, with its path.
  std::string bundled() const {
    const Snapshot whole = read_snapshot(file);
    std::string all;
    for (const auto& [name, entry] : whole.state.entries()) (all += name) += text_of(entry.bytes);
    return all;
  }

  std::string bundle(const std::string& from, Words options) const {
    options.insert(options.begin(), {"bundle", from, "-o", file});
    const Finished made = plain(options);
    REQUIRE_MESSAGE(made.exit_code == 0, made.out, made.log);
    return made.out;
  }

  std::string report(const std::string& of, Words options = {}) const {
    options.insert(options.begin(), {"report", of, "-o", page});
    REQUIRE(plain(options).exit_code == 0);
    return contents_of(page);
  }

  static bool has(const std::string& text, const std::string& part = kMarker) {
    return text.find(part) != std::string::npos;
  }
};

struct BadCell : Sharing {
  BadCell() {
    std::string rows = "x,y\n";
    for (int i = 0; i < 200; ++i) rows += (i == 77 ? kMarker : std::to_string(i % 3)) + ",1\n";
    overwrite(data / "line.csv", rows);
    overwrite(run_file, R"(epochs = 1
      data = { format = "csv", files = "line.csv", pipeline = [{ op = "batch", size = 10 }] }
      model = { input = "x", target = "y", loss = "mean_squared_error", layers = [{ type = "dense", units = 1 }] }
      optimizer = { type = "sgd", lr = 0.01 })");
    failed = run({"train", run_file, "--out", folder});
    REQUIRE_MESSAGE(has(failed.text("/failure/message")), failed.out);
  }

  void check_keeps_quiet_and_replays(const std::string& from) const {
    CHECK_FALSE(has(bundle(from, {"--no-data"})));
    CHECK_FALSE(has(bundled()));
    CHECK_FALSE(has(report(file)));
    CHECK_FALSE(has(report(file, {"--data", data})));
    CHECK_HAS(contents_of(page), "reproduced bit for bit");
    const Finished again = run({"replay", file, "--data", data});
    CHECK(again.text("/reproduced") == "identical");
    CHECK(again.json["failure"] == failed.json["failure"]);
  }

  Finished failed;
};

TEST_CASE_FIXTURE(BadCell, "a message that quotes a cell is left out, also of a bundle's bundle") {
  CHECK(has(bundle(folder, {})));
  CHECK(has(bundled()));
  CHECK(has(report(file)));
  const std::string whole = path() / "whole.tbk";
  std::filesystem::rename(file, whole);
  check_keeps_quiet_and_replays(folder);
  check_keeps_quiet_and_replays(whole);
}

TEST_CASE_FIXTURE(BadCell, "a fork's parent and the paths that --set gave are masked") {
  const std::string fork = path() / "fork";
  REQUIRE(run({"fork", folder, "--at", "3", "--out", fork, "--set", "model.init=" + kMarker,
               "--set", "optimizer.lr=0.02"})
              .exit_code == 0);
  failed = run({"resume", fork});
  CHECK(has(plain({"inspect", fork}).out));
  check_keeps_quiet_and_replays(fork);
  CHECK_HAS(contents_of(page), "optimizer.lr=0.02");
}

// Documents of ids, which are packed into rows and then shuffled.
struct PackedRows : Sharing {
  static constexpr int64_t kId = 201;
  const std::string marker = raw(std::vector{kId, kId + 1, kId + 2});

  PackedRows() {
    write_documents(0);
    overwrite(run_file, R"(epochs = 2
      [data]
      format = "tfrecord"
      payload = "bytes"
      files = "documents"
      pipeline = [{ op = "decode_raw", field = "value", dtype = "uint8" }, { op = "shuffle", buffer = 5 },
                  { op = "pack", field = "value", length = 8 }, { op = "shuffle", buffer = 20 },
                  { op = "batch", size = 4 }]
      [model]
      input = "value"
      target = "next"
      loss = "cross_entropy"
      layers = [{ type = "embedding", vocabulary = 256, width = 4 }, { type = "dense", units = 256 }]
      [optimizer]
      type = "sgd"
      lr = 0.1)");
  }

  void write_documents(int shift) const {
    std::vector<std::string> documents(60);
    for (size_t i = 0; i < documents.size(); ++i) {
      for (size_t at = 0; at < i * 7 % 45; ++at) {
        documents[i] += static_cast<char>(at % 5 < 3 ? kId + at % 5 : i + at + shift);
      }
    }
    overwrite(data / "documents", gzipped(tfrecords(documents)));
  }
};

TEST_CASE_FIXTURE(PackedRows, "packed rows are blank, and are cut from the data again") {
  REQUIRE(run({"train", run_file, "--out", folder}).exit_code == 0);
  for (const int from : {0, 7, 38}) {
    const Words stretch{"--from", std::to_string(from), "--to", std::to_string(from + 30)};
    CHECK_HAS(bundle(folder, stretch), "of packed rows in data/");
    CHECK(has(bundled(), marker));
    Words without = stretch;
    without.emplace_back("--no-data");
    const std::string listing = bundle(folder, without);
    CHECK_HAS(listing, "withheld  data/next_batch/bytes");
    CHECK_FALSE(has(listing, "of packed rows"));
    CHECK_FALSE(has(bundled(), marker));
    CHECK(run({"inspect", file}).digest() ==
          run({"inspect", folder, "--step", stretch[1]}).digest());
    const Finished again = run({"replay", file, "--data", data});
    CHECK_MESSAGE(again.text("/reproduced") == "identical", again.out);
    CHECK(again.number("/verified_steps") == 30);
    CHECK(again.digest() == run({"inspect", folder, "--step", stretch[3]}).digest());
  }
  write_documents(1);
  const Finished changed = run({"replay", file, "--data", data});
  CHECK(changed.exit_code == 2);
  CHECK_HAS(changed.text("/message"), "cannot be cut again");
}

TEST_CASE_FIXTURE(PackedRows, "so are those of an extended engine, whose arguments are masked") {
  const Words program{CUSTOM_STAGE_PROGRAM, run_file, folder};
  const auto with_program = [&](Words words) {
    words.emplace_back("--");
    words.insert(words.end(), program.begin(), program.end());
    return words;
  };
  REQUIRE(Program(program).wait().exit_code == 0);
  bundle(folder, with_program({"--from", "9", "--to", "14"}));
  CHECK(has(bundled(), marker));
  const std::string listing =
      bundle(folder, with_program({"--from", "9", "--to", "14", "--no-data"}));
  CHECK_HAS(listing, "trainback replay failure.tbk -- custom_stage '***' '***'\n");
  CHECK_FALSE(has(bundled(), marker));
  CHECK_FALSE(has(bundled()));
  CHECK_FALSE(has(report(file, with_program({}))));
  CHECK(plain(with_program({"replay", file, "--json"})).text("/reproduced") == "identical");
}

TEST_CASE_FIXTURE(BadCell, "source goes into a bundle only on request, and is listed") {
  bundle(folder, {});
  Bundle with_source = read_bundle(file);
  with_source.info.launches = {{.sources = {{"train.py", "a1"}}}};
  with_source.info.source_texts = {{"a1", "print('SOURCE')"}};
  const std::string whole = path() / "whole.tbk";
  write_bundle(whole, with_source);
  CHECK_HAS(bundle(whole, {}), "the names and hashes of 1 source file");
  CHECK_FALSE(has(bundled(), "SOURCE"));
  bundle(whole, {"--with-source"});
  CHECK(has(bundled(), "SOURCE"));
  CHECK_HAS(plain({"inspect", file}).out, "source    1 text in full: train.py");
}

}  // namespace
}  // namespace trainback::testing
