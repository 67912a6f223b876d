#include "tuner/layer_tuner.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <set>

#include "base/terminal_text.h"
#include "base/text.h"
#include "db/results/ranking.h"
#include "db/results/retirement.h"
#include "device/kernel_file.h"
#include "device/nvtx.h"
#include "tuner/history/earlier_trials.h"
#include "tuner/history/search_record.h"
#include "tuner/history/warm_start.h"
#include "tuner/search/final_round.h"
#include "tuner/search/finalists.h"
#include "tuner/search/pruning.h"
#include "tuner/search/size_generic_forms.h"

namespace convtune {
namespace {

constexpr double as_good_as_floor = 1.02;
constexpr std::size_t most_generic_attempts = 3;

class LayerTuner {
 public:
  LayerTuner(const Layer& layer, const TuneOptions& options, TuningDevice& device, Database& database,
             const std::function<void(const Trial&)>& on_trial)
      : layer_(layer),
        options_(options),
        device_(device),
        database_(database),
        on_trial_(on_trial),
        target_{layer.problem, device.info()},
        conclusion_{device.key_of(layer.problem)} {}

  LayerSummary run(std::vector<SearchSpace> spaces) {
    complete_spaces(spaces, options_.selection, [&](const Variant& variant) {
      return device_.worker().configs(variant.name(), layer_.problem);
    });
    require_candidates(spaces, layer_.problem);
    const std::vector<Trial> stored = database_.trials(key());
    for (const Trial& trial : stored) earlier_.add(trial);
    if (!options_.retune) finished_ = database_.searches(key());
    find_incumbent();
    keep_unsearched(std::move(spaces));
    summary_.was_tuned = spaces_.empty();
    if (!summary_.was_tuned) {
      find_heirs_of_retired(stored);
      tune();
    }
    if (const auto warning = idle_pin(database_, key())) summary_.warnings.push_back(*warning);
    return summary_;
  }

 private:
  // One variant's search, beside its SearchSpace.
  struct Lane {
    SearchRecord record;
    bool failed_to_build_before = false;
  };

  void tune() {
    device_.worker().begin_layer(layer_.name, layer_.problem);
    conclusion_.floor_us = device_.worker().floor_us();
    earlier_.forget([&](const Trial& trial) { return options_.retune || is_outdated(trial); });
    start_ = std::chrono::steady_clock::now();
    do {
      measure_leads();
      search();
      find_size_generic();
    } while (!time_finalists());
    note_disturbance();
    note_flawed_kernels();
    // Events cannot rank short kernels, so a layer timed by them stays to be tuned.
    if (device_.timer() != "events") note_searches();
    database_.conclude(conclusion_);
  }

  const TuningKey& key() const { return conclusion_.key; }

  Candidate candidate_of(const Variant& variant, const Config& config, Sizing sizing = Sizing::fixed) const {
    return make_candidate(variant, {target_.problem, target_.device, sizing}, config, device_.files());
  }

  Candidate candidate_of(const Variant& variant, const Trial& trial) const {
    return candidate_of(variant, trial.config, trial.size_generic ? Sizing::generic : Sizing::fixed);
  }

  bool found_disturbed() const { return device_.worker().greeting().disturbed; }

  // A candidate that may not win should draw no refinement, and make no other variant look hopeless.
  std::optional<double> time_for_search(const Trial& trial) const {
    return allows(options_.restrictions, trial) && trial.is_timed() ? trial.time_us : std::nullopt;
  }

  static ConfigSearch::Standing standing_of(const Trial& trial) {
    return is_sound(trial) ? ConfigSearch::Standing::sound : ConfigSearch::Standing::flawed;
  }

