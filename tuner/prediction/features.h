#pragma once

#include "variants/variant.h"

namespace convtune {

// What the cost model knows of a layer on a card, as named integers. Its trees only compare them, so their
// scales do not matter. A model stays valid when one is added, but not when one changes its meaning.
Config features_of(const Target& target);

// Roughly the floor, from the card's properties alone. It stands in for the estimate of a library.
double ideal_us(const Target& target);

// A measure as a feature.
int64_t rounded(double value);

}  // namespace convtune
