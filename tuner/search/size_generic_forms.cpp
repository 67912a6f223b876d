#include "tuner/search/size_generic_forms.h"

#include <algorithm>
#include <iterator>
#include <set>

#include "db/results/ranking.h"
#include "tuner/search/finalists.h"

namespace convtune {
namespace {

constexpr RowMultiples any_rows;

// Computing with sizes costs about this much, whatever the config.
constexpr double usual_slowdown = 1.15, usual_delay_us = 0.5;
constexpr std::size_t variants_to_close_gap = 2, configs_of_each = 3, configs_by_estimate = 2;

bool has_same_code(const Candidate& a, const Candidate& b) {
  return a.refusal.empty() && b.refusal.empty() &&
         std::ranges::equal(a.plan.modules, b.plan.modules, {}, &KernelModule::source, &KernelModule::source);
}

}  // namespace

const Variant& SizeGenericForms::variant_of(const Trial& trial) const {
  return **std::ranges::find(selection_.variants, trial.variant, &Variant::name);
}

const std::vector<Config>& SizeGenericForms::configs_of(const Variant& variant, const RowMultiples& rows) {
  const auto [entry, is_new] = configs_.try_emplace({variant.name(), rows.in, rows.out, rows.any_rest});
  if (is_new) {
    const Target target{target_.problem, target_.device, Sizing::generic, rows};
    entry->second =
        search_spaces(
            {.variants = {&variant}, .config = selection_.config, .kept_lists = selection_.kept_lists},
            target)[0]
            .list.configs;
  }
  return entry->second;
}

Candidate SizeGenericForms::form_of(const Variant& variant, const Config& config,
                                    const RowMultiples& rows) const {
  return make_candidate(variant, target_, with_row_multiples(config, rows), files_);
}

Candidate SizeGenericForms::nearest_form(const Trial& fixed, const RowMultiples& rows) {
  const Variant& variant = variant_of(fixed);
  const auto differing_values = [&](const Config& config) {
    return std::ranges::count_if(config, [&](const auto& item) { return !matches(fixed.config, {item}); });
  };
  return form_of(variant, *std::ranges::min_element(configs_of(variant, rows), {}, differing_values), rows);
}

// False if the config has the same kernel for rows of any length.
bool SizeGenericForms::needs(const RowMultiples& rows, const Variant& variant, const Config& config) const {
  return rows == any_rows ||
         !has_same_code(form_of(variant, config, rows), form_of(variant, config, any_rows));
}

std::vector<const Trial*> SizeGenericForms::leaders(const std::vector<Trial>& trials, std::size_t variants,
                                                    std::size_t of_each, double than_us) {
  std::vector<const Trial*> found;
  std::map<std::string, std::size_t> counts;
  // A form that has overtaken its fixed config must not take away the lead.
  std::vector<Trial> fixed = trials;
  for (Trial& trial : fixed) trial.time_us = trial.size_generic ? std::nullopt : trial.time_us;
  for (const Trial* finalist : choose_finalists(fixed, restrictions_)) {
    const Trial* trial = &trials[finalist - fixed.data()];
    if (*trial->time_us >= than_us || !may_win(restrictions_, *trial)) continue;
    if (!counts.contains(trial->variant) && counts.size() == variants) continue;
    if (!configs_of(variant_of(*trial), any_rows).empty() && ++counts[trial->variant] <= of_each)
      found.push_back(trial);
  }
  return found;
}

std::vector<Candidate> SizeGenericForms::of_leaders(const std::vector<Trial>& trials, std::size_t most,
                                                    double than_us) {
  std::vector<Candidate> forms;
  for (const Trial* leader : leaders(trials, most, 1, than_us))
    forms.push_back(nearest_form(*leader, any_rows));
  return forms;
}

std::vector<Candidate> SizeGenericForms::of_contenders(const std::vector<Trial>& trials) {
  constexpr double level = 1.05;
  const auto first = leaders(trials, 1, 1, any_time_us);
  if (first.empty()) return {};
  return of_leaders(trials, selection_.variants.size(), level * *first[0]->time_us);
}

std::vector<Candidate> SizeGenericForms::for_aligned_rows(const std::vector<Trial>& trials) {
  std::vector<Candidate> forms;
  if (const RowMultiples own = own_row_multiples(target_.problem); own != any_rows)
    add_forms(leaders(trials, 1, 1, any_time_us), 0, own, forms);
  return forms;
}

std::vector<Candidate> SizeGenericForms::for_any_rest(const std::vector<Trial>& trials) {
  if (!is_strided_data_gradient(target_.problem)) return {};
  constexpr RowMultiples rows{.any_rest = true};
  for (const Trial* leader : leaders(trials, selection_.variants.size(), 1, any_time_us)) {
    if (configs_of(variant_of(*leader), rows).empty()) continue;
    if (Candidate form = nearest_form(*leader, rows); form.plan.serves_any_rest) return {std::move(form)};
  }
  return {};
}

std::vector<Candidate> SizeGenericForms::of_outsider(const std::vector<SearchSpace>& spaces,
                                                     const RowMultiples& rows) {
  std::multimap<double, const Variant*> by_prediction;
  // One without a prediction counts as a leader.
  for (const SearchSpace& space : spaces)
    by_prediction.emplace(space.prediction.best_us.value_or(0), space.variant);
  for (const auto& [time_us, variant] : by_prediction) {
    const std::vector<Config>& configs = configs_of(*variant, rows);
    if (configs.empty()) continue;
    Candidate form = form_of(*variant, configs.front(), rows);
    if (!rows.any_rest || form.plan.serves_any_rest) return {std::move(form)};
  }
  return {};
}

std::vector<Candidate> SizeGenericForms::of_winner(const std::vector<Trial>& trials) {
  std::vector<Candidate> forms = of_leaders(trials, 1);
  std::ranges::move(for_aligned_rows(trials), std::back_inserter(forms));
  std::ranges::move(for_any_rest(trials), std::back_inserter(forms));
  return forms;
}

std::vector<Candidate> SizeGenericForms::of_any_winner(const std::vector<Trial>& untimed, std::size_t most) {
  std::multimap<std::size_t, Candidate> by_turn;
  std::set<std::string> hashes;
  for (std::size_t i = 0; i < untimed.size() && by_turn.count(0) < most; ++i) {
    Trial winner = untimed[i];
    winner.time_us = 1;
    std::size_t turn = 0;
    for (Candidate& form : of_winner({winner})) {
      if (hashes.insert(form.hash).second) by_turn.emplace(turn, std::move(form));
      ++turn;
    }
  }
  std::vector<Candidate> forms;
  for (auto& [turn, form] : by_turn) {
    if (forms.size() < most) forms.push_back(std::move(form));
  }
  return forms;
}

std::vector<Candidate> SizeGenericForms::to_close_gap(const std::vector<Trial>& trials) {
  double generic_us = any_time_us;
  for (const Trial& trial : trials) {
    if (trial.size_generic && trial.status == Status::ok && row_multiples_in(trial.config) == any_rows &&
        may_win(restrictions_, trial))
      generic_us = std::min(generic_us, *trial.time_us);
  }
  const auto far_ahead = leaders(trials, variants_to_close_gap, configs_of_each,
                                 std::min(generic_us / usual_slowdown, generic_us - usual_delay_us));
  std::vector<Candidate> forms;
  for (const RowMultiples& rows : {any_rows, own_row_multiples(target_.problem)})
    add_forms(far_ahead, configs_by_estimate, rows, forms);
  return forms;
}

void SizeGenericForms::add_forms(const std::vector<const Trial*>& of, std::size_t by_estimate,
                                 const RowMultiples& rows, std::vector<Candidate>& forms) {
  const auto add = [&](const Variant& variant, Candidate form) {
    if (std::ranges::count(forms, form.hash, &Candidate::hash) == 0 && needs(rows, variant, form.config))
      forms.push_back(std::move(form));
  };
  for (const Trial* fixed : of) {
    const Variant& variant = variant_of(*fixed);
    // Asking this first saves listing the configs of most variants.
    if (!needs(rows, variant, fixed->config)) continue;
    const std::vector<Config>& configs = configs_of(variant, rows);
    if (configs.empty()) continue;
    add(variant, nearest_form(*fixed, rows));
    for (std::size_t i = 0; fixed == of.front() && i < std::min(by_estimate, configs.size()); ++i)
      add(variant, form_of(variant, configs[i], rows));
  }
}

}  // namespace convtune