  void find_heirs_of_retired(const std::vector<Trial>& stored) {
    const std::vector<Trial> barred = barred_leaders(stored, pin_, options_.restrictions);
    const auto winner = std::ranges::find_if(barred, is_retired);
    if (winner == barred.end()) return;
    for (const SearchSpace& space : spaces_) {
      if (heirs_of_retired_.empty())
        heirs_of_retired_ = heirs_of_retired(space, target_, device_.files(), *winner, stored);
    }
    if (heirs_of_retired_.empty() && awaits_replacement(*winner, stored)) {
      summary_.warnings.push_back(
          fmt::format("its former winner {} {}. This command does not try that variant",
                      printable(winner->variant), why_unsound(*winner)));
    }
  }

  void find_incumbent() {
    const auto ranking = database_.ranking(key(), options_.restrictions);
    incumbent_ = ranking.empty() ? std::nullopt : std::optional(ranking.front());
  }

  std::optional<Candidate> heir_in(const SearchSpace& space) const {
    return untried_heir(space, target_, device_.files(), pin_, incumbent_, earlier_.all());
  }

  // One that does not build is no reason to search, or the layer would never count as tuned.
  bool awaits_heir(const SearchSpace& space) const {
    const std::optional<Candidate> heir = heir_in(space);
    return heir && !earlier_.has_failed_build(heir->variant,
                                              [&](const Trial& trial) { return trial.hash == heir->hash; });
  }

  bool is_outdated(const Trial& trial) const {
    return is_searched(trial) && candidate_of(trial).hash != trial.hash;
  }

  bool is_searched(const Trial& trial) const {
    return std::ranges::any_of(
        spaces_, [&](const SearchSpace& space) { return space.variant->name() == trial.variant; });
  }

  // Before all others, so that neither a limit nor pruning can pass them over.
  void measure_leads() {
    for (const Candidate& heir : heirs_of_retired_) {
      if (earlier_.reusable(heir.hash) == nullptr) measure_unpruned(heir);
      const Trial* trial = earlier_.reusable(heir.hash);
      // A library's engine can fail where its next one works.
      if (trial != nullptr && trial->is_timed() ? trial->flaw.empty() : !heir.calls_library()) break;
    }
    for (const SearchSpace& space : spaces_) {
      if (auto heir = heir_in(space)) measure_unpruned(std::move(*heir));
      const Trial* runner_up = earlier_.pruned_leader(space.variant->name());
      if (runner_up != nullptr && pick_of(*runner_up)) measure_unpruned(candidate_of(*runner_up));
    }
  }

  void measure_unpruned(Candidate candidate) {
    trials_.clear();
    Pipeline pipeline = device_.pipeline();
    pipeline.add(0, std::move(candidate));
    measure(pipeline.take());
  }

  void keep_unsearched(std::vector<SearchSpace> spaces) {
    conditions_.restricted = rules_out_any(options_.restrictions, earlier_.all());
    for (SearchSpace& space : spaces) {
      if (space.failed)
        summary_.warnings.push_back(fmt::format("{} is left out: {}", space.variant->name(), space.reason));
      if (space.list.configs.empty()) continue;
      SearchRecord record(space.list, candidate_of(*space.variant, space.list.configs[0]).hash, options_);
      const auto is_current = [&](const Trial& trial) {
        return candidate_of(*space.variant, trial).hash == trial.hash;
      };
      if (record.is_covered_by(finished_, {conditions_.restricted, found_disturbed()}) &&
          !earlier_.lacks_finalist(space.variant->name(), is_current) && !awaits_heir(space))
        continue;
      second_try_ = second_try_ ||
                    (!found_disturbed() && record.is_covered_by(finished_, {conditions_.restricted, true}));
      lanes_.push_back({std::move(record), earlier_.has_failed_build(space.variant->name(), is_current)});
      spaces_.push_back(std::move(space));
    }
  }

