#include "base/process.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <glib.h>
#include <poll.h>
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

#include "base/descriptor.h"
#include "base/error.h"

namespace convtune {
namespace {

constexpr int child_channel = 3;
// A profiler hands descriptors down to the processes that it follows. GLib's own pipes must not go with them:
// a spawn waits for its pipe to close, and another thread's child would hold it open.
constexpr int spawn_flags = G_SPAWN_SEARCH_PATH | G_SPAWN_LEAVE_DESCRIPTORS_OPEN | G_SPAWN_CLOEXEC_PIPES;

std::vector<char*> argv_of(const std::vector<std::string>& command) {
  std::vector<char*> argv(command.size() + 1);
  std::ranges::transform(command, argv.begin(), [](auto& word) { return const_cast<char*>(word.c_str()); });
  return argv;
}

[[noreturn]] void reject_program(const std::string& program, const GError& error) {
  throw InputError(fmt::format("cannot run {}: {}. Install it, or put it on PATH.", program, error.message));
}

// What it prints is captured unless the pointers are null.
int run_to_end(const std::vector<std::string>& command, char** output, char** errors) {
  int status = 0;
  g_autoptr(GError) error = nullptr;
  g_spawn_sync(nullptr, argv_of(command).data(), nullptr, static_cast<GSpawnFlags>(spawn_flags), nullptr,
               nullptr, output, errors, &status, &error);
  if (error != nullptr) reject_program(command[0], *error);
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

// Repeats a call such as recv() until all the bytes have passed. False if the other side has gone.
template <class Call, class Byte>
bool transfer(Call call, int socket, Byte* bytes, std::size_t count, int flags = 0) {
  for (std::size_t done = 0; done < count;) {
    const ssize_t step = TEMP_FAILURE_RETRY(call(socket, bytes + done, count - done, flags));
    if (step <= 0) return false;
    done += step;
  }
  return true;
}

}  // namespace

ProcessResult run_process(const std::vector<std::string>& command) {
  g_autofree char* output = nullptr;
  g_autofree char* errors = nullptr;
  const int status = run_to_end(command, &output, &errors);
  return {status, output, errors};
}

int run_attached(const std::vector<std::string>& command) { return run_to_end(command, nullptr, nullptr); }

std::string own_executable() { return std::filesystem::read_symlink("/proc/self/exe"); }

Channel Channel::to_parent() {
  // If the parent died before this call, the channel is closed, which ends the child too.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // A scheduler signals every process of a job. Dying before the parent would pass for a crash. Only the
  // mask reaches the programs that this one runs.
  sigset_t stops;
  sigemptyset(&stops);
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    std::signal(number, SIG_IGN);
    sigaddset(&stops, number);
  }
  pthread_sigmask(SIG_BLOCK, &stops, nullptr);
  fcntl(child_channel, F_SETFD, FD_CLOEXEC);
  return Channel(child_channel);
}

bool Channel::send(std::string_view message) const {
  const std::uint64_t size = message.size();
  return transfer(::send, descriptor_, reinterpret_cast<const char*>(&size), sizeof size, MSG_NOSIGNAL) &&
         transfer(::send, descriptor_, message.data(), message.size(), MSG_NOSIGNAL);
}

std::optional<std::string> Channel::receive() const {
  std::uint64_t size = 0;
  if (!transfer(recv, descriptor_, reinterpret_cast<char*>(&size), sizeof size)) return std::nullopt;
  std::string message(size, '\0');
  if (!transfer(recv, descriptor_, message.data(), size)) return std::nullopt;
  return message;
}

bool Channel::wait_readable(double timeout_seconds) const {
  pollfd watched{descriptor_, POLLIN, 0};
  // In slices, so that the hours for which a scheduler suspends the job count as one.
  constexpr int slice_ms = 100;
  for (auto left_ms = static_cast<int>(std::min(timeout_seconds * 1000, 2e9)); left_ms >= 0;
       left_ms -= slice_ms) {
    if (TEMP_FAILURE_RETRY(poll(&watched, 1, std::min(left_ms, slice_ms))) > 0) return true;
  }
  return false;
}

ChildProcess::ChildProcess(const std::vector<std::string>& command) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw Error(fmt::format("cannot make a socket pair: {}. Raise `ulimit -n`.", std::strerror(errno)));
  const Descriptor childs_end(ends[1]);
  const auto set_up_child = [](void*) {
    setpgid(0, 0);  // so that Ctrl-C does not reach it before the parent and pass for a crash
    dup2(STDERR_FILENO, STDOUT_FILENO);  // standard output is for results, not for what a library prints
  };
  g_autoptr(GError) error = nullptr;
  g_spawn_async_with_pipes_and_fds(nullptr, argv_of(command).data(), nullptr,
                                   static_cast<GSpawnFlags>(spawn_flags | G_SPAWN_DO_NOT_REAP_CHILD),
                                   set_up_child, nullptr, -1, -1, -1, &ends[1], &child_channel, 1, &pid_,
                                   nullptr, nullptr, nullptr, &error);
  if (error != nullptr) {
    close(ends[0]);
    reject_program(command[0], *error);
  }
  channel_ = Channel(ends[0]);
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
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(pid_, &status, 0));
  pid_ = -1;
  return WIFSIGNALED(status) ? strsignal(WTERMSIG(status))
                             : fmt::format("exit status {}", WEXITSTATUS(status));
}

}  // namespace convtune
