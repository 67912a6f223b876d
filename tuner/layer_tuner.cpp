#include "tuner/layer_tuner.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <set>

#include "base/hash.h"
#include "base/text.h"
#include "device/nvtx.h"
#include "tuner/first_round.h"
#include "tuner/history/layer_history.h"
#include "tuner/history/unlikely_libraries.h"
#include "tuner/search/finalists.h"
#include "tuner/search/pruning.h"
#include "tuner/search/size_generic_forms.h"

namespace convtune {
namespace {

constexpr double as_good_as_floor = 1.02;
constexpr std::size_t most_generic_attempts = 3;

// Measures what a layer's history leaves to do, and stores it.
class LayerTuner {
 public:
  LayerTuner(const Layer& layer, LayerHistory& history, const TuneOptions& options, TuningDevice& device,
             Database& database, const std::function<void(const Trial&)>& on_trial, LayerSummary& summary)
      : layer_(layer),
        history_(history),
        options_(options),
        device_(device),
        database_(database),
        on_trial_(on_trial),
        summary_(summary),
        target_{layer.problem, device.info()},
        conclusion_{device.key_of(layer.problem)} {}

  void run() {
    if (options_.selection.max_candidates) start_compilers();
    device_.worker().begin_layer(layer_.name, layer_.problem);
    conclusion_.floor_us = device_.worker().floor_us();
    start_ = std::chrono::steady_clock::now();
    do {
      history_.warm_start([&](Candidate candidate) { measure_unpruned(std::move(candidate)); });
      search();
      find_size_generic();
    } while (!time_finalists());
    const bool disturbed = warn_of_disturbance();
    if (disturbed && database_.floor_us(conclusion_.key)) conclusion_.floor_us.reset();
    warn_of_flawed_kernels();
    note_weak_baselines();
    database_.conclude(conclusion_);
    history_.read_winner();
    // Events cannot rank short kernels, so a layer timed by them stays to be tuned.
    if (device_.timer() == "events") return;
    database_.conclude(
        {.key = conclusion_.key,
         .searches = history_.finished_searches(trials_, summary_.rejected, refined_, disturbed)});
  }

 private:
  void measure_unpruned(Candidate candidate) {
    trials_.clear();
    Pipeline pipeline = device_.pipeline();
    pipeline.add(0, std::move(candidate));
    measure(pipeline.take());
  }

  bool out_of_time() const {
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_;
    return options_.budget_seconds && elapsed.count() > *options_.budget_seconds;
  }

  ConfigSearch new_search() const { return search_over(history_.unsearched(), effort_, options_.seed); }

  Candidate candidate_of(const Pick& pick) const {
    const SearchSpace& space = history_.unsearched()[pick.list];
    return make_candidate(*space.variant, target_, space.list.configs[pick.config], device_.files());
  }

  // A short search should wait for the compilers once. So they start before the worker prepares the layer.
  void start_compilers() {
    ConfigSearch search = new_search();
    history_.resume(search);
    const std::vector<Trial> round =
        start_first_round(std::move(search), history_.unsearched(), target_, device_,
                          CompilePool::Urgency::now, device_.pool().size());
    // Otherwise another layer can use the idle ones.
    if (!device_.is_shared()) start_forms_of_round(round, effort_, generic_forms_, device_);
  }

  void search() {
    ConfigSearch search = new_search();
    if (!device_.was_found_disturbed()) search.set_goal(as_good_as_floor * conclusion_.floor_us.value_or(0));
    trials_ = history_.resume(search);

    std::vector<Pick> picks;
    const auto is_dispensable = [&](std::size_t tag) { return picks[tag].config != 0; };
    std::size_t dropped = 0;
    Pipeline pipeline = device_.pipeline();
    while (true) {
      while (pipeline.has_room()) {
        const auto pick = search.next(out_of_time());
        if (!pick) break;
        pipeline.add(picks.size(), candidate_of(*pick));
        picks.push_back(*pick);
      }
      if (const std::size_t late = out_of_time() ? pipeline.drop(is_dispensable) : 0) {
        dropped += late;
        continue;
      }
      if (pipeline.empty()) break;
      if (pipeline.has_room() && search.is_winding_down() && !device_.info().is_host())
        anticipate_size_generic();
      const Pipeline::Ready ready = pipeline.take();
      const Trial& trial = measure(ready);
      search.report(picks[ready.tag], options_.time_for_search(trial), standing_of(trial));
    }
    refined_ = search.refined() - static_cast<int>(dropped);
  }

