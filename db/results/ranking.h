#pragma once

#include <optional>
#include <span>
#include <vector>

#include "db/results/records.h"

// The choice of winner: pure functions of one tuning key's trials, in any order.
namespace convtune {

// A time within this share of the best is a tie.
constexpr double tie_band = 0.01;

// A layer is timed alone, where the wait of a kernel that overlaps costs a little and gains nothing. In
// MobileNetV2 on an H100 it gained about 0.2 us a layer. The share allows for the noise of longer layers.
constexpr double overlap_worth_us = 0.2, overlap_worth_share = 0.02;

bool allows(const Restrictions& restrictions, const Trial& trial);
// Whether it is allowed, and neither flawed nor retired.
bool may_win(const Restrictions& restrictions, const Trial& trial);

// Whether `trial` runs at every size at which `other`, of the same layer, does.
bool serves_sizes_of(const Trial& trial, const Trial& other);

// One ok finalist for each candidate (each hash), fastest first, sound or not. Those up to a wrong, crashed
// or unloadable trial of the candidate are revoked, and so are sound ones up to a flawed trial. Of the rest
// the latest stands, but a retired one yields to any other, then a time from CUDA events does, and then a
// disturbed time. Times from CUDA events come after all the others.
std::vector<Trial> standing_finalists(std::span<const Trial> trials);

// The trial that speaks for each candidate: its standing finalist, or else its latest.
std::vector<Trial> one_for_each_candidate(std::span<const Trial> oldest_first);

// The standing finalists that may win, with the winner first: the pinned candidate, or else the first in a
// fixed order among those that tie with the fastest and are no slower than cuDNN. At any place, a
// built-in kernel from before overlapped launches yields to one that overlaps and is about as fast.
// In training, each of these times includes the packing of the weights.
std::vector<Trial> rank(std::span<const Trial> trials, const std::optional<Pin>& pin,
                        const Restrictions& restrictions);

// The flawed and retired finalists that would otherwise rank before the winner, best first.
std::vector<Trial> barred_leaders(std::span<const Trial> trials, const std::optional<Pin>& pin,
                                  const Restrictions& restrictions);

// Whether it is retired, and its layer has not been tuned since.
bool awaits_replacement(const Trial& trial, std::span<const Trial> trials);

// cuDNN's best times by this timer, whatever the restrictions, and whether or not they may win.
CudnnTimes cudnn_times(std::span<const Trial> trials, const std::string& timer);

}  // namespace convtune
