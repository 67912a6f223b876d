#include "device/compile_pool.h"

#include <fmt/core.h>
#include <malloc.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/process.h"
#include "device/kernel_cache.h"
#include "device/nvtx.h"

namespace convtune {
namespace {

// The first byte of a reply.
constexpr char compiled = '+', failed = '-';

}  // namespace

CompilePool::CompilePool(std::vector<std::string> server, int processes, double timeout_seconds)
    : server_(std::move(server)), timeout_seconds_(timeout_seconds) {
  for (int i = 0; i < processes; ++i) threads_.emplace_back([this] { work(); });
}

CompilePool::~CompilePool() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  wake_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

std::shared_future<std::string> CompilePool::submit(CompileJob job, std::string label, Urgency urgency) {
  const std::string hash = job_hash(job);
  const std::lock_guard lock(mutex_);
  const Task& task = tasks_.try_emplace(hash, Task{std::move(job), std::move(label)}).first->second;
  (urgency == Urgency::now ? now_ : ahead_).push_back(hash);
  wake_.notify_one();
  return task.result;
}

void CompilePool::work() {
  std::unique_ptr<ChildProcess> process;
  std::unique_lock lock(mutex_);
  while (true) {
    wake_.wait(lock, [&] { return closing_ || !now_.empty() || !ahead_.empty(); });
    if (closing_) break;
    auto& queue = now_.empty() ? ahead_ : now_;
    const auto entry = tasks_.find(queue.front());
    queue.pop_front();
    if (entry == tasks_.end() || std::exchange(entry->second.started, true)) continue;

    Task& task = entry->second;
    lock.unlock();
    try {
      task.promise.set_value(cached_kernel(entry->first, [&] {
        const NvtxRange range("compile " + task.label);
        return compile_in(process, task.job);
      }));
    } catch (const std::exception&) {
      task.promise.set_exception(std::current_exception());
    }
    lock.lock();
    tasks_.erase(entry);
  }
  lock.unlock();
  if (process) process->finish();
}

std::string CompilePool::compile_in(std::unique_ptr<ChildProcess>& process, const CompileJob& job) const {
  const bool fresh = !process;
  if (fresh) process = std::make_unique<ChildProcess>(server_);
  std::string request;
  nlohmann::json::to_cbor({{"path", job.path}, {"files", job.files}, {"architecture", job.architecture}},
                          request);
  const Channel& channel = process->channel();
  const bool late = channel.send(request) && !channel.wait_readable(timeout_seconds_);
  const auto reply = late ? std::nullopt : channel.receive();
  if (!reply) {
    const std::string end = std::exchange(process, nullptr)->finish();
    if (!late && !fresh) return compile_in(process, job);  // it may have been killed, even while idle
    throw BuildError(late ? fmt::format("compiling {} took more than {} s", job.path, timeout_seconds_)
                          : fmt::format("the compiler died on {}: {}", job.path, end));
  }
  if (reply->front() != compiled) throw BuildError(reply->substr(1));
  return reply->substr(1);
}

int serve_compilations() {
  const Channel parent = Channel::to_parent();
  // The process that feeds the GPU must never wait for a core, or its delays would show in the times.
  [[maybe_unused]] const int niceness = nice(5);
  // NVRTC frees and takes back tens of megabytes for each kernel. Keeping them saves the page faults.
  mallopt(M_TOP_PAD, 64 << 20);
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  while (const auto message = parent.receive()) {
    const auto request = nlohmann::json::from_cbor(*message);
    try {
      const CompileJob job{request.at("path"), request.at("files"), request.at("architecture")};
      parent.send(compiled + compile_uncached(job).binary);
    } catch (const Error& error) {
      parent.send(failed + std::string(error.what()));
    }
  }
  return 0;
}

}  // namespace convtune