  const Trial& measure(const Pipeline::Ready& ready) {
    const Candidate& candidate = ready.candidate;
    const Measurement result = device_.worker().measure(
        ready.built, prune_limits(ready.built.trial, trials_, options_.restrictions));
    record(result.trial, candidate.refusal.empty() && candidate.calls_library() && !result.out_of_memory);
    return trials_.emplace_back(result.trial);
  }

  // Libraries list engines that they then decline to build, and old Plans cease to load; neither is news.
  void record(const Trial& trial, bool may_not_load) {
    database_.add_trial(trial);
    history_.add(trial);
    ++summary_.trials;
    on_trial_(trial);
    if (trial.is_timed() || (may_not_load && trial.status == Status::build_failed)) return;
    summary_.rejected.push_back(trial);
  }

  // While the search's last candidates come in, idle compilers can start on what will probably follow. Any
  // earlier, each passing leader would take a compiler from another layer.
  void anticipate_size_generic() {
    for (const Candidate& candidate : generic_forms_.of_leaders(trials_, 1))
      start_compiling(candidate, device_.files(), device_.pool(), CompilePool::Urgency::now);
  }

  // The dispatcher serves untuned sizes with them.
  void find_size_generic() {
    if (std::ranges::count(trials_, Status::ok, &Trial::status) == 0) return;
    if (options_.selection.max_candidates) {
      // Each step below would otherwise wait for its own kernel.
      for (const Candidate& form : generic_forms_.of_winner(trials_))
        start_compiling(form, device_.files(), device_.pool(), CompilePool::Urgency::now);
    }
    for (std::size_t attempt = 1; attempt <= most_generic_attempts; ++attempt) {
      const std::vector<Candidate> forms = generic_forms_.of_leaders(trials_, attempt);
      if (forms.size() < attempt) break;
      try_forms({forms.back()});
      if (std::ranges::find(trials_, forms.back().hash, &Trial::hash)->status == Status::ok) break;
    }
    if (generic_forms_.of_leaders(trials_, 1).empty())
      try_forms(generic_forms_.of_outsider(history_.unsearched(), {}));
    // Further forms take a GPU's times, and more candidates than a user's limit is meant to allow.
    const bool is_limited = device_.info().is_host() || options_.selection.max_candidates;
    if (!is_limited && options_.is_thorough()) try_forms(generic_forms_.of_contenders(trials_));
    try_forms(is_limited ? generic_forms_.for_aligned_rows(trials_) : generic_forms_.to_close_gap(trials_));
    if (!is_strided_data_gradient(layer_.problem)) return;
    const std::vector<Candidate> forms = generic_forms_.for_any_rest(trials_);
    try_forms(forms.empty() ? generic_forms_.of_outsider(history_.unsearched(), {.any_rest = true}) : forms);
  }

  void try_forms(const std::vector<Candidate>& forms) {
    Pipeline pipeline = device_.pipeline();
    for (const Candidate& form : forms) {
      if (std::ranges::count(trials_, form.hash, &Trial::hash) == 0) pipeline.add(0, form);
    }
    while (!pipeline.empty()) measure(pipeline.take());
  }

  // Times the best again, interleaved with their stored rivals. False if a finalist went wrong only now. The
  // search must then go on without it.
  bool time_finalists() {
    const std::vector<const Trial*> best = choose_finalists(trials_, options_.restrictions, history_.pin());
    std::vector<Candidate> candidates(best.size());
    for (std::size_t i = 0; i < best.size(); ++i) candidates[i] = history_.candidate_of(*best[i]);
    std::vector<BuiltCandidate> built = device_.build(candidates);
    for (std::size_t i = 0; i < best.size(); ++i) built[i].trial = *best[i];
    for (const Trial& rival : history_.stored_rivals()) {
      // If it no longer compiles, the machine is at fault, and its stored Plan stays good.
      const auto is_rebuilt = [&](const BuiltCandidate& each) {
        return each.trial.hash == rival.hash && each.refusal.empty();
      };
      if (std::ranges::none_of(built, is_rebuilt))
        built.push_back({rival, database_.plan(rival.plan_hash).value_or("")});
    }
    conclusion_.finalists.clear();
    conclusion_.plans.clear();
    if (built.empty()) return true;

    bool faultless = true;
    std::vector<Measurement> results = device_.worker().compare(built);
    for (std::size_t i = 0; i < results.size(); ++i) {
      Trial& trial = results[i].trial;
      if (trial.status != Status::ok) {
        if (results[i].unusable) trial.plan_hash = built[i].trial.plan_hash;
        record(trial, results[i].unusable);
        faultless = faultless && !trial.is_fault();
        continue;
      }
      // A flaw that shows only now and then is one all the same.
      if (trial.flaw.empty()) trial.flaw = built[i].trial.flaw;
      trial.plan_hash = content_hash(results[i].plan);
      conclusion_.plans.push_back(std::move(results[i].plan));
      conclusion_.finalists.push_back(std::move(trial));
    }
    if (!faultless) history_.read_winner();
    return faultless;
  }

