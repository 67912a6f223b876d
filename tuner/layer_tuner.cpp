#include "tuner/layer_tuner.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>

#include "db/ranking.h"
#include "device/nvtx.h"
#include "ops/spec.h"
#include "tuner/final_round.h"
#include "tuner/finalists.h"
#include "tuner/pruning.h"
#include "tuner/search_record.h"
#include "tuner/size_generic_forms.h"

namespace convtune {
namespace {

constexpr double as_good_as_floor = 1.02;
constexpr std::size_t most_generic_attempts = 3;
constexpr std::size_t most_similar_layers = 4;

std::optional<double> time_if_valid(const Trial& trial) {
  return trial.status == Status::ok || trial.status == Status::pruned ? trial.time_us : std::nullopt;
}

class LayerTuner {
 public:
  LayerTuner(const Layer& layer, const TuneOptions& options, Rig& rig, Database& database,
             const std::function<void(const Trial&)>& on_trial)
      : layer_(layer),
        options_(options),
        rig_(rig),
        database_(database),
        on_trial_(on_trial),
        target_{layer.problem, rig.device()},
        conclusion_{rig.setting_of(layer.problem)} {}

  LayerSummary run(std::vector<Offer> offers) {
    complete_offers(offers, options_.selection, [&](const Variant& variant) {
      return rig_.worker().configs(variant.name(), layer_.problem);
    });
    require_candidates(offers, layer_.problem);
    earlier_ = database_.trials(setting());
    if (!options_.retune) finished_ = database_.searches(setting());
    keep_unsearched(std::move(offers));
    summary_.was_tuned = offers_.empty();
    if (summary_.was_tuned) return summary_;

    rig_.worker().begin_layer(layer_.name, layer_.problem);
    conclusion_.floor_us = rig_.worker().floor_us();
    if (const auto ranking = database_.ranking(setting(), options_.restrictions); !ranking.empty())
      incumbent_ = ranking.front();
    if (options_.retune) earlier_.clear();
    search();
    find_size_generic();
    time_finalists();
    note_disturbance();
    // Events cannot rank short kernels, so a layer timed by them stays to be tuned.
    if (rig_.timer() != "events") note_searches();
    database_.conclude(conclusion_);
    return summary_;
  }

 private:
  const Setting& setting() const { return conclusion_.setting; }

  Candidate candidate_of(const Variant& variant, const Config& config, Sizing sizing = Sizing::fixed) const {
    return make_candidate(variant, {target_.problem, target_.device, sizing}, config, rig_.files());
  }

  Candidate candidate_of(const Variant& variant, const Trial& trial) const {
    return candidate_of(variant, trial.config, trial.size_generic ? Sizing::generic : Sizing::fixed);
  }

  bool found_disturbed() const { return rig_.worker().greeting().disturbed; }

  // A candidate that may not win should draw no refinement, and make no other variant look hopeless.
  std::optional<double> time_for_search(const Trial& trial) const {
    return allows(options_.restrictions, trial) ? time_if_valid(trial) : std::nullopt;
  }

  void keep_unsearched(std::vector<Offer> offers) {
    conditions_.restricted = rules_out_any(options_.restrictions, earlier_);
    for (Offer& offer : offers) {
      if (offer.failed)
        summary_.warnings.push_back(fmt::format("{} is left out: {}", offer.variant->name(), offer.reason));
      if (offer.list.configs.empty()) continue;
      SearchRecord record(offer.list, candidate_of(*offer.variant, offer.list.configs[0]).hash, options_);
      const auto is_current = [&](const Trial& trial) {
        return candidate_of(*offer.variant, trial).hash == trial.hash;
      };
      if (record.is_covered_by(finished_, {conditions_.restricted, found_disturbed()}) &&
          !lost_its_finalists(offer.variant->name(), earlier_, is_current))
        continue;
      second_try_ = second_try_ ||
                    (!found_disturbed() && record.is_covered_by(finished_, {conditions_.restricted, true}));
      records_.push_back(std::move(record));
      offers_.push_back(std::move(offer));
    }
  }

  void note_disturbance() {
    for (const auto* trials : {&conclusion_.finalists, &trials_}) {
      const auto disturbed = std::ranges::find(*trials, true, &Trial::disturbed);
      if (disturbed == trials->end()) continue;
      // A layer that throttles the GPU by itself would otherwise never count as tuned.
      conditions_.disturbed = !second_try_;
      summary_.warnings.push_back(fmt::format("its times are marked as disturbed: {}. {} measures them again",
                                              disturbed->detail,
                                              second_try_ ? "--retune" : "The next `tune` on a quiet GPU"));
      return;
    }
  }

