#include "tuner/sweep.h"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <deque>
#include <future>
#include <set>

#include "base/error.h"
#include "db/upkeep.h"
#include "device/nvtx.h"
#include "ops/spec.h"
#include "tuner/first_round.h"
#include "tuner/layer_queue.h"
#include "tuner/progress.h"
#include "tuner/rejections.h"

namespace convtune {
namespace {

std::vector<const Layer*> distinct(const std::vector<Layer>& layers) {
  std::set<std::string> seen;
  std::vector<const Layer*> result;
  for (const Layer& layer : layers) {
    if (seen.insert(to_spec(layer.problem)).second) result.push_back(&layer);
  }
  return result;
}

std::vector<Gpu> models_of(const std::vector<TuningDevice*>& devices) {
  std::vector<Gpu> models;
  for (const TuningDevice* device : devices) {
    if (std::ranges::count(models, gpu_of(device->info())) == 0) models.push_back(gpu_of(device->info()));
  }
  return models;
}

// A layer's search keeps only a few compilers busy, since it waits for its results and for cuDNN. One
// without an end of its own waits for nothing.
int layers_at_once(TuningDevice& device, const TuneOptions& options) {
  if (options.is_unbounded()) return 1;
  const int compilers_of_a_layer = options.thorough ? 4 : 3, most_layers = options.thorough ? 4 : 6;
  return std::min(1 + device.pool().size() / compilers_of_a_layer, most_layers);
}

// Lists a layer's configs, and lets idle compilers start on those that its search will try first.
std::vector<SearchSpace> look_ahead(const Layer& layer, const TuneOptions& options, TuningDevice& device,
                                    bool compile) {
  const Target target{layer.problem, device.info()};
  std::vector<SearchSpace> spaces = search_spaces(options.selection, target);
  if (!compile) return spaces;
  Effort effort = options.effort_on(device.info());
  // All will be tried, so a small space can compile whole while the worker prepares the layer.
  if (options.exhaustive)
    effort.opening = effort.opening_of_unknown = std::max(effort.opening, 2 * device.pool().size());
  start_first_round(search_over(spaces, effort, options.seed), spaces, target, device,
                    CompilePool::Urgency::ahead, INT_MAX);
  return spaces;
}

class Sweep {
 public:
  Sweep(const std::vector<Layer>& layers, const std::vector<TuningDevice*>& devices,
        const TuneOptions& options)
      : layers_(distinct(layers)),
        options_(options),
        models_(models_of(devices)),
        progress_(static_cast<int>(layers_.size() * models_.size())) {
    for (const Gpu& model : models_) {
      queues_.emplace_back(layers_, std::ranges::count(devices, model, [](const TuningDevice* device) {
                             return gpu_of(device->info());
                           }));
    }
  }

  void work(TuningDevice& device, const std::filesystem::path& path) {
    try {
      Database database = Database::open_for_writing(path);
      drain(queues_[std::ranges::find(models_, gpu_of(device.info())) - models_.begin()], device, database);
    } catch (...) {
      for (LayerQueue& queue : queues_) queue.close();
      throw;
    }
  }

  const SweepSummary& summary() const { return summary_; }

 private:
  struct Claim {
    const Layer* layer = nullptr;
    std::future<std::vector<SearchSpace>> spaces;
  };

  void drain(LayerQueue& queue, TuningDevice& device, Database& database) {
    for (Claim current = claim(queue.take(), device, database); current.layer != nullptr;) {
      std::vector<SearchSpace> spaces = current.spaces.get();
      Claim next = claim(queue.take_ahead(), device, database);
      try {
        const TuningDevice::MemoryClaim memory = device.claim_memory(current.layer->problem);
        tune(*current.layer, std::move(spaces), device, database);
        device.worker().end_layer();
      } catch (const DeviceGone& error) {
        retire(queue, *current.layer, next.layer, error.what());
        return;
      }
      queue.finish_one();
      current = next.layer != nullptr ? std::move(next) : claim(queue.take(), device, database);
    }
  }

  void retire(LayerQueue& queue, const Layer& current, const Layer* next, const std::string& reason) {
    std::vector held{&current};
    if (next != nullptr) held.push_back(next);
    const std::size_t untuned = queue.retire(held);
    progress_.warn(
        current.name,
        untuned == 0
            ? reason + "\nIts layers go to whichever GPU of its model still works."
            : fmt::format("{}\nLayers skipped for want of this GPU: {}. Once it works, the same command "
                          "continues.",
                          reason, untuned));
    const std::lock_guard lock(mutex_);
    summary_.skipped += static_cast<int>(untuned);
  }