  // Returns whether there was one.
  bool warn_of_disturbance() {
    for (const auto* trials : {&conclusion_.finalists, &trials_}) {
      const auto disturbed = std::ranges::find(*trials, true, &Trial::disturbed);
      if (disturbed == trials->end()) continue;
      summary_.warnings.push_back(
          fmt::format("its times are marked as disturbed: {}. {} measures them again", disturbed->detail,
                      history_.is_second_try() ? "--retune" : "The next `tune` on a quiet GPU"));
      return true;
    }
    return false;
  }

  // Flawed engines of a library are no news, but the author of a kernel expects it to compete.
  void warn_of_flawed_kernels() {
    std::set<std::string> told;
    for (const Trial& trial : trials_) {
      if (!trial.flaw.empty() && is_user_variant(trial.variant) && told.insert(trial.variant).second)
        summary_.warnings.push_back(
            fmt::format("{} cannot win, because it {}", trim(label_of(trial)), why_unsound(trial)));
    }
  }

  void note_weak_baselines() {
    for (const SearchSpace& space : history_.unsearched()) {
      const std::string variant = space.variant->name();
      const auto tried = std::ranges::count_if(
          trials_, [&](const Trial& trial) { return trial.variant == variant && !trial.size_generic; });
      if (variant == cudnn_variant && tried == 0) summary_.lacks_baseline = true;
      if (space.list.essential == 1 || tried == 0 || tried >= space.list.essential) continue;
      summary_.weak_baselines.push_back(variant);
    }
  }

  const Layer& layer_;
  LayerHistory& history_;
  const TuneOptions& options_;
  TuningDevice& device_;
  Database& database_;
  const std::function<void(const Trial&)>& on_trial_;
  LayerSummary& summary_;
  Target target_;
  Database::Conclusion conclusion_;
  Effort effort_ = options_.effort_on(device_.info());
  std::vector<Trial> trials_;  // the current ones of the spaces that are searched
  std::chrono::steady_clock::time_point start_;
  int refined_ = 0;
  SizeGenericForms generic_forms_{options_.selection, target_, device_.files(), options_.restrictions};
};

}  // namespace

LayerSummary tune_layer(const Layer& layer, std::vector<SearchSpace> spaces, const TuneOptions& options,
                        TuningDevice& device, Database& database,
                        const std::function<void(const Trial&)>& on_trial) {
  const NvtxRange range("layer " + layer.name);
  LayerSummary summary;
  const std::vector<std::string> left_out = leave_out_unlikely_libraries(
      spaces, {layer.problem, device.info()}, device.key_of(layer.problem), options, database);
  summary.lacks_baseline = std::ranges::count(left_out, cudnn_variant) > 0;
  spaces = device.completed(std::move(spaces), options.selection, layer.problem);
  require_candidates(spaces, layer.problem);
  for (const SearchSpace& space : spaces) {
    if (space.failed)
      summary.warnings.push_back(fmt::format("{} is left out: {}", space.variant->name(), space.reason));
  }
  LayerHistory history(layer.problem, spaces, options, device, database);
  if (history.unreplaced_winner()) summary.warnings.push_back(*history.unreplaced_winner());
  summary.was_tuned = history.unsearched().empty();
  if (!summary.was_tuned) LayerTuner(layer, history, options, device, database, on_trial, summary).run();
  if (history.has_reopened_a_variant()) {
    LayerHistory rest(layer.problem, std::move(spaces), options, device, database);
    if (!rest.unsearched().empty())
      LayerTuner(layer, rest, options, device, database, on_trial, summary).run();
  }
  if (const auto warning = history.idle_pin()) summary.warnings.push_back(*warning);
  return summary;
}

}  // namespace convtune
