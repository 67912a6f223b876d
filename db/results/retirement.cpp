// To retire stored Plans, first make verification catch their fault. Then add a rule with the next version.
#include "db/results/retirement.h"

#include <array>

namespace convtune {
namespace {

struct Rule {
  int caught_since;  // the first version of verification that would have found the fault
  bool (*covers)(const Trial&);
  std::string_view reason;
};

// In order of version. The first rule that covers a trial gives the reason.
constexpr auto rules = std::to_array<Rule>({
    {2, [](const Trial& t) { return t.variant == cudnn_variant; },
     "cuDNN's engines were not checked for spreading Inf and NaN, for overflow, or against the ordinary "
     "bound"},
    {2, [](const Trial& t) { return t.spreads_nan; },
     "one Inf, NaN or extreme value can spoil outputs that should be finite"},
    {2,
     [](const Trial& t) {
       return t.variant == "gemm_reduce" && matches(t.config, {{"intermediate", "f16"}});
     },
     "its partial sums in f16 can overflow where the result does not"},
    {2, [](const Trial& t) { return t.variant.starts_with("user."); },
     "users' kernels were not checked with Inf and NaN, or on every branch of an activation"},
});

}  // namespace

int current_verification() { return rules.back().caught_since; }

std::string_view retirement(const Trial& trial) {
  for (const Rule& rule : rules) {
    if (trial.verification < rule.caught_since && trial.is_timed() && rule.covers(trial)) return rule.reason;
  }
  return {};
}

std::string why_unsound(const Trial& trial) {
  return trial.flaw.empty() ? "is retired: " + std::string(retirement(trial)) : "is flawed: " + trial.flaw;
}

}  // namespace convtune
