#include "base/bucket.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>

#include "base/error.h"
#include "base/packer.h"

namespace trainback {
namespace {

constexpr size_t kMaxReadBytes = size_t{16} << 20;
constexpr uint64_t kMaxReplyBytes = uint64_t{1} << 30;

// The working folder leaves the path, since it may hold a stranger's files. Without the package the
// client ends in silence, and the caller says what is missing.
constexpr const char* kClientProgram = R"(
import sys
sys.path = [it for it in sys.path + sys.argv[1:] if it]
import importlib.util
if importlib.util.find_spec("trainback") and importlib.util.find_spec("trainback._buckets"):
    from trainback._buckets.server import serve
    serve()
)";

struct Shared {
  static Shared& instance() {
    static auto* const shared = new Shared;  // The client ends by itself when this process does.
    return *shared;
  }

  std::mutex mutex;
  std::shared_ptr<BucketClient> client;
  std::string settings;
  std::string python;
  std::vector<std::string> folders;
};

std::string client_settings() {
  constexpr std::array kPrefixes{"AWS_",     "FSSPEC_",           "GCSFS_", "GOOGLE_",
                                 "STORAGE_", "TRAINBACK_BUCKET_", "XDG_",   "HOME="};
  std::string settings;
  for (char** line = environ; *line != nullptr; ++line) {
    const std::string_view text(*line);
    const auto begins_it = [&](const char* prefix) { return text.starts_with(prefix); };
    if (std::ranges::any_of(kPrefixes, begins_it)) settings.append(text).push_back('\0');
  }
  return settings;
}

// False if the other end has gone.
template <class Byte, class Transfer>
bool transfer_all(std::span<Byte> bytes, const Transfer& transfer) {
  while (!bytes.empty()) {
    const ssize_t count = transfer(bytes);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    bytes = bytes.subspan(count);
  }
  return true;
}

std::optional<Buffer> reply_to(const Descriptor& socket, Bytes request) {
  const auto send = [&](Bytes it) {
    return ::send(socket.get(), it.data(), it.size(), MSG_NOSIGNAL);
  };
  const auto receive = [&](std::span<std::byte> it) {
    return ::recv(socket.get(), it.data(), it.size(), 0);
  };
  Packer framed;
  framed.add_bytes(request);
  uint64_t size = 0;
  if (!transfer_all(Bytes(framed.bytes), send) ||
      !transfer_all<std::byte>(std::as_writable_bytes(std::span(&size, 1)), receive) ||
      size > kMaxReplyBytes) {
    return std::nullopt;
  }
  Buffer reply(size);
  return transfer_all(std::span(reply), receive) ? std::optional(std::move(reply)) : std::nullopt;
}

// Neither is shown, since both may hold a secret.
void refuse_credentials(const Path& url) {
  const std::string& text = url.native();
  const size_t bucket = std::min(text.find_first_not_of('/', 3), text.size());
  const std::string_view name =
      std::string_view(text).substr(bucket, text.find('/', bucket) - bucket);
  if (name.find_first_of(":@") != name.npos || text.find_first_of("?#") != text.npos) {
    throw Error(
        "a bucket's URL is {}//BUCKET/PATH, with no key, host, ? or #. Credentials and endpoints "
        "go into the usual variables or files",
        text.substr(0, 3));
  }
}

}  // namespace

bool is_bucket_url(const Path& path) {
  return path.native().starts_with("s3:/") || path.native().starts_with("gs:/");
}

Path absolute_path(const Path& path) {
  return is_bucket_url(path) ? path : std::filesystem::absolute(path);
}

void set_bucket_python(std::string executable, std::vector<std::string> folders) {
  Shared::instance().python = std::move(executable);
  Shared::instance().folders = std::move(folders);
}

std::shared_ptr<BucketClient> BucketClient::shared() {
  Shared& shared = Shared::instance();
  const std::string settings = client_settings();
  const std::scoped_lock lock(shared.mutex);
  if (!shared.client || shared.client->is_inherited() || shared.settings != settings) {
    shared.client = std::make_shared<BucketClient>();
    shared.settings = settings;
  }
  return shared.client;
}

std::shared_ptr<BucketClient> BucketClient::take_shared() {
  std::shared_ptr<BucketClient> client = shared();
  stop_shared();
  return client;
}