  void note_disturbance() {
    for (const auto* trials : {&conclusion_.finalists, &trials_}) {
      const auto disturbed = std::ranges::find(*trials, true, &Trial::disturbed);
      if (disturbed == trials->end()) continue;
      // A layer that throttles the GPU by itself would otherwise never count as tuned.
      conditions_.disturbed = !second_try_;
      if (database_.floor_us(key())) conclusion_.floor_us.reset();
      summary_.warnings.push_back(fmt::format("its times are marked as disturbed: {}. {} measures them again",
                                              disturbed->detail,
                                              second_try_ ? "--retune" : "The next `tune` on a quiet GPU"));
      return;
    }
  }

  // Flawed engines of a library are no news, but the author of a kernel expects it to compete.
  void note_flawed_kernels() {
    std::set<std::string> told;
    for (const Trial& trial : trials_) {
      if (!trial.flaw.empty() && is_user_variant(trial.variant) && told.insert(trial.variant).second)
        summary_.warnings.push_back(
            fmt::format("{} cannot win, because it {}", trim(label_of(trial)), why_unsound(trial)));
    }
  }

  void note_searches() {
    conditions_.restricted = conditions_.restricted || rules_out_any(options_.restrictions, trials_);
    for (std::size_t i = 0; i < spaces_.size(); ++i) {
      const ConfigList& list = spaces_[i].list;
      const std::string variant = spaces_[i].variant->name();
      int tried = 0, built = 0;
      for (const Trial& trial : trials_) {
        if (trial.variant != variant || trial.size_generic) continue;
        ++tried;
        built += trial.status != Status::build_failed ? 1 : 0;
      }
      if (list.essential > 1 && tried < list.essential) {
        summary_.warnings.push_back(fmt::format(
            "the limits allowed only {} of the {} essential configs of {}, so it may look slower than it is",
            tried, list.essential, variant));
      }
      // A failed build may be the machine's fault, such as a full disk. The next sweep tries once more, and
      // always if nothing built.
      const bool failed_to_build = std::ranges::any_of(summary_.rejected, [&](const Trial& trial) {
        return trial.variant == variant && trial.status == Status::build_failed;
      });
      if ((tried > 0 && built == 0) || (failed_to_build && !lanes_[i].failed_to_build_before)) continue;
      for (std::string& fingerprint : lanes_[i].record.fingerprints(tried, reached_default_, conditions_))
        conclusion_.searches.push_back({key(), variant, std::move(fingerprint)});
    }
  }

  std::optional<ConfigSearch::Pick> pick_of(const Trial& trial) const {
    for (std::size_t i = 0; i < spaces_.size() && !trial.size_generic; ++i) {
      if (spaces_[i].variant->name() != trial.variant) continue;
      const auto& configs = spaces_[i].list.configs;
      const auto found = std::ranges::find(configs, trial.config);
      if (found != configs.end()) return {{i, static_cast<std::size_t>(found - configs.begin())}};
    }
    return std::nullopt;
  }

  // If a variant's trials still hold and only its space has grown, the old part needs no second search.
  void confine_to_added_configs(ConfigSearch& search) const {
    if (effort_of(options_, device_.info()).unbounded) return;
    for (std::size_t i = 0; i < spaces_.size(); ++i) {
      const auto added = added_configs(spaces_[i].variant->name(), spaces_[i].list, finished_, trials_);
      if (!added.empty()) search.confine(i, added);
    }
  }

  void use_earlier_results(ConfigSearch& search) {
    trials_.clear();
    for (const Trial& trial : earlier_.all()) {
      if (!is_searched(trial) || earlier_.reusable(trial.hash) != &trial) continue;
      if (trial.size_generic) trials_.push_back(trial);
      const auto pick = pick_of(trial);
      if (!pick) continue;
      const bool is_ruled_out = trial.is_timed() && !allows(options_.restrictions, trial);
      is_ruled_out ? search.rule_out(*pick)
                   : search.remember(*pick, time_for_search(trial), standing_of(trial));
      trials_.push_back(trial);
    }
    confine_to_added_configs(search);
    // Variants that are not searched again still set the time to beat.
    if (incumbent_ && !pick_of(*incumbent_) && incumbent_->timer == device_.timer())
      search.set_rival(*incumbent_->time_us);

    for (const Trial& winner : winners_of_similar_layers(database_, layer_.problem, key())) {
      if (const auto pick = pick_of(winner)) search.suggest(*pick);
    }
  }