  Claim claim(const Layer* taken, TuningDevice& device, const Database& database) {
    if (taken == nullptr) return {};
    const Layer& layer = *taken;
    const bool is_new = options_.retune || database.searches(device.key_of(layer.problem)).empty();
    const bool compile = is_new && !options_.selection.max_candidates;
    return {&layer, std::async(std::launch::async, [this, &layer, &device, compile] {
              return look_ahead(layer, options_, device, compile);
            })};
  }

  void tune(const Layer& layer, std::vector<SearchSpace> spaces, TuningDevice& device, Database& database) {
    const auto start = std::chrono::steady_clock::now();
    try {
      const LayerSummary result = tune_layer(layer, std::move(spaces), options_, device, database,
                                             [&](const Trial&) { progress_.count_trial(layer.name); });
      for (const Trial& trial : result.rejected) {
        if (const auto text = rejections_.describe(trial, device.name())) progress_.warn(layer.name, *text);
      }
      if (!result.was_tuned) checkpoint(database);
      for (const std::string& warning : result.warnings) progress_.warn(layer.name, warning);
      const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
      progress_.finish_layer(layer.name, fmt::format("{} trials in {:.1f} s", result.trials, elapsed.count()),
                             !result.was_tuned);
      const std::lock_guard lock(mutex_);
      ++(result.was_tuned ? summary_.already_tuned : summary_.measured);
      summary_.trials += result.trials;
      summary_.rejected += static_cast<int>(result.rejected.size());
      summary_.without_baseline += !result.was_tuned && result.lacks_baseline ? 1 : 0;
      for (const std::string& variant : result.weak_baselines) ++summary_.weak_baselines[variant];
    } catch (const OutOfMemory& error) {
      skip(layer, fmt::format("{}. Use a smaller batch or a larger device.", error.what()));
    } catch (const NoCandidate& error) {
      // With other layers to tune, one that --variant leaves out must not end the sweep.
      if (layers_.size() == 1) throw;
      skip(layer, error.what());
      if (++without_candidates_ == layers_.size() * models_.size())
        throw InputError("no layer has a candidate, for the reasons above.");
    } catch (const DeviceError& error) {
      skip(layer, error.what());
    }
  }

  void skip(const Layer& layer, const std::string& reason) {
    progress_.warn(layer.name, "skipped: " + reason);
    progress_.finish_layer(layer.name, "skipped", false);
    const std::lock_guard lock(mutex_);
    ++summary_.skipped;
  }

  std::vector<const Layer*> layers_;
  const TuneOptions& options_;
  std::vector<Gpu> models_;
  std::deque<LayerQueue> queues_;  // of models_
  Progress progress_;
  Rejections rejections_{options_.selection.catalog};
  std::atomic<std::size_t> without_candidates_ = 0;
  std::mutex mutex_;
  SweepSummary summary_;
};

}  // namespace

SweepSummary sweep(const std::vector<Layer>& layers, const std::vector<TuningDevice*>& devices,
                   const std::filesystem::path& database, const TuneOptions& options) {
  const NvtxRange range(fmt::format("sweep of {} layers", layers.size()));
  std::vector<TuningDevice*> all = devices;
  std::vector<std::unique_ptr<TuningDevice>> sharers;
  for (TuningDevice* device : devices) {
    for (int slot = 1; slot < layers_at_once(*device, options) && layers.size() > slot * devices.size();
         ++slot)
      all.push_back(sharers.emplace_back(std::make_unique<TuningDevice>(*device, slot)).get());
  }

  Sweep state(layers, all, options);
  const auto work = [&](TuningDevice* device) { state.work(*device, database); };
  std::vector<std::future<void>> others;
  others.reserve(all.size());
  for (std::size_t i = 1; i < devices.size(); ++i)
    others.push_back(std::async(std::launch::async, work, devices[i]));
  for (std::unique_ptr<TuningDevice>& sharer : sharers) {
    others.push_back(std::async(std::launch::async, [&] {
      const std::unique_ptr<TuningDevice> ends_before_its_thread = std::move(sharer);
      work(ends_before_its_thread.get());
    }));
  }
  work(devices[0]);
  for (auto& other : others) other.get();
  return state.summary();
}

}  // namespace convtune