void BucketClient::stop_shared() {
  const std::scoped_lock lock(Shared::instance().mutex);
  Shared::instance().client.reset();
}

pid_t BucketClient::own_pid() { return ::getpid(); }

bool BucketClient::is_inherited() const { return owner_ != own_pid(); }

BucketClient::~BucketClient() {
  if (client_ == 0 || is_inherited()) return;
  ::shutdown(socket_.get(), SHUT_RDWR);  // Closing would not do, since a fork may hold it too.
  while (::waitpid(client_, nullptr, 0) < 0 && errno == EINTR) continue;
}

void BucketClient::start(const Path& url) {
  const char* chosen = std::getenv("TRAINBACK_PYTHON");  // NOLINT(concurrency-mt-unsafe)
  python_ = Shared::instance().python;
  if (python_.empty()) python_ = chosen != nullptr && *chosen != '\0' ? chosen : "python3";
  std::vector<std::string> words{python_, "-c", kClientProgram};
  words.insert(words.end(), Shared::instance().folders.begin(), Shared::instance().folders.end());
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });

  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw_file_error("reach", url, errno);
  }
  socket_ = Descriptor(ends[0]);
  const Descriptor clients_end(ends[1]);
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, clients_end.get(), STDIN_FILENO);
  ::posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  // A scheduler signals every process of a job, and the client has yet to upload the last snapshot.
  sigset_t blocked;
  ::sigemptyset(&blocked);
  for (const int number : {SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2})
    ::sigaddset(&blocked, number);
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setsigmask(&attributes, &blocked);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  // If it fails, the first request finds the other end gone.
  if (::posix_spawnp(&client_, python_.c_str(), &actions, &attributes, pointers.data(), environ) !=
      0) {
    client_ = 0;
  }
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&actions);
}

BucketClient::Fields BucketClient::ask(std::string_view request, const Path& url,
                                       const Fields& arguments) {
  refuse_credentials(url);
  if (is_inherited()) throw Error("{} is open in the process that forked this one", url.string());
  Packer message;
  message.add_text(request);
  message.add_text(url.native());
  for (const std::string& argument : arguments) message.add_text(argument);

  std::unique_lock lock(mutex_);
  const bool is_first = socket_.get() < 0;
  if (is_first) start(url);
  const std::optional<Buffer> reply = reply_to(socket_, message.bytes);
  if (!reply && is_first) {
    if (client_ != 0) ::waitpid(std::exchange(client_, 0), nullptr, 0);
    socket_ = Descriptor();
    throw Error(
        "{0} needs a Python with the bucket client, and {1} lacks it: pip install "
        "'trainback[{2}]', and name that Python in TRAINBACK_PYTHON",
        url.string(), python_, url.native().substr(0, 2));
  }
  lock.unlock();
  if (!reply) throw Error("cannot reach {}: the client's process has ended", url.string());

  Unpacker unpacker(*reply, "the bucket client's reply is cut short");
  if (const std::string error = unpacker.take_text(); !error.empty()) throw Error("{}", error);
  Fields fields;
  while (!unpacker.empty()) fields.push_back(unpacker.take_text());
  return fields;
}

std::optional<BucketEntry> find_in_bucket(const Path& url) {
  const BucketClient::Fields found = BucketClient::shared()->ask("find", url);
  if (found.empty()) return std::nullopt;
  if (found.front() == "folder") return BucketEntry{.is_folder = true};
  return BucketEntry{.bytes = std::stoull(found.front())};
}

uint64_t open_in_bucket(const Path& url) {
  return std::stoull(BucketClient::shared()->ask("open", url).at(0));
}

size_t read_in_bucket(const Path& url, uint64_t offset, std::span<std::byte> into) {
  const std::shared_ptr<BucketClient> client = BucketClient::shared();
  size_t done = 0;
  while (done < into.size()) {
    const size_t wanted = std::min(into.size() - done, kMaxReadBytes);
    const BucketClient::Fields read =
        client->ask("read", url, {std::to_string(offset + done), std::to_string(wanted)});
    const Bytes bytes = bytes_of(std::string_view(read.at(0)).substr(0, wanted));
    copy_bytes(bytes, &into[done]);
    done += bytes.size();
    if (bytes.size() < wanted) break;
  }
  return done;
}

}  // namespace trainback
