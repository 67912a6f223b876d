#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace convtune {

struct ProcessResult {
  int status = 0;  // the exit status, or 128 plus the signal
  std::string output;
  std::string errors;
};

// Runs a program from PATH to its end, without a shell, and keeps the text that it prints. Throws InputError
// if it cannot start.
ProcessResult run_process(const std::vector<std::string>& command);

// The same on this process's own standard output and error. Returns the status.
int run_attached(const std::vector<std::string>& command);

std::string own_executable();

// Whole messages over a socket between a parent and its child.
class Channel {
 public:
  explicit Channel(int descriptor) : descriptor_(descriptor) {}
  // The child's end of the channel that ChildProcess made. From here on the child dies with its parent.
  static Channel to_parent();

  bool send(std::string_view message) const;   // false if the other side has gone
  std::optional<std::string> receive() const;  // nothing if the other side has gone
  bool wait_readable(double timeout_seconds) const;
  int descriptor() const { return descriptor_; }

 private:
  int descriptor_;
};

// A spawned process that serves requests over a Channel. It ends with this object, and is killed if the
// thread that started it ends first.
class ChildProcess {
 public:
  explicit ChildProcess(const std::vector<std::string>& command);
  ~ChildProcess();
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  const Channel& channel() const { return channel_; }
  // Kills it if it still runs, and says how it ended: "Segmentation fault", "exit status 3".
  std::string finish();

 private:
  pid_t pid_ = -1;
  Channel channel_{-1};
};

}  // namespace convtune
