// What a tile asks of the L2 cache.
#pragma once

#include "variants/patch/design.h"

namespace convtune::patch {

struct Traffic {
  double lines;    // requests, each for up to four sectors
  double sectors;  // of 32 bytes
  double partial_sectors;

  Traffic operator*(double times) const { return {lines * times, sectors * times, partial_sectors * times}; }
};

Traffic patch_traffic(const Design& design);
// The least that the output needs: that of whole runs.
Traffic box_traffic(const Design& design);
// With the config's way of storing.
Traffic store_traffic(const Design& design);

// In clocks of one SM.
double traffic_clocks(const Traffic& read, const Traffic& written);

}  // namespace convtune::patch
