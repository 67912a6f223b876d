#include "db/results/ranking.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "base/least.h"
#include "base/text.h"
#include "db/results/retirement.h"
#include "ops/row_multiples.h"

namespace convtune {
namespace {

bool by_events(const Trial& trial) { return trial.timer == "events"; }

bool more_trusted(const Trial& a, const Trial& b) {
  const auto key = [](const Trial& t) {
    return std::tuple(!is_retired(t), !by_events(t), !t.disturbed, t.created_us, t.id);
  };
  return key(a) > key(b);
}

// The fixed order: what asks least of the application comes first.
bool preferred(const Trial& a, const Trial& b) {
  const auto key = [](const Trial& t) {
    return std::tuple(t.disturbed, !t.deterministic, !is_sound(t), t.workspace_bytes,
                      t.variant == cudnn_variant, t.size_generic, t.variant, t.config, t.hash);
  };
  return key(a) < key(b);
}

bool faster(const Trial& a, const Trial& b) {
  const auto key = [](const Trial& t) { return std::pair(by_events(t), t.time_us); };
  return key(a) != key(b) ? key(a) < key(b) : preferred(a, b);
}

std::vector<Trial>::iterator break_tie(std::vector<Trial>& ranked, std::optional<double> cudnn_us) {
  const Trial& fastest = ranked.front();
  std::optional<double> limit_us = *fastest.time_us * (1 + tie_band);
  keep_least(limit_us, cudnn_us);
  const auto tied_end = std::find_if(ranked.begin() + 1, ranked.end(), [&](const Trial& trial) {
    return trial.timer != fastest.timer || trial.time_us > limit_us;
  });
  return std::min_element(ranked.begin(), tied_end, preferred);
}

// The libraries' kernels and those of users have no form that overlaps.
bool predates_overlap(const Trial& trial) {
  return !trial.overlaps && trial.variant != cudnn_variant && trial.variant != "gemm_reduce" &&
         !trial.variant.starts_with("user.");
}

bool yields_to(const Trial& old, const Trial& other, std::optional<double> cudnn_us) {
  if (!predates_overlap(old) || !other.overlaps || other.timer != old.timer) return false;
  if (cudnn_us && old.time_us <= cudnn_us && other.time_us > cudnn_us) return false;
  return other.time_us <= *old.time_us + std::max(overlap_worth_us, *old.time_us * overlap_worth_share) &&
         (other.deterministic || !old.deterministic) && (old.size_generic || !other.size_generic);
}

std::vector<Trial> winner_first(std::vector<Trial> ranked, std::span<const Trial> trials,
                                const std::optional<Pin>& pin) {
  if (ranked.empty()) return ranked;
  const std::optional<double> cudnn_us = cudnn_times(trials, ranked.front().timer).layer_us;
  const auto is_pinned = [&](const Trial& trial) { return pin && pin->names(trial); };
  auto winner = std::ranges::find_if(ranked, is_pinned);
  if (winner == ranked.end()) winner = break_tie(ranked, cudnn_us);
  std::rotate(ranked.begin(), winner, winner + 1);
  // Later places count too: the first size-generic Plan serves other sizes.
  for (auto place = ranked.begin(); place != ranked.end(); ++place) {
    const auto heir = std::find_if(place + 1, ranked.end(), [&](const Trial& other) {
      return yields_to(*place, other, cudnn_us) && (is_pinned(other) || !is_pinned(*place));
    });
    if (heir != ranked.end()) std::rotate(place, heir, heir + 1);
  }
  return ranked;
}

// Ranks by the time with packing. A finalist from before that was measured is charged the longest.
std::vector<Trial> winner_first(std::vector<Trial> ranked, std::span<const Trial> trials,
                                const std::optional<Pin>& pin, const Restrictions& restrictions) {
  if (!restrictions.training) return winner_first(std::move(ranked), trials, pin);
  double longest_us = 0;
  for (const Trial& trial : trials) longest_us = std::max(longest_us, trial.packing_us.value_or(0));
  const auto with_packing = [&](std::span<const Trial> some) {
    std::vector<Trial> charged(some.begin(), some.end());
    for (Trial& trial : charged) {
      if (trial.time_us) *trial.time_us += trial.packing_us.value_or(longest_us);
    }
    return charged;
  };
  std::vector<Trial> order = with_packing(ranked);
  std::ranges::sort(order, faster);
  order = winner_first(std::move(order), with_packing(trials), pin);
  for (Trial& trial : order) trial.time_us = std::ranges::find(ranked, trial.hash, &Trial::hash)->time_us;
  return order;
}

}  // namespace

bool allows(const Restrictions& restrictions, const Trial& trial) {
  return trial.workspace_bytes <= restrictions.max_workspace_bytes.value_or(trial.workspace_bytes) &&
         (trial.deterministic || !restrictions.deterministic) &&
         (restrictions.variant_glob.empty() || matches_glob(restrictions.variant_glob, trial.variant)) &&
         matches(trial.config, restrictions.config);
}

bool may_win(const Restrictions& restrictions, const Trial& trial) {
  return is_sound(trial) && allows(restrictions, trial);
}

bool serves_sizes_of(const Trial& trial, const Trial& other) {
  return !other.size_generic ||
         (trial.size_generic && row_multiples_in(trial.config).divide(row_multiples_in(other.config)));
}

std::vector<Trial> standing_finalists(std::span<const Trial> trials) {
  std::map<std::string_view, int64_t> revoked_us, flawed_us;
  for (const Trial& trial : trials) {
    if (!trial.revokes() && trial.flaw.empty()) continue;
    int64_t& latest_us = (trial.revokes() ? revoked_us : flawed_us)[trial.hash];
    latest_us = std::max(latest_us, trial.created_us);
  }
  const auto is_up_to = [](const auto& times_us, const Trial& trial) {
    const auto found = times_us.find(trial.hash);
    return found != times_us.end() && trial.created_us <= found->second;
  };
  std::map<std::string_view, const Trial*> by_hash;
  for (const Trial& trial : trials) {
    if (trial.status != Status::ok || !trial.is_finalist() || !(trial.time_us > 0)) continue;
    if (is_up_to(revoked_us, trial) || (is_sound(trial) && is_up_to(flawed_us, trial))) continue;
    const Trial*& best = by_hash[trial.hash];
    if (best == nullptr || more_trusted(trial, *best)) best = &trial;
  }
  std::vector<Trial> standing;
  standing.reserve(by_hash.size());
  for (const auto& entry : by_hash) standing.push_back(*entry.second);
  std::ranges::sort(standing, faster);
  return standing;
}

std::vector<Trial> one_for_each_candidate(std::span<const Trial> oldest_first) {
  std::map<std::string, Trial> by_hash;
  for (const Trial& trial : oldest_first) by_hash[trial.hash] = trial;
  for (const Trial& trial : standing_finalists(oldest_first)) by_hash[trial.hash] = trial;
  std::vector<Trial> trials;
  trials.reserve(by_hash.size());
  for (auto& entry : by_hash) trials.push_back(std::move(entry.second));
  return trials;
}

std::vector<Trial> rank(std::span<const Trial> trials, const std::optional<Pin>& pin,
                        const Restrictions& restrictions) {
  std::vector<Trial> ranked = standing_finalists(trials);
  std::erase_if(ranked, [&](const Trial& trial) { return !may_win(restrictions, trial); });
  return winner_first(std::move(ranked), trials, pin, restrictions);
}

std::vector<Trial> barred_leaders(std::span<const Trial> trials, const std::optional<Pin>& pin,
                                  const Restrictions& restrictions) {
  std::vector<Trial> ranked = standing_finalists(trials);
  std::erase_if(ranked, [&](const Trial& trial) { return !allows(restrictions, trial); });
  ranked = winner_first(std::move(ranked), trials, pin, restrictions);
  ranked.erase(std::ranges::find_if(ranked, is_sound), ranked.end());
  return ranked;
}

bool awaits_replacement(const Trial& trial, std::span<const Trial> trials) {
  return is_retired(trial) && std::ranges::none_of(trials, [&](const Trial& other) {
           return other.status == Status::ok && other.is_finalist() &&
                  other.verification >= current_verification();
         });
}

CudnnTimes cudnn_times(std::span<const Trial> trials, const std::string& timer) {
  CudnnTimes times;
  for (const Trial& trial : standing_finalists(trials)) {
    if (trial.variant != cudnn_variant || trial.timer != timer) continue;
    keep_least(times.layer_us, trial.time_us);
    keep_least(times.conv_us, trial.bare_us);
  }
  return times;
}

}  // namespace convtune
