#pragma once

#include <chrono>
#include <functional>
#include <future>
#include <list>
#include <string>
#include <vector>

#include "device/compile_pool.h"
#include "tuner/candidates/candidate.h"
#include "tuner/worker/worker.h"

namespace convtune {

// Starts the compilations that a candidate needs.
std::vector<std::shared_future<std::string>> start_compiling(const Candidate& candidate, const FileSet& files,
                                                             CompilePool& pool, CompilePool::Urgency urgency);

// Candidates on their way to the worker. Kernels compile in the pool and libraries build in the worker's
// background while others are timed; whichever is ready first comes out first.
class Pipeline {
 public:
  struct Ready {
    std::size_t tag = 0;
    Candidate candidate;  // with a refusal if it did not compile
    BuiltCandidate built;
  };

  Pipeline(CompilePool& pool, Worker& worker, const FileSet& files, double timeout_seconds)
      : pool_(pool), worker_(worker), files_(files), patience_(timeout_seconds) {}

  void add(std::size_t tag, Candidate candidate);
  // Waits for one. The pipeline must not be empty.
  Ready take();
  // Gives up those whose tags are chosen, and returns their number.
  std::size_t drop(const std::function<bool(std::size_t tag)>& is_chosen);

  bool empty() const { return items_.empty(); }
  // Whether another candidate would start compiling soon.
  bool has_room() const;

 private:
  struct Item {
    Ready ready;
    std::vector<std::shared_future<std::string>> binaries;
    std::string preloaded_hash;
    std::chrono::steady_clock::time_point preloaded_at;
    bool compiled = false;
  };

  void finish_compiling(Item& item);

  CompilePool& pool_;
  Worker& worker_;
  const FileSet& files_;
  std::chrono::duration<double> patience_;
  std::list<Item> items_;
};

}  // namespace convtune
