#pragma once

#include <condition_variable>
#include <deque>
#include <future>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "device/compiler.h"

namespace convtune {

class ChildProcess;

// Compiles through the disk cache in child processes: threads of one process wait for each other inside
// NVRTC, and only a process can be stopped when it takes too long.
class CompilePool {
 public:
  enum class Urgency { now, ahead };  // `ahead` runs only while nothing else waits

  // `server` is a command that calls serve_compilations().
  CompilePool(std::vector<std::string> server, int processes, double timeout_seconds);
  ~CompilePool();
  CompilePool(const CompilePool&) = delete;
  CompilePool& operator=(const CompilePool&) = delete;

  // The future gives the binary, or throws BuildError. `label` names the job on a profiler's timeline.
  std::shared_future<std::string> submit(CompileJob job, std::string label, Urgency urgency = Urgency::now);
  int size() const { return static_cast<int>(threads_.size()); }

 private:
  struct Task {
    CompileJob job;
    std::string label;
    std::promise<std::string> promise;
    std::shared_future<std::string> result = promise.get_future();
    bool started = false;
  };

  void work();
  std::string compile_in(std::unique_ptr<ChildProcess>& process, const CompileJob& job) const;

  std::vector<std::string> server_;
  double timeout_seconds_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::map<std::string, Task> tasks_;  // unfinished ones, by hash
  std::deque<std::string> now_, ahead_;
  bool closing_ = false;
  std::vector<std::thread> threads_;
};

// The main function of a pool's child process.
int serve_compilations();

}  // namespace convtune