  void note_searches() {
    conditions_.restricted = conditions_.restricted || rules_out_any(options_.restrictions, trials_);
    for (std::size_t i = 0; i < offers_.size(); ++i) {
      const ConfigList& list = offers_[i].list;
      const std::string variant = offers_[i].variant->name();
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
      // If nothing built, the machine may be at fault, and the next sweep should try again.
      if (tried > 0 && built == 0) continue;
      const std::size_t opening_size = opening_of(list, effort_of(options_, rig_.device())).size();
      const std::string fingerprint = records_[i].fingerprint(tried, opening_size, conditions_);
      conclusion_.searches.push_back({setting(), variant, fingerprint});
      if (records_[i].is_whole(fingerprint))
        conclusion_.searches.push_back({setting(), variant, values_fingerprint(list)});
    }
  }

  std::optional<ConfigSearch::Pick> pick_of(const Trial& trial) const {
    for (std::size_t i = 0; i < offers_.size() && !trial.size_generic; ++i) {
      if (offers_[i].variant->name() != trial.variant) continue;
      const auto& configs = offers_[i].list.configs;
      const auto found = std::ranges::find(configs, trial.config);
      if (found != configs.end()) return {{i, static_cast<std::size_t>(found - configs.begin())}};
    }
    return std::nullopt;
  }

  bool is_time_reusable(const Trial& trial) const {
    if (trial.timer != rig_.timer() || (trial.disturbed && !found_disturbed())) return false;
    // It may have been pruned for the sake of a candidate that the restrictions rule out.
    return trial.status != Status::pruned || !conditions_.restricted ||
           !allows(options_.restrictions, trial) ||
           *trial.time_us > prune_limits({trial.variant}, earlier_, options_.restrictions).time_us;
  }

  // The latest trial of this very candidate from an earlier sweep. A failed build is cheap to try again.
  const Trial* earlier_trial(const std::string& hash) const {
    const auto same = [&](const Trial& trial) {
      return trial.hash == hash && trial.status != Status::build_failed &&
             (!time_if_valid(trial) || is_time_reusable(trial));
    };
    const auto found = std::find_if(earlier_.rbegin(), earlier_.rend(), same);
    return found == earlier_.rend() ? nullptr : &*found;
  }

  // If a variant's trials still hold and only its space has grown, the old part needs no second search.
  void confine_to_added_configs(ConfigSearch& search) const {
    if (trials_.empty() || effort_of(options_, rig_.device()).unbounded) return;
    for (std::size_t i = 0; i < offers_.size(); ++i) {
      const std::string variant = offers_[i].variant->name();
      if (std::ranges::count(trials_, variant, &Trial::variant) == 0) continue;
      const auto added = added_configs(variant, offers_[i].list, finished_);
      if (!added.empty()) search.confine(i, added);
    }
  }

  void use_earlier_results(ConfigSearch& search) {
    for (const Trial& trial : earlier_) {
      const auto pick = pick_of(trial);
      if (!pick || earlier_trial(trial.hash) != &trial ||
          candidate_of(*offers_[pick->list].variant, trial.config).hash != trial.hash)
        continue;
      search.remember(*pick, time_for_search(trial));
      trials_.push_back(trial);
    }
    confine_to_added_configs(search);
    // Variants that are not searched again still set the time to beat.
    if (incumbent_ && !pick_of(*incumbent_) && incumbent_->timer == rig_.timer())
      search.set_rival(*incumbent_->time_us);

    auto similar = database_.specs_in_family(family_key(layer_.problem), setting().gpu, setting().cache);
    similar.resize(std::min(similar.size(), most_similar_layers));
    for (const std::string& spec : similar) {
      const auto ranking = database_.ranking({spec, setting().gpu, setting().cache});
      if (const auto pick = ranking.empty() ? std::nullopt : pick_of(ranking.front())) search.suggest(*pick);
    }
  }

  void search() {
    std::vector<const ConfigList*> lists;
    lists.reserve(offers_.size());
    for (const Offer& offer : offers_) lists.push_back(&offer.list);
    ConfigSearch search(lists, effort_of(options_, rig_.device()), options_.seed);
    search.set_goal(as_good_as_floor * conclusion_.floor_us.value_or(0));
    use_earlier_results(search);

    const auto start = std::chrono::steady_clock::now();
    const auto out_of_time = [&] {
      const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
      return options_.budget_seconds && elapsed.count() > *options_.budget_seconds;
    };
    std::vector<ConfigSearch::Pick> picks;
    Pipeline pipeline = rig_.pipeline();
    while (true) {
      while (pipeline.has_room()) {
        const auto pick = search.next(out_of_time());
        if (!pick) break;
        pipeline.add(picks.size(),
                     candidate_of(*offers_[pick->list].variant, lists[pick->list]->configs[pick->config]));
        picks.push_back(*pick);
      }
      if (pipeline.empty()) break;
      if (pipeline.has_room() && !rig_.device().is_host()) anticipate_size_generic();
      const Pipeline::Ready ready = pipeline.take();
      search.report(picks[ready.tag], time_for_search(measure(ready)));
    }
  }

