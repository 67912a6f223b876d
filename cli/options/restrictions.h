#pragma once

#include "cli/options/options.h"
#include "db/results/records.h"

namespace convtune::cli {

// Throws InputError for a malformed --config.
inline Restrictions restrictions_of(const Options& options) {
  return {.max_workspace_bytes = options.max_workspace,
          .deterministic = options.deterministic,
          .variant_glob = options.variant,
          .config = parse_config(options.config)};
}

}  // namespace convtune::cli
