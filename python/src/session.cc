// ProgramSession, with a Python object as its client.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include "python/src/bindings.h"
#include "python/src/replay_methods.h"
#include "python/src/slices.h"
#include "replay/program/gpu_kernel.h"
#include "replay/program/lone_rank.h"
#include "replay/program/program_session.h"
#include "replay/verify/launches.h"

namespace trainback::python {
namespace {

constexpr const char* kClientName = "python";

// What a process tells the run of itself, and how it is to restart.
struct Startup {
  Facts environment;
  std::vector<std::string> command;
  Facts settings;
  Facts packages;
  Facts sources;  // Their texts, by name.
  std::optional<int64_t> snapshot;
  std::optional<int64_t> loaded;
  bool accept = false;
  bool deterministic = true;
  bool can_show_operators = false;
};

std::string hash_of(const std::string& text) { return hash128(bytes_of(text)).hex(); }

Facts hashes_of(Facts texts) {
  for (auto& [name, text] : texts) text = hash_of(text);
  return texts;
}

Facts by_hash(const Facts& texts) {
  Facts found;
  for (const auto& [name, text] : texts) found[hash_of(text)] = text;
  return found;
}

class PythonSession : public Client {
 public:
  PythonSession(const Path& folder, nb::object client, const Cadence& cadence,
                const Startup& startup, std::optional<Channel> channel)
      : client_(std::move(client)), loaded_step_(startup.loaded) {
    if (nb::object peers = nb::getattr(client_, "peers", nb::none()); !peers.is_none()) {
      peers_.emplace(std::move(peers));
    }
    const RestartOptions restart{
        .accept = startup.accept,
        .from = startup.snapshot,
        .arithmetic = startup.deterministic ? Arithmetic::kOnTheSameMachine : Arithmetic::kNowhere,
        .launch = Launch{.settings = startup.settings,
                         .packages = startup.packages,
                         .sources = hashes_of(startup.sources)},
        .source_texts = by_hash(startup.sources)};
    const ProgramOptions options{
        .info = {.client = kClientName, .environment = environment_from(startup.environment)},
        .recorder = {.cadence = cadence,
                     .requests = &requests_,
                     .notify = [this](const std::string& note) { client_.attr("notify")(note); },
                     .restart = restart},
        .explains_itself = true,
        .has_epochs = true,
        .can_show_operators = startup.can_show_operators,
        .command = startup.command};
    session_ = std::make_unique<ProgramSession>(folder, *this, options, std::move(channel));
    captured_.reset();
  }
  ~PythonSession() override { release(); }

  State capture() override {
    captured_ = client_.attr("capture")();
    return nb::cast<const PythonState&>(captured_).state;
  }
  State capture_early(PendingCopies& /*late*/) override {
    State state = capture();
    if (peers_) peers_->object().attr("keep_slices")();
    return state;
  }
  Peers* peers() override { return peers_ ? &*peers_ : nullptr; }
  bool restores_from_disk() const override { return true; }
  std::optional<int64_t> loaded_step() const override { return loaded_step_; }
  void restore(const State& state) override { client_.attr("restore")(PythonState(state)); }
  Metrics metrics() const override { return nb::cast<Metrics>(client_.attr("metrics")); }
  std::vector<RecordOrigin> last_batch() const override {
    return batch_.is_valid() ? nb::cast<const Records&>(batch_).origins
                             : std::vector<RecordOrigin>{};
  }

  ProgramSession& session() {
    if (!session_) throw Error("the session has ended");
    return *session_;
  }
  Requests& requests() { return requests_; }
  Probe* probe() { return session_ ? session_->step_options().probe : nullptr; }

  void begin_step(const JournalEntry& entry, nb::object records) {
    batch_ = std::move(records);
    session().begin_step(entry, nb::cast<const Records&>(batch_).origins);
  }

  bool report(const JournalEntry& entry, std::optional<Failure> failure) {
    session().report({entry, std::move(failure)});
    captured_.reset();
    return session().running();
  }

  void check_start(const std::vector<std::string>& objections, std::vector<std::string> suspects) {
    session().check_start(objections, std::move(suspects));
    captured_.reset();
  }

  void save_now() {
    if (Recorder* recorder = session().recorder()) recorder->save_now();
    captured_.reset();
  }

