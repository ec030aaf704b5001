#include <algorithm>

#include "snapshot/run/bundle_file.h"
#include "tests/support/installed.h"
#include "tests/support/planted.h"

namespace trainback::testing {
namespace {

const std::string kHostile = "<img src=x onerror=document.title='run'>\"'&amp;\x1b[2J";

struct Reporting : PlantedRun {
  std::string page = path() / "report.html";
  std::string csv = path() / "curves.csv";

  // A bundle of the shape error, with hostile text wherever text can be.
  std::string hostile_bundle() const {
    write_image_run(data, change("image", std::string(30, 'x')));
    std::filesystem::rename(data / kBadFile, data / ("train-2" + kHostile + ".tfrecord"));
    train();
    const std::string file = path() / "$(failure).tbk";
    run({"bundle", folder, "-o", file, "--from", "0"});
    Bundle bundle = read_bundle(file);
    bundle.info.environment.facts[kHostile] = kHostile;
    bundle.info.run_file += "# </pre><script>document.title='run'</script>\n";
    bundle.journal.steps.at(0).metrics = {{"=1+1", 1}, {kHostile, 2}};
    write_bundle(file, bundle);
    return file;
  }
};

TEST_CASE_FIXTURE(Reporting, "the page and the curves cover the run, and need no data to be made") {
  const Finished trained = train();
  const Finished made = run({"report", folder, "-o", page, "--csv", csv, "--seconds", "500"});
  CHECK(made.exit_code == 0);
  const std::string lines = contents_of(csv);
  CHECK(
      lines.starts_with("step,accuracy,epoch_loss,gradient_norm,loss,val_accuracy,val_loss\n0,,,"));
  CHECK(std::ranges::count(lines, '\n') == kStepsInRun + 1);
  CHECK_HAS(lines, fmt::format(",{},", trained.json["loss"].get<double>()));
  CHECK(lines.find(",,,,") == std::string::npos);  // Each step has its gradient's norm.
  CHECK_HAS(contents_of(page), "Snapshot of state 30");

  std::filesystem::remove_all(data);
  CHECK(run({"report", folder, "-o", page}).exit_code == 0);
  CHECK_HAS(contents_of(page), "The parts that need a replay are left out");
  CHECK(run({"report", folder}).exit_code == 2);
}

TEST_CASE_FIXTURE(Reporting, "the TensorBoard events are records with each step's loss") {
  const Finished trained = train({"--until", "5"});
  const std::string file =
      run({"report", folder, "--tensorboard", path() / "logs", "--seconds", "500"})
          .text("/written/0");
  CHECK_HAS(file, "logs/events.out.tfevents.");
  const Finished read = run({"records", file});
  CHECK(read.exit_code == 0);
  CHECK(read.number("/count") == 1 + 2 * 5);  // The version, then the norms and the losses.
  // The last event's step, and a summary with a value that has a tag and a float.
  Buffer ending;
  append(ending, bytes_of("\x10\x04\x2a\x0d\x0a\x0b\x0a\x04loss\x15"));
  append(ending, trained.json["loss"].get<float>());
  CHECK(contents_of(file).find(text_of(ending)) != std::string::npos);
}

TEST_CASE_FIXTURE(Reporting, "names stay text in the page and in the CSV") {
  const std::string file = hostile_bundle();
  CHECK(run({"report", file, "-o", page, "--csv", csv}).exit_code == 0);
  const std::string html = contents_of(page);
  for (const char* never : {"<script", "<img src=x", "\x1b", "http:", "https:"}) {
    CHECK_MESSAGE(html.find(never) == std::string::npos, never);
  }
  CHECK_HAS(html, "trainback replay &#39;$(failure).tbk&#39;");
  CHECK_HAS(contents_of(csv), ",'=1+1,");
  CHECK_HAS(contents_of(csv), R"(,"<img src=x onerror=document.title='run'>""'&amp;\x1b[2J",)");
}

// The page itself may run no script, so one that frames it does the looking.
constexpr std::string_view kViewer =
    R"(<iframe src="report.html" width="1100" height="900"></iframe>
<script>onload = () => {
  const page = frames[0].document, image = page.querySelector("img");
  const box = (name) => page.querySelector(name).getBoundingClientRect();
  const middle = (name) => Math.round(box(name).left + box(name).width / 2);
  document.body.textContent = "SEEN" + JSON.stringify({
    title: page.title, text: page.body.innerText.replace(/[<>&]/g, "_"), images: page.images.length,
    picture: [image.naturalWidth, image.naturalHeight], curve: box(".curve").width,
    curves: [...page.querySelectorAll("#timeline > svg .curve")].length,
    apart: Math.abs(middle(".failure") - middle("#timeline > svg .snapshot:last-of-type")),
    overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth}) + "SEEN";
}</script>)";

TEST_CASE_FIXTURE(Reporting,
                  "in a browser, the page shows the curves, the record and the command") {
  const std::string browser = find_program("chromium");
  if (browser.empty()) {
    MESSAGE("skipped: chromium is not installed (scripts/setup --lint installs it)");
    return;
  }
  hostile_bundle();
  run({"report", folder, "-o", page});
  overwrite(path() / "viewer.html", kViewer);
  const std::string dom =
      Program({browser, "--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage",
               "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND",
               "--allow-file-access-from-files", "--user-data-dir=" + (path() / "profile").string(),
               "--dump-dom", "file://" + (path() / "viewer.html").string()})
          .wait()
          .out;
  const size_t start = dom.find("SEEN{") + 4;
  REQUIRE_MESSAGE(dom.find("SEEN{") != std::string::npos, dom);
  const auto seen = nlohmann::json::parse(dom.substr(start, dom.rfind("SEEN") - start));
  CHECK_HAS(seen["title"], "failed in pipeline[4] reshape(image)");
  CHECK_HAS(seen["text"],
            "train-2_img src=x onerror=document.title='run'_\"'_amp;\\x1b[2J.tfrecord");
  CHECK_HAS(seen["text"], "trainback replay DIR");
  CHECK(seen["images"] == 1);
  CHECK(seen["picture"] == nlohmann::json{6, 6});
  CHECK(seen["curves"] == 2);
  CHECK(seen["curve"].get<double>() > 400);
  CHECK(seen["apart"].get<int>() <= 1);
  CHECK(seen["overflows"] == false);
}

}  // namespace
}  // namespace trainback::testing
