#pragma once

#include <span>
#include <string>
#include <vector>

#include "bench/stop_rule.h"

// The times that rank a layer's finalists.
//
// A layer that draws more than the card's power limit runs at whatever clock the limit leaves, and a hungrier
// kernel at a lower one. Short turns would time each kernel at its neighbour's clock. So each contender of
// such a layer is timed under its own sustained load.
namespace convtune {

// What the GPU says of itself. This one, for the host device, has nothing to say.
class GpuState {
 public:
  virtual ~GpuState() = default;
  // What would spoil a time taken now, such as heat or another process; empty if nothing.
  virtual std::string disturbance() const { return {}; }
  virtual bool is_power_capped() const { return false; }
  // Idles until the power cap lets go of the clock.
  virtual void rest() const {}
};

struct Entrant {
  // The fastest of each is reported, or can win, however far it is behind the others.
  enum class Class { ours, cudnn, flawed, bare };

  Work work;
  Class kind = Class::ours;
};

struct FinalTimes {
  std::vector<Timing> timings;  // of the entrants
  std::string disturbance;
};

enum class Sustain { heavy_layers, every_layer };

FinalTimes time_finalists(Timer& timer, const GpuState& gpu, std::span<const Entrant> entrants,
                          Sustain sustain = Sustain::heavy_layers);

}  // namespace convtune
