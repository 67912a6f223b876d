#include "tuner/history/layer_history.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/terminal_text.h"
#include "db/results/ranking.h"
#include "db/results/retirement.h"
#include "tuner/history/finished_searches.h"
#include "tuner/history/similar_layers.h"

namespace convtune {

LayerHistory::LayerHistory(const Problem& problem, std::vector<SearchSpace> spaces,
                           const TuneOptions& options, const TuningDevice& device, const Database& database)
    : options_(options),
      device_(device),
      database_(database),
      target_{problem, device.info()},
      key_(device.key_of(problem)),
      pin_(database.pin(key_)),
      earlier_({device.timer(), device.was_found_disturbed(), options.restrictions}) {
  const std::vector<Trial> stored = database.trials(key_);
  for (const Trial& trial : stored) earlier_.add(trial);
  if (!options.retune) finished_ = database.searches(key_);
  read_winner();
  std::erase_if(finished_, [&](const Search& done) { return !holds_under(done, ranking_); });
  for (SearchSpace& space : spaces) keep_if_unsearched(std::move(space));
  if (spaces_.empty()) return;
  find_replacements(stored);
  earlier_.forget([&](const Trial& trial) { return options.retune || is_outdated(trial); });
}

void LayerHistory::read_winner() { ranking_ = database_.ranking(key_, options_.restrictions); }

bool LayerHistory::has_reopened_a_variant() const {
  return std::ranges::any_of(finished_, [&](const Search& done) {
    return !holds_under(done, ranking_) && std::ranges::count(planned_, done.variant, &Search::variant) == 0;
  });
}

void LayerHistory::keep_if_unsearched(SearchSpace space) {
  if (space.list.configs.empty()) return;
  const std::string variant = space.variant->name();
  const Candidate first = make_candidate(*space.variant, target_, space.list.configs[0], device_.files());
  Search planned = planned_search(variant, space.list, first.hash, options_);
  note_restrictions(options_.restrictions, earlier_.all(), planned);
  const auto is_needless = [&](bool disturbed) {
    planned.disturbed = disturbed;
    return std::ranges::any_of(finished_, [&](const Search& done) { return makes_needless(done, planned); });
  };
  const auto is_current = [&](const Trial& trial) {
    return candidate_of(*space.variant, trial).hash == trial.hash;
  };
  if (is_needless(device_.was_found_disturbed()) && !earlier_.lacks_finalist(variant, is_current)) {
    // One that does not build is no reason to search, or the layer would never count as tuned.
    const std::optional<Candidate> rebuilt = untried_winner_in(space);
    if (!rebuilt ||
        earlier_.has_failed_build(variant, [&](const Trial& trial) { return trial.hash == rebuilt->hash; }))
      return;
  }
  if (!device_.was_found_disturbed() && is_needless(true)) is_second_try_ = true;
  if (earlier_.has_failed_build(variant, is_current)) failed_to_build_before_.insert(variant);
  planned_.push_back(std::move(planned));
  spaces_.push_back(std::move(space));
}

void LayerHistory::find_replacements(const std::vector<Trial>& stored) {
  const std::vector<Trial> barred = barred_leaders(stored, pin_, options_.restrictions);
  const auto retired = std::ranges::find_if(barred, is_retired);
  if (retired == barred.end()) return;
  if (const SearchSpace* space = space_of(*retired)) add_replacements(*space, *retired, stored);
  if (replacements_.empty() && awaits_replacement(*retired, stored)) {
    unreplaced_winner_ = fmt::format("its former winner {} {}. This command does not try that variant",
                                     printable(retired->variant), why_unsound(*retired));
  }
}

// Its present form, and then those to try while each turns out flawed: its variant's other stored configs,
// fastest first, and then its list.
void LayerHistory::add_replacements(const SearchSpace& space, const Trial& retired,
                                    std::vector<Trial> stored) {
  constexpr std::size_t most = 24;
  const auto is_listed = [&](const Config& config) {
    return std::ranges::count(space.list.configs, config) > 0;
  };
  if (retired.size_generic && space.variant->supports({target_.problem, target_.device, Sizing::generic}) &&
      is_listed(with_row_multiples(retired.config, {})))
    replacements_.push_back(candidate_of(retired));
  const auto append = [&](const Config& config) {
    if (replacements_.size() < most && is_listed(config) &&
        std::ranges::count(replacements_, config, &Candidate::config) == 0)
      replacements_.push_back(make_candidate(*space.variant, target_, config, device_.files()));
  };
  append(retired.config);
  std::erase_if(stored,
                [&](const Trial& trial) { return trial.variant != retired.variant || !trial.is_timed(); });
  std::ranges::stable_sort(stored, {}, &Trial::time_us);
  for (const Trial& trial : stored) append(trial.config);
  for (const Config& config : space.list.configs) append(config);
}

// The present form of the pinned config, or else of a stale winner, if it is in the space and has yet to run.
std::optional<Candidate> LayerHistory::untried_winner_in(const SearchSpace& space) const {
  if (!pin_ && (!winner() || winner()->size_generic)) return std::nullopt;
  const Pin wanted = pin_ ? *pin_ : Pin{winner()->variant, winner()->config};
  if (wanted.variant != space.variant->name() || std::ranges::count(space.list.configs, wanted.config) == 0)
    return std::nullopt;
  Candidate rebuilt = make_candidate(*space.variant, target_, wanted.config, device_.files());
  // A pinned config must become a finalist, however slow it is.
  const bool tried = std::ranges::any_of(earlier_.all(), [&](const Trial& trial) {
    return trial.hash == rebuilt.hash && trial.status != Status::build_failed &&
           (!pin_ || trial.status != Status::pruned);
  });
  if (tried || (!pin_ && rebuilt.hash == winner()->hash)) return std::nullopt;
  return rebuilt;
}

std::optional<std::string> LayerHistory::idle_pin() const {
  const auto is_pinned = [&](const Trial& trial) { return pin_->names(trial); };
  if (!pin_ || std::ranges::any_of(database_.ranking(key_), is_pinned)) return std::nullopt;
  return fmt::format(
      "it is pinned to {} {}, which has no usable result, so the fastest wins. `convtune db unpin` drops the "
      "pin",
      printable(pin_->variant), printable(to_text(pin_->config)));
}

const SearchSpace* LayerHistory::space_of(const Trial& trial) const {
  const auto found = std::ranges::find(planned_, trial.variant, &Search::variant);
  return found == planned_.end() ? nullptr : &spaces_[found - planned_.begin()];
}

Candidate LayerHistory::candidate_of(const Trial& trial) const {
  return candidate_of(*space_of(trial)->variant, trial);
}

Candidate LayerHistory::candidate_of(const Variant& variant, const Trial& trial) const {
  const Sizing sizing = trial.size_generic ? Sizing::generic : Sizing::fixed;
  return make_candidate(variant, {target_.problem, target_.device, sizing}, trial.config, device_.files());
}

bool LayerHistory::is_outdated(const Trial& trial) const {
  return space_of(trial) != nullptr && candidate_of(trial).hash != trial.hash;
}

std::optional<Pick> LayerHistory::pick_of(const Trial& trial) const {
  const SearchSpace* space = space_of(trial);
  if (space == nullptr || trial.size_generic) return std::nullopt;
  const std::vector<Config>& configs = space->list.configs;
  const auto found = std::ranges::find(configs, trial.config);
  if (found == configs.end()) return std::nullopt;
  return {
      {static_cast<std::size_t>(space - spaces_.data()), static_cast<std::size_t>(found - configs.begin())}};
}

void LayerHistory::warm_start(const std::function<void(Candidate)>& measure) const {
  for (const Candidate& replacement : replacements_) {
    if (earlier_.reusable(replacement.hash) == nullptr) measure(replacement);
    const Trial* trial = earlier_.reusable(replacement.hash);
    // A library's engine can fail where its next one works.
    if (trial != nullptr && trial->is_timed() ? trial->flaw.empty() : !replacement.calls_library()) break;
  }
  for (const SearchSpace& space : spaces_) {
    if (auto rebuilt = untried_winner_in(space)) measure(std::move(*rebuilt));
    const Trial* runner_up = earlier_.pruned_leader(space.variant->name());
    if (runner_up != nullptr && pick_of(*runner_up)) measure(candidate_of(*runner_up));
  }
}

std::vector<Trial> LayerHistory::resume(ConfigSearch& search) const {
  std::vector<Trial> trials;
  for (const Trial& trial : earlier_.all()) {
    if (space_of(trial) == nullptr || earlier_.reusable(trial.hash) != &trial) continue;
    const auto pick = pick_of(trial);
    if (pick || trial.size_generic) trials.push_back(trial);
    if (!pick) continue;
    const bool is_ruled_out = trial.is_timed() && !allows(options_.restrictions, trial);
    is_ruled_out ? search.rule_out(*pick)
                 : search.remember(*pick, options_.time_for_search(trial), standing_of(trial));
  }
  // If a variant's trials still hold and only its space has grown, the old part needs no second search.
  const Effort effort = options_.effort_on(device_.info());
  for (std::size_t i = 0; i < spaces_.size() && !effort.unbounded && !effort.max_candidates; ++i) {
    const auto added = added_configs(planned_[i], spaces_[i].list, finished_, trials);
    if (!added.empty()) search.confine(i, added);
  }
  // Variants that are not searched again still set the time to beat.
  if (winner() && !pick_of(*winner()) && winner()->timer == device_.timer())
    search.set_rival(*winner()->time_us);
  for (const Trial& similar : winners_of_similar_layers(target_.problem, key_, database_)) {
    if (const auto pick = pick_of(similar)) search.suggest(*pick);
  }
  return trials;
}

// The winner, and those that a change has outdated. One that no longer loads, as after a library's upgrade,
// is revoked by its failed trial. Of the flawed and the retired only cuDNN's, which are the baseline.
std::vector<Trial> LayerHistory::stored_rivals() const {
  std::vector<Trial> stored = database_.finalists(key_);
  std::erase_if(stored, [&](const Trial& trial) {
    if (device_.info().is_host() && options_.selection.catalog.lacks_file_of(trial.variant)) return true;
    if (!is_sound(trial) && trial.variant != cudnn_variant) return true;
    if (is_retired(trial)) return space_of(trial) == nullptr;
    if (winner() && trial.hash == winner()->hash) return false;
    return !is_outdated(trial);
  });
  return stored;
}

Reach LayerHistory::reach_of(std::size_t space, int64_t tried, int refined) const {
  const ConfigList& list = spaces_[space].list;
  if (tried >= std::ssize(list.configs)) return Reach::whole;
  TuneOptions unlimited = options_;
  const bool is_limited = std::exchange(unlimited.selection.max_candidates, std::nullopt).has_value();
  const Effort effort = unlimited.effort_on(device_.info());
  if (is_limited && (is_baseline(list) || refined < effort.opening + effort.refinement))
    return Reach::cut_short;
  if (effort.unbounded) {
    // A budget may pass a variant over, however far the others got.
    const auto least =
        std::ssize(opening_of(list, effort.opening)) + (is_baseline(list) ? effort.baseline_walk : 0);
    return refined >= effort.refinement && tried >= least ? Reach::thorough : Reach::cut_short;
  }
  return options_.thorough || is_baseline(list) ? Reach::thorough : Reach::usual;
}

std::vector<Search> LayerHistory::finished_searches(const std::vector<Trial>& trials,
                                                    const std::vector<Trial>& rejected, int refined,
                                                    bool disturbed) const {
  std::vector<Search> searches;
  for (std::size_t i = 0; i < spaces_.size(); ++i) {
    Search search = planned_[i];
    const auto is_tried = [&](const Trial& trial) {
      return trial.variant == search.variant && !trial.size_generic;
    };
    const auto is_unbuilt = [&](const Trial& trial) {
      return trial.variant == search.variant && trial.status == Status::build_failed;
    };
    const auto tried = std::ranges::count_if(trials, is_tried);
    const auto built = std::ranges::count_if(
        trials, [&](const Trial& trial) { return is_tried(trial) && !is_unbuilt(trial); });
    // A failed build may be the machine's fault, such as a full disk. The next sweep tries once more, and
    // always if nothing built.
    if (tried > 0 && built == 0) continue;
    if (std::ranges::any_of(rejected, is_unbuilt) && !failed_to_build_before_.contains(search.variant))
      continue;
    search.reach = reach_of(i, tried, refined);
    if (search.reach < Reach::thorough && winner() && winner()->variant != search.variant)
      search.outrun_by = winner()->variant;
    // A layer that throttles the GPU by itself would otherwise never count as tuned.
    search.disturbed = disturbed && !is_second_try_;
    note_restrictions(options_.restrictions, trials, search);
    searches.push_back(std::move(search));
  }
  return searches;
}

}  // namespace convtune
