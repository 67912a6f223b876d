#pragma once

#include <optional>
#include <span>
#include <vector>

#include "db/records.h"

// The choice of winner: pure functions of one setting's trials, in any order.
namespace convtune {

// A time within this share of the best is a tie.
constexpr double tie_band = 0.01;

bool allows(const Restrictions& restrictions, const Trial& trial);

// Whether `trial` runs at every size at which `other`, of the same layer, does.
bool serves_sizes_of(const Trial& trial, const Trial& other);

// One ok finalist for each candidate (each hash), fastest first. Those up to a wrong, crashed or unloadable
// trial of the candidate are revoked. Of the rest the latest stands, but a time from CUDA events yields to
// any other, and a disturbed time to a clean one. Times from CUDA events come after all the others.
std::vector<Trial> standing_finalists(std::span<const Trial> trials);

// Those of them that the restrictions allow, with the winner first: the pinned candidate, or else the first
// in a fixed order among those that tie with the fastest and are no slower than cuDNN.
std::vector<Trial> rank(std::span<const Trial> trials, const std::optional<Pin>& pin,
                        const Restrictions& restrictions);

// cuDNN's best times by this timer, whatever the restrictions.
CudnnTimes cudnn_times(std::span<const Trial> trials, const std::string& timer);

}  // namespace convtune