  const Trial& measure(const Pipeline::Ready& ready) {
    const Candidate& candidate = ready.candidate;
    const Outcome outcome =
        candidate.refusal.empty()
            ? rig_.worker().measure(ready.entry, prune_limits(candidate, trials_, options_.restrictions))
            : Outcome{Status::build_failed, candidate.refusal};
    const Trial& trial =
        trials_.emplace_back(trial_with(blank_trial(setting(), candidate), outcome, rig_.timer()));
    record(trial, candidate.refusal.empty() && candidate.calls_library());
    return trial;
  }

  // Libraries list engines that they then decline to build, and old Plans cease to load; neither is news.
  void record(const Trial& trial, bool may_not_load) {
    database_.add_trial(trial);
    ++summary_.trials;
    on_trial_(trial);
    if (time_if_valid(trial) || (may_not_load && trial.status == Status::build_failed)) return;
    summary_.rejected.push_back(trial);
  }

  const Variant& variant_of(const Trial& trial) const {
    return *std::ranges::find(offers_, trial.variant, [](const Offer& offer) {
              return offer.variant->name();
            })->variant;
  }

  Candidate candidate_of(const Trial& trial) const { return candidate_of(variant_of(trial), trial); }

  // While the search's last candidates come in, idle compilers can start on what will probably follow.
  void anticipate_size_generic() {
    for (const Candidate& candidate : generic_forms_.of_leaders(trials_, 1))
      start_compiling(candidate, rig_.files(), rig_.pool(), CompilePool::Urgency::now);
  }

  // The dispatcher serves untuned sizes with them.
  void find_size_generic() {
    for (std::size_t attempt = 1; attempt <= most_generic_attempts; ++attempt) {
      const std::vector<Candidate> forms = generic_forms_.of_leaders(trials_, attempt);
      if (forms.size() < attempt) break;
      try_forms({forms.back()});
      if (trials_.back().status == Status::ok) break;
    }
    // Closing a gap takes a GPU's times, and more candidates than a user's limit is meant to allow.
    const bool is_limited = rig_.device().is_host() || options_.selection.max_candidates;
    try_forms(is_limited ? generic_forms_.for_aligned_rows(trials_) : generic_forms_.to_close_gap(trials_));
  }

  void try_forms(const std::vector<Candidate>& forms) {
    Pipeline pipeline = rig_.pipeline();
    for (const Candidate& form : forms) {
      if (std::ranges::count(trials_, form.hash, &Trial::hash) > 0) continue;
      const Trial* known = earlier_trial(form.hash);
      known != nullptr ? trials_.push_back(*known) : pipeline.add(0, form);
    }
    while (!pipeline.empty()) measure(pipeline.take());
  }

  // Stored Plans that meet the new finalists on equal terms: the winner, and those that a change has
  // outdated. One that no longer loads, as after a library's upgrade, is revoked by its failed trial.
  std::vector<Trial> defenders() const {
    std::vector<Trial> stored = database_.ranking(setting());
    std::erase_if(stored, [&](const Trial& trial) {
      if (rig_.device().is_host() && options_.selection.catalog.lacks_file_of(trial.variant)) return true;
      if (incumbent_ && trial.hash == incumbent_->hash) return false;
      const bool searched = std::ranges::any_of(
          offers_, [&](const Offer& offer) { return offer.variant->name() == trial.variant; });
      return !searched || candidate_of(trial).hash == trial.hash;
    });
    return stored;
  }

  void time_finalists() {
    std::vector<Challenger> challengers;
    for (const Trial* trial : choose_finalists(trials_, options_.restrictions))
      challengers.push_back({trial, candidate_of(*trial)});
    FinalRound round = hold_final_round(std::move(challengers), defenders(), rig_, database_);
    for (const auto& [trial, unusable] : round.failures) record(trial, unusable);
    conclusion_.finalists = std::move(round.finalists);
    conclusion_.plans = std::move(round.plans);
  }

  const Layer& layer_;
  const TuneOptions& options_;
  Rig& rig_;
  Database& database_;
  const std::function<void(const Trial&)>& on_trial_;
  Target target_;
  Database::Conclusion conclusion_;
  std::vector<Offer> offers_;          // those to search
  std::vector<SearchRecord> records_;  // of offers_
  std::vector<Trial> earlier_;         // all that the database had
  std::vector<Search> finished_;       // earlier searches that still count
  std::vector<Trial> trials_;          // the current ones of offers_
  std::optional<Trial> incumbent_;
  SearchConditions conditions_;
  bool second_try_ = false;  // at what an earlier sweep found disturbed
  SizeGenericForms generic_forms_{options_.selection, target_, rig_.files()};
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

LayerSummary tune_layer(const Layer& layer, std::vector<Offer> offers, const TuneOptions& options, Rig& rig,
                        Database& database, const std::function<void(const Trial&)>& on_trial) {
  const NvtxRange range("layer " + layer.name);
  return LayerTuner(layer, options, rig, database, on_trial).run(std::move(offers));
}

}  // namespace convtune
