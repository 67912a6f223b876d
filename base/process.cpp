#include "base/process.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <utility>

#include "base/error.h"

namespace convtune {
namespace {

constexpr int child_channel = 3;

template <class Call>
auto retrying(Call call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

// Both ends of a socket pair, closed unless released.
struct Link {
  std::array<int, 2> ends{-1, -1};

  Link() {
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
      throw Error(fmt::format("cannot make a socket pair: {}. Raise `ulimit -n`.", std::strerror(errno)));
    }
  }
  ~Link() {
    close_end(0);
    close_end(1);
  }
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;

  void close_end(int which) {
    if (ends[which] >= 0) close(std::exchange(ends[which], -1));
  }
};

// `redirections` maps descriptors of this process to those of the child.
pid_t spawn(const std::vector<std::string>& command, const std::vector<std::pair<int, int>>& redirections,
            bool own_group) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const auto& [from, to] : redirections) posix_spawn_file_actions_adddup2(&actions, from, to);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  if (own_group) posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);

  pid_t pid = -1;
  const int error = posix_spawnp(&pid, arguments[0], &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    throw InputError(
        fmt::format("cannot run {}: {}. Install it, or put it on PATH.", command[0], std::strerror(error)));
  }
  return pid;
}

int wait_for(pid_t pid) {
  int status = 0;
  retrying([&] { return waitpid(pid, &status, 0); });
  return status;
}

bool read_exactly(int descriptor, char* bytes, std::size_t count) {
  while (count > 0) {
    const ssize_t got = retrying([&] { return read(descriptor, bytes, count); });
    if (got <= 0) return false;
    bytes += got;
    count -= got;
  }
  return true;
}

bool send_exactly(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t sent = retrying([&] { return send(descriptor, bytes.data(), bytes.size(), MSG_NOSIGNAL); });
    if (sent <= 0) return false;
    bytes.remove_prefix(sent);
  }
  return true;
}

int shell_status(int status) { return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status); }

}  // namespace

ProcessResult run_process(const std::vector<std::string>& command) {
  Link output, errors;
  const pid_t pid = spawn(command, {{output.ends[1], STDOUT_FILENO}, {errors.ends[1], STDERR_FILENO}}, false);
  output.close_end(1);
  errors.close_end(1);

  ProcessResult result;
  std::array<pollfd, 2> watched{{{output.ends[0], POLLIN, 0}, {errors.ends[0], POLLIN, 0}}};
  std::array<char, 1 << 16> chunk{};
  while (watched[0].fd >= 0 || watched[1].fd >= 0) {
    retrying([&] { return poll(watched.data(), watched.size(), -1); });
    for (int i = 0; i < 2; ++i) {
      if (watched[i].revents == 0) continue;
      const ssize_t got = retrying([&] { return read(watched[i].fd, chunk.data(), chunk.size()); });
      if (got > 0) (i == 0 ? result.output : result.errors).append(chunk.data(), got);
      if (got <= 0) watched[i].fd = -1;
    }
  }
  result.status = shell_status(wait_for(pid));
  return result;
}

int run_attached(const std::vector<std::string>& command) {
  return shell_status(wait_for(spawn(command, {}, false)));
}

std::string own_executable() { return std::filesystem::read_symlink("/proc/self/exe"); }

Channel Channel::to_parent() {
  // If the parent died before this call, the channel is closed, which ends the child too.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // A scheduler signals every process of a job. Dying before the parent would pass for a crash.
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) std::signal(number, SIG_IGN);
  fcntl(child_channel, F_SETFD, FD_CLOEXEC);
  return Channel(child_channel);
}

bool Channel::send(std::string_view message) const {
  const std::uint64_t size = message.size();
  return send_exactly(descriptor_, {reinterpret_cast<const char*>(&size), sizeof size}) &&
         send_exactly(descriptor_, message);
}

std::optional<std::string> Channel::receive() const {
  std::uint64_t size = 0;
  if (!read_exactly(descriptor_, reinterpret_cast<char*>(&size), sizeof size)) return std::nullopt;
  std::string message(size, '\0');
  if (!read_exactly(descriptor_, message.data(), size)) return std::nullopt;
  return message;
}

bool Channel::wait_readable(double timeout_seconds) const {
  pollfd watched{descriptor_, POLLIN, 0};
  // In slices, so that the hours for which a scheduler suspends the job count as one.
  constexpr int slice_ms = 100;
  for (auto left_ms = static_cast<int>(std::min(timeout_seconds * 1000, 2e9)); left_ms >= 0;
       left_ms -= slice_ms) {
    if (retrying([&] { return poll(&watched, 1, std::min(left_ms, slice_ms)); }) > 0) return true;
  }
  return false;
}

ChildProcess::ChildProcess(const std::vector<std::string>& command) {
  Link link;
  // In a group of its own, Ctrl-C does not reach it before the parent and pass for a crash.
  // Standard output is for results, so whatever a library prints goes to standard error.
  pid_ = spawn(command, {{link.ends[1], child_channel}, {STDERR_FILENO, STDOUT_FILENO}}, true);
  channel_ = Channel(std::exchange(link.ends[0], -1));
}

ChildProcess::~ChildProcess() {
  if (pid_ >= 0) {
    // A profiler attached to the child saves its records only if the child exits by itself.
    constexpr double grace_seconds = 30;
    shutdown(channel_.descriptor(), SHUT_WR);
    channel_.wait_readable(grace_seconds);
    finish();
  }
  close(channel_.descriptor());
}

std::string ChildProcess::finish() {
  if (pid_ < 0) return "ended";
  kill(-pid_, SIGKILL);
  const int status = wait_for(std::exchange(pid_, -1));
  return WIFSIGNALED(status) ? strsignal(WTERMSIG(status))
                             : fmt::format("exit status {}", WEXITSTATUS(status));
}

}  // namespace convtune