  void save_bookmark() {
    if (Recorder* recorder = session().recorder()) recorder->save_bookmark();
    captured_.reset();
  }

  void keep_failing_batch(const PythonState& batch) {
    if (Recorder* recorder = session().recorder()) {
      recorder->keep_failing_batch(with_indices(batch.state, last_batch()));
    }
  }

  // A recording rewinds a failing step to save the state before it, and a replay to check that.
  bool rewinds() {
    const Replayer* replayer = session().replayer();
    if (replayer == nullptr) return session().recorder() != nullptr;
    const ReplayerOptions& asked = replayer->options();
    return asked.verify && asked.shortcut && asked.shortcut->is_rewound;
  }

  int finish(std::optional<Untracked> untracked) {
    const Outcome outcome = session().finish(std::move(untracked).value_or(Untracked{}));
    const Replayer* replayer = session().replayer();
    const auto start = replayer != nullptr ? replayer->options().shortcut : std::nullopt;
    is_to_be_repeated = start && !shortfall_of(*start, outcome, replayer->options().verify).empty();
    return exit_code(outcome);
  }

  // After finish(): whether the command will start the script again, from an earlier state.
  bool is_to_be_repeated = false;

  std::optional<Failure> expected_failure() {
    const Replayer* replayer = session().replayer();
    if (replayer == nullptr || !replayer->recorded_failure()) return std::nullopt;
    return replayer->recorded_failure()->failure;
  }

  // Unlocks the run. A forked child has no writer thread to join, and no business with the files.
  void release() {
    if (::getpid() != process_) std::ignore = session_.release();
    if (std::unique_ptr<ProgramSession> ending = std::move(session_); ending && peers_) {
      const nb::gil_scoped_release writer_runs;  // The peers' calls need the interpreter's lock.
      ending.reset();
    }
    peers_.reset();
    captured_.reset();
    client_.reset();
  }

