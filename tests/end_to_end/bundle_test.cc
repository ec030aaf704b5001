#include <cmath>

#include "snapshot/run/bundle_file.h"
#include "tests/support/planted.h"

namespace trainback::testing {
namespace {

using namespace std::string_literals;

struct Bundling : PlantedRun {
  std::string file = path() / "failure.tbk";

  Finished bundle(Words options = {}) const {
    options.insert(options.begin(), {"bundle", folder, "-o", file});
    const Finished made = run(options);
    REQUIRE_MESSAGE(made.exit_code == 0, made.out, made.log);
    return made;
  }

  void delete_run_and_data() const {
    std::filesystem::remove_all(folder);
    std::filesystem::remove_all(data);
  }

  Finished check_fails_alone(const Finished& failed) const {
    delete_run_and_data();
    const Finished again = run({"replay", file, "--threads", "3", "--isa", "scalar"});
    CHECK_MESSAGE(again.exit_code == 1, again.out, again.log);
    CHECK(again.text("/reproduced") == "identical");
    CHECK(again.json["failure"] == failed.json["failure"]);
    CHECK(again.digest() == failed.digest());
    return again;
  }

  void rewrite(const std::function<void(Bundle&)>& alter) const {
    Bundle read = read_bundle(file);
    alter(read);
    write_bundle(file, read);
  }
};

TEST_CASE_FIXTURE(Bundling, "a bundle fails alike with no run and no data, and passes once fixed") {
  const Finished failed = train_into_shape_error({"--threads", "1"});
  CHECK_HAS(failed.log, "trainback bundle " + folder);
  const Finished made = bundle();
  CHECK(made.json["bundle"]["records"] ==
        run({"records", folder, "--step", std::to_string(failed.number("/step"))}).json["records"]);
  CHECK_HAS(plain({"bundle", folder, "-o", file}).out, "trainback replay failure.tbk\n");
  CHECK(contents_of(file).find(path().string()) == std::string::npos);
  check_fails_alone(failed);
  CHECK(run({"replay", file, "--set", "data.on_bad_record=skip"}).exit_code == 0);
  CHECK(run({"inspect", file}).json["failure"] == failed.json["failure"]);
  CHECK(run({"verify", file}).digest() == failed.digest());
  CHECK(run({"replay", file, "--to", "999"}).exit_code == 2);
}

TEST_CASE_FIXTURE(Bundling, "minimized, it holds the one record, of whatever kind the fault is") {
  Words options;
  SUBCASE("shape") { write_image_run(data, change("image", std::string(30, 'x'))); }
  SUBCASE("label") { write_image_run(data, change("label", std::vector<int64_t>{4})); }
  SUBCASE("checksum") { flip_byte(data / kBadFile, offset_of(data / kBadFile, kBadIndex) + 40); }
  SUBCASE("NaN") {
    write_image_run(data, with_floats(NAN));
    options = {"--set", "model.input=x"};
  }
  const Finished failed = train(options);
  const Finished made = bundle({"--minimize"});
  CHECK(made.number("/bundle/count") == 1);
  check_blames_the_record(made.json["bundle"]["records"]);
  check_fails_alone(failed);
  CHECK(run({"replay", file, "--set", "data.on_bad_record=skip"}).exit_code == 0);
}

TEST_CASE_FIXTURE(Bundling, "a bad validation record comes along") {
  write_image_run(data, change("label", std::vector<int64_t>{-1}, kShards));
  const Finished failed = train();
  CHECK(bundle({"--minimize"}).number("/bundle/count") == 2);
  check_fails_alone(failed);
}

TEST_CASE_FIXTURE(Bundling, "it starts before the weights were ruined, so a lower rate is a fix") {
  const Finished failed = train({"--set", "optimizer.lr=1e30"});
  CHECK(bundle().number("/bundle/from") == 0);
  CHECK(check_fails_alone(failed).number("/verified_steps") == 1);
  CHECK(run({"replay", file, "--set", "optimizer.lr=0.01"}).exit_code == 0);
}

TEST_CASE_FIXTURE(Bundling, "a stretch over an epoch's end has the run's digest at every state") {
  train({"--set", "optimizer.schedule=cosine", "--set", "shards=3", "--set",
         "data.pipeline.5={op='random_flip', field='image'}"});
  bundle({"--from", "11", "--to", "22"});
  const std::string middle = run({"inspect", folder, "--step", "14"}).digest();
  const std::string last = run({"inspect", folder, "--step", "22"}).digest();
  CHECK(run({"diff", folder, file}).exit_code == 0);
  delete_run_and_data();
  const Finished again = run({"replay", file});
  CHECK(again.text("/reproduced") == "identical");
  CHECK(again.number("/verified_steps") == 11);
  CHECK(again.digest() == last);
  CHECK(run({"inspect", file, "--step", "14"}).digest() == middle);
}

TEST_CASE_FIXTURE(Bundling, "without data it holds no record, and reads only where it is told to") {
  const Finished failed = train_into_shape_error();
  CHECK(bundle({"--no-data"}).number("/bundle/count") == 0);
  CHECK(read_bundle(file).batches.empty());
  CHECK_HAS(run({"replay", file}).text("/message"), "--data");
  CHECK(run({"replay", file, "--data", data}).json["failure"] == failed.json["failure"]);

  const std::string whole = contents_of(run_file);
  const Path empty = path() / "empty";
  std::filesystem::create_directory(empty);
  for (const std::string& start : {data.string() + "/", "../data/"s, ".*/data/"s}) {
    rewrite([&](Bundle& bundle) {
      bundle.info.data_folder = data.string();
      (bundle.info.run_file = whole).insert(whole.find("train-*"), start);
    });
    CHECK(run({"replay", file}).exit_code == 2);
    CHECK_HAS(run({"replay", file, "--data", empty}).text("/message"), "leads out of --data");
  }
}

TEST_CASE_FIXTURE(Bundling, "a stranger's bundle leads to no file, starts nothing and stays text") {
  const Finished failed = train_into_shape_error();
  bundle();
  delete_run_and_data();
  const std::string mark = path() / "started";
  rewrite([&](Bundle& bundle) {
    std::string& text = bundle.info.run_file;
    text.insert(text.find("train-*"), "/no/such/folder/");
    text.insert(text.find("input ="), "init = '/no/such/weights'\n");
    bundle.info.environment.command = "touch " + mark;
    bundle.info.environment.facts["\x1b[2J"] = "\x1b]0;title\x07";
  });
  const Hash128 before = hash_of_folder(path());
  CHECK(run({"replay", file}).json["failure"] == failed.json["failure"]);
  CHECK(plain({"inspect", file}).out.find('\x1b') == std::string::npos);
  CHECK(hash_of_folder(path()) == before);

  rewrite([](Bundle& bundle) { bundle.info.client = "python"; });
  CHECK_HAS(run({"replay", file}).text("/message"), "name it after --");
  CHECK_FALSE(path_exists(mark));
}

TEST_CASE_FIXTURE(Bundling, "records that falsely claim to be packed rows are still named") {
  const Finished failed = train_into_shape_error();
  bundle();
  rewrite([](Bundle& bundle) {
    State& batch = bundle.batches.rbegin()->second;
    State forged;
    for (const auto& [name, entry] : batch.entries()) {
      if (name != "records/form") forged.add(name, entry);
    }
    forged.put("records/form", std::vector<uint8_t>(batch.at("records/form").bytes.size(), 1));
    batch = std::move(forged);
  });
  const Finished again = run({"replay", file});
  CHECK_MESSAGE(again.exit_code == 1, again.out);
  CHECK(again.json["failure"] == failed.json["failure"]);
}

TEST_CASE_FIXTURE(Bundling, "damage and other kinds of file are refused by name") {
  train_into_shape_error();
  bundle();
  const std::string whole = contents_of(file);
  for (const size_t at : {size_t{2}, whole.size() / 2, whole.size() - 30}) {
    overwrite(file, whole);
    flip_byte(file, at);
    CHECK(run({"verify", file}).exit_code == 1);
    CHECK_HAS(run({"replay", file}).text("/message"), "failure.tbk");
  }
  overwrite(file, whole);
  rewrite([](Bundle& bundle) { bundle.end += 5; });
  CHECK_HAS(run({"verify", file}).text("/message"), "do not fit");
  overwrite(file, "\x80\x04K\x01.");  // The number 1, pickled.
  CHECK_HAS(run({"replay", file}).text("/message"), "is not a trainback");
  CHECK_HAS(run({"replay", folder + "/snapshots/000000000000.tbs"}).text("/message"),
            "is a snapshot");
}

}  // namespace
}  // namespace trainback::testing
