#pragma once

#include <limits>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "tuner/candidates/candidate.h"
#include "tuner/candidates/selection.h"

namespace convtune {

// Finds the size-generic candidates that come closest to a layer's best fixed ones that may win.
class SizeGenericForms {
 public:
  static constexpr double any_time_us = std::numeric_limits<double>::infinity();

  SizeGenericForms(const Selection& selection, const Target& target, const FileSet& files,
                   Restrictions restrictions = {})
      : selection_(selection),
        target_{target.problem, target.device, Sizing::generic},
        files_(files),
        restrictions_(std::move(restrictions)) {}

  // For each variant, the fastest first, the form of its best config or of the nearest config that has one.
  // These serve rows of any length.
  std::vector<Candidate> of_leaders(const std::vector<Trial>& trials, std::size_t most,
                                    double than_us = any_time_us);

  // Those of the variants that are level with the first. A form can beat its fixed config, and which of them
  // leads is chance.
  std::vector<Candidate> of_contenders(const std::vector<Trial>& trials);

  // The first leader's form for rows as aligned as the layer's own, if that is another kernel.
  std::vector<Candidate> for_aligned_rows(const std::vector<Trial>& trials);

  // Of a strided data gradient, the form of the first leader that has one for every out_pad.
  std::vector<Candidate> for_any_rest(const std::vector<Trial>& trials);

  // For want of a leader with such a form: the first one of the variant that is predicted fastest and has
  // any. A search need not have tried that variant.
  std::vector<Candidate> of_outsider(const std::vector<SearchSpace>& spaces, const RowMultiples& rows);

  // The first form of each kind: all that a search under a limit tries, unless one fails.
  std::vector<Candidate> of_winner(const std::vector<Trial>& trials);
  // At most so many of those that it would try if one of these untimed candidates won: each one's first form,
  // then each one's second.
  std::vector<Candidate> of_any_winner(const std::vector<Trial>& untimed, std::size_t most);

  // Nothing if a size-generic trial is nearly as fast as the fixed ones. Otherwise a few forms for any rows
  // and for aligned ones, since what suits one size best may suit an unknown size badly.
  std::vector<Candidate> to_close_gap(const std::vector<Trial>& trials);

 private:
  const Variant& variant_of(const Trial& trial) const;
  const std::vector<Config>& configs_of(const Variant& variant, const RowMultiples& rows);
  Candidate form_of(const Variant& variant, const Config& config, const RowMultiples& rows) const;
  Candidate nearest_form(const Trial& fixed, const RowMultiples& rows);
  bool needs(const RowMultiples& rows, const Variant& variant, const Config& config) const;
  // The fixed finalists that are faster than `than_us`, of the first `variants` that have size-generic forms.
  std::vector<const Trial*> leaders(const std::vector<Trial>& trials, std::size_t variants,
                                    std::size_t of_each, double than_us);
  // Adds the nearest form of each, and the first `by_estimate` configs of the first one's variant.
  void add_forms(const std::vector<const Trial*>& of, std::size_t by_estimate, const RowMultiples& rows,
                 std::vector<Candidate>& forms);

  const Selection& selection_;
  Target target_;
  const FileSet& files_;
  Restrictions restrictions_;
  std::map<std::tuple<std::string, int64_t, int64_t, bool>, std::vector<Config>> configs_;
};

}  // namespace convtune