 private:
  pid_t process_ = ::getpid();
  nb::object client_;
  std::optional<int64_t> loaded_step_;
  nb::object captured_;  // Keeps what capture() lent in place until the session has used it.
  nb::object batch_;
  std::optional<PythonPeers> peers_;
  Requests requests_;
  std::unique_ptr<ProgramSession> session_;
};

void bind_channel(nb::module_& module) {
  const auto restores = [](const Channel& self) {
    const ProgramRequest request = self.request();
    return request.task == ProgramRequest::Task::kReplay ||
           (request.task == ProgramRequest::Task::kTrace && request.from);
  };
  const auto recorded_environment = [](const Channel& self) {
    const ProgramRequest request = self.request();
    if (request.task != ProgramRequest::Task::kReplay) return std::optional<Facts>();
    const Recording run = Recording::open(request.run);
    return std::optional(to_facts(launch_at(run.info(), replayed_step(request, run)).environment));
  };
  const auto lone_rank = [](const Channel& self) -> std::optional<int64_t> {
    const ProgramRequest request = self.request();
    if (request.task != ProgramRequest::Task::kReplay) return std::nullopt;
    return rank_to_stand_in_for(request, Recording::open(request.run));
  };
  const auto task = [](const Channel& self) {
    constexpr std::array<std::string_view, 3> kNames{"replay", "trace", "record"};
    return kNames.at(static_cast<size_t>(self.request().task));
  };
  nb::class_<Channel>(module, "Channel")
      .def_static("claim", ProgramSession::claim_channel)
      .def_static("recording_folder", ProgramSession::recording_folder, nb::arg(), nb::arg().none())
      .def_prop_ro("task", task)
      .def_prop_ro("restores", restores)
      .def("recorded_environment", recorded_environment)
      .def("replayed_edition",
           [](const Channel& self) {
             return static_cast<int>(Recording::open(self.request().run).info().edition);
           })
      .def("rank_to_stand_in_for", lone_rank)
      .def_prop_ro("debug", [](const Channel& self) { return self.request().debug; })
      .def("refuse",
           [](const Channel& self, std::string why) { self.send_reply({std::move(why)}); });
}

void bind_startup(nb::module_& module) {
  module.def("environment_accepts_changes", environment_accepts_changes);
  module.def("refuse_url", refuse_url);
  nb::class_<Startup>(module, "Startup")
      .def(nb::init<>())
      .def_rw("environment", &Startup::environment)
      .def_rw("command", &Startup::command)
      .def_rw("settings", &Startup::settings)
      .def_rw("packages", &Startup::packages)
      .def_rw("sources", &Startup::sources)
      .def_rw("snapshot", &Startup::snapshot, nb::arg().none())
      .def_rw("loaded", &Startup::loaded, nb::arg().none())
      .def_rw("accept", &Startup::accept)
      .def_rw("deterministic", &Startup::deterministic)
      .def_rw("can_show_operators", &Startup::can_show_operators);
  nb::class_<Untracked>(module, "Untracked")
      .def(nb::init<std::vector<std::string>, std::vector<std::string>, Facts,
                    std::vector<std::string>>());
}

}  // namespace

void bind_session(nb::module_& module) {
  using namespace nb::literals;
  using Self = PythonSession;
  module.attr("client_name") = kClientName;
  module.attr("gpu_kernel") = kGpuKernel;
  module.attr("unread_data") = nb::make_tuple(kUnreadData.sum, kUnreadData.weighted);
  bind_channel(module);
  bind_startup(module);
  module.def("parse_byte_count", parse_byte_count);
  nb::class_<Cadence>(module, "Cadence")
      .def(nb::init<>())
      .def_rw("every", &Cadence::every)
      .def_rw("seconds", &Cadence::seconds)
      .def_rw("keep", &Cadence::keep)
      .def_rw("budget", &Cadence::budget);
  nb::class_<Self> type(module, "Session");
  bind_replay_methods(type);
  type.def(nb::init<const Path&, nb::object, const Cadence&, const Startup&,
                    std::optional<Channel>>(),
           "folder"_a, "client"_a, "cadence"_a, "startup"_a, "channel"_a.none())
      .def_prop_ro("step", [](Self& self) { return self.session().step(); })
      .def("running", [](Self& self) { return self.session().running(); })
      .def("environment_changes", [](Self& self) { return self.session().environment_changes(); })
      .def("expected_failure", &Self::expected_failure)
      .def("begin_step", &Self::begin_step)
      .def("report", &Self::report, "entry"_a, "failure"_a = nb::none())
      .def("amend",
           [](Self& self, int64_t step, const JournalEntry& entry) {
             if (Recorder* recorder = self.session().recorder()) recorder->amend(step, entry);
           })
      .def("take_back",
           [](Self& self, int64_t step) {
             if (Recorder* recorder = self.session().recorder()) recorder->take_back(step);
           })
      .def("request_snapshot", [](Self& self) { self.requests().snapshot = true; })
      .def("request_stop", [](Self& self, int signal) { self.requests().stop_signal = signal; })
      .def("save_now", &Self::save_now)
      .def("save_bookmark", &Self::save_bookmark)
      .def("keep_failing_batch", &Self::keep_failing_batch)
      .def("abandon_state", [](Self& self) { self.session().abandon_state(); })
      .def("check_start", &Self::check_start)
      .def("repeating",
           [](Self& self) {
             const Recorder* recorder = self.session().recorder();
             return recorder != nullptr && recorder->repeating();
           })
      .def("stop_requested", [](Self& self) { return self.requests().stop_signal != 0; })
      .def("note_failure",
           [](Self& self, const JournalEntry& entry, const Failure& failure) {
             return self.session().note_failure({entry, failure});
           })
      .def("note_epoch",
           [](Self& self) {
             if (Tracer* tracer = self.session().tracer()) tracer->note_epoch();
           })
      .def("note_end",
           [](Self& self, bool capturable) {
             if (Tracer* tracer = self.session().tracer()) tracer->note_end(capturable);
           })
      .def("rewinds", &Self::rewinds)
      .def("wants_rewound_state",
           [](Self& self) {
             const Recorder* recorder = self.session().recorder();
             const Replayer* replayer = self.session().replayer();
             return (recorder != nullptr && recorder->wants_rewound_state()) ||
                    (replayer != nullptr && replayer->starts_rewound());
           })
      .def("keep_rewound_state",
           [](Self& self, const PythonState& state) {
             return self.session().recorder()->keep_rewound_state(state.state);
           })
      .def("finish", &Self::finish, nb::arg().none())
      .def_ro("is_to_be_repeated", &Self::is_to_be_repeated)
      .def("release", &Self::release);
}

}  // namespace trainback::python
