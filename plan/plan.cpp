#include "plan/plan.h"

#include <algorithm>

#include "base/error.h"
#include "ops/spec.h"
#include "plan/other_size.h"

namespace convtune {

void compile_modules(Plan& plan, const FileSet& files) {
  for (KernelModule& module : plan.modules) {
    if (module.source_hash.empty()) module.source_hash = source_hash(module.source.path, files);
    if (module.binary.empty()) module.binary = compile(make_job(module.source, files, plan.target));
  }
}

ExtentValues extent_values(const Problem& p) {
  return {p.n, p.d().in, p.h().in, p.w().in, p.d().out, p.h().out, p.w().out};
}

bool serves(const Plan& plan, const Problem& problem) {
  const bool fits = plan.spec == to_spec(problem) ||
                    (plan.size_generic && is_other_size_of(problem, parse_spec(plan.spec)));
  const auto holds = [&](const Expr& guard) { return guard.evaluate(extent_values(problem)) != 0; };
  try {
    return fits && std::all_of(plan.guards.begin(), plan.guards.end(), holds);
  } catch (const BuildError&) {
    return false;  // sizes at which a guard overflows are beyond what it allows
  }
}

}  // namespace convtune