  bool out_of_time() const {
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_;
    return options_.budget_seconds && elapsed.count() > *options_.budget_seconds;
  }

  void search() {
    std::vector<const ConfigList*> lists;
    lists.reserve(spaces_.size());
    for (const SearchSpace& space : spaces_) lists.push_back(&space.list);
    const Effort effort = effort_of(options_, device_.info());
    ConfigSearch search(lists, effort, options_.seed);
    if (!found_disturbed()) search.set_goal(as_good_as_floor * conclusion_.floor_us.value_or(0));
    use_earlier_results(search);

    std::vector<ConfigSearch::Pick> picks;
    const auto is_dispensable = [&](std::size_t tag) { return picks[tag].config != 0; };
    std::size_t dropped = 0;
    Pipeline pipeline = device_.pipeline();
    while (true) {
      while (pipeline.has_room()) {
        const auto pick = search.next(out_of_time());
        if (!pick) break;
        pipeline.add(picks.size(),
                     candidate_of(*spaces_[pick->list].variant, lists[pick->list]->configs[pick->config]));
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
      search.report(picks[ready.tag], time_for_search(trial), standing_of(trial));
    }
    reached_default_ = search.refined() >= effort.refinement + static_cast<int>(dropped);
  }

  const Trial& measure(const Pipeline::Ready& ready) {
    const Candidate& candidate = ready.candidate;
    const Outcome outcome =
        candidate.refusal.empty()
            ? device_.worker().measure(ready.entry, prune_limits(candidate, trials_, options_.restrictions))
            : Outcome{Status::build_failed, candidate.refusal};
    const Trial& trial =
        trials_.emplace_back(trial_with(blank_trial(key(), candidate), outcome, device_.timer()));
    record(trial, candidate.refusal.empty() && candidate.calls_library() && !outcome.out_of_memory);
    return trial;
  }

  // Libraries list engines that they then decline to build, and old Plans cease to load; neither is news.
  void record(const Trial& trial, bool may_not_load) {
    database_.add_trial(trial);
    earlier_.add(trial);
    ++summary_.trials;
    on_trial_(trial);
    if (trial.is_timed() || (may_not_load && trial.status == Status::build_failed)) return;
    summary_.rejected.push_back(trial);
  }

  const Variant& variant_of(const Trial& trial) const {
    return *std::ranges::find(spaces_, trial.variant, [](const SearchSpace& space) {
              return space.variant->name();
            })->variant;
  }

  Candidate candidate_of(const Trial& trial) const { return candidate_of(variant_of(trial), trial); }

  // While the search's last candidates come in, idle compilers can start on what will probably follow. Any
  // earlier, each passing leader would take a compiler from another layer.
  void anticipate_size_generic() {
    for (const Candidate& candidate : generic_forms_.of_leaders(trials_, 1))
      start_compiling(candidate, device_.files(), device_.pool(), CompilePool::Urgency::now);
  }

  // The dispatcher serves untuned sizes with them.
  void find_size_generic() {
    for (std::size_t attempt = 1; attempt <= most_generic_attempts; ++attempt) {
      const std::vector<Candidate> forms = generic_forms_.of_leaders(trials_, attempt);
      if (forms.size() < attempt) break;
      try_forms({forms.back()});
      if (std::ranges::find(trials_, forms.back().hash, &Trial::hash)->status == Status::ok) break;
    }
    // Further forms take a GPU's times, and more candidates than a user's limit is meant to allow.
    const bool is_limited = device_.info().is_host() || options_.selection.max_candidates;
    if (!is_limited) try_forms(generic_forms_.of_contenders(trials_));
    try_forms(is_limited ? generic_forms_.for_aligned_rows(trials_) : generic_forms_.to_close_gap(trials_));
  }

  void try_forms(const std::vector<Candidate>& forms) {
    Pipeline pipeline = device_.pipeline();
    for (const Candidate& form : forms) {
      if (std::ranges::count(trials_, form.hash, &Trial::hash) == 0) pipeline.add(0, form);
    }
    while (!pipeline.empty()) measure(pipeline.take());
  }

  // Stored Plans that meet the new finalists on equal terms: the winner, and those that a change has
  // outdated. One that no longer loads, as after a library's upgrade, is revoked by its failed trial.
  // Of the flawed and the retired only cuDNN's, which are the baseline.
  std::vector<Trial> defenders() const {
    std::vector<Trial> stored = database_.finalists(key());
    std::erase_if(stored, [&](const Trial& trial) {
      if (device_.info().is_host() && options_.selection.catalog.lacks_file_of(trial.variant)) return true;
      if (!is_sound(trial) && trial.variant != cudnn_variant) return true;
      if (is_retired(trial)) return !is_searched(trial);
      if (incumbent_ && trial.hash == incumbent_->hash) return false;
      return !is_outdated(trial);
    });
    return stored;
  }

  // False if a finalist went wrong only now. The search must then go on without it.
  bool time_finalists() {
    std::vector<Challenger> challengers;
    for (const Trial* trial : choose_finalists(trials_, options_.restrictions, pin_))
      challengers.push_back({trial, candidate_of(*trial)});
    FinalRound round = hold_final_round(std::move(challengers), defenders(), device_, database_);
    bool faultless = true;
    for (const auto& [trial, unusable] : round.failures) {
      record(trial, unusable);
      faultless = faultless && !trial.is_fault();
    }
    if (!faultless) find_incumbent();
    conclusion_.finalists = std::move(round.finalists);
    conclusion_.plans = std::move(round.plans);
    return faultless;
  }

  const Layer& layer_;
  const TuneOptions& options_;
  TuningDevice& device_;
  Database& database_;
  const std::function<void(const Trial&)>& on_trial_;
  Target target_;
  Database::Conclusion conclusion_;
  std::vector<SearchSpace> spaces_;  // those to search
  std::vector<Lane> lanes_;          // of spaces_
  EarlierTrials earlier_{{device_.timer(), found_disturbed(), options_.restrictions}};
  std::vector<Search> finished_;  // earlier searches that still count
  std::vector<Trial> trials_;     // the current ones of spaces_
  std::optional<Trial> incumbent_;
  std::vector<Candidate> heirs_of_retired_;
  std::optional<Pin> pin_ = database_.pin(key());
  SearchConditions conditions_;
  std::chrono::steady_clock::time_point start_;
  bool reached_default_ = false;  // the search went as far as one without limits would
  bool second_try_ = false;       // at what an earlier sweep found disturbed
  SizeGenericForms generic_forms_{options_.selection, target_, device_.files(), options_.restrictions};
  LayerSummary summary_;
};

}  // namespace

Effort effort_of(const TuneOptions& options, const DeviceInfo& device) {
  // CPU times say nothing of a GPU, so the host device only needs enough to show the pipeline at work.
  Effort effort = device.is_host() ? Effort{.opening = 2, .refinement = 4} : Effort{};
  effort.max_candidates = options.selection.max_candidates;
  effort.unbounded = options.exhaustive || options.budget_seconds || effort.max_candidates;
  return effort;
}

LayerSummary tune_layer(const Layer& layer, std::vector<SearchSpace> spaces, const TuneOptions& options,
                        TuningDevice& device, Database& database,
                        const std::function<void(const Trial&)>& on_trial) {
  const NvtxRange range("layer " + layer.name);
  return LayerTuner(layer, options, device, database, on_trial).run(std::move(spaces));
}

}  // namespace convtune
