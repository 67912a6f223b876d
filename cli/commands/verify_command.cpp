
#include "base/error.h"
#include "base/print_stderr.h"
#include "base/terminal_text.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/options/tuner_options.h"
#include "formats/sources.h"
#include "ops/spec.h"
#include "reports/fields.h"
#include "tuner/rejections.h"

namespace convtune::cli {
namespace {

struct Verdict {
  Trial trial;
  bool by_library = false;
};

std::vector<Verdict> verify_layer(const Layer& layer, const Selection& selection, Sizing sizing,
                                  TuningDevice& device) {
  const Target target{layer.problem, device.info(), sizing};
  const auto spaces = device.completed(search_spaces(selection, target), selection, layer.problem);
  require_candidates(spaces, layer.problem);
  device.worker().begin_layer(layer.name, layer.problem);

  const auto candidates = in_turns(spaces, selection.max_candidates);
  std::vector<Verdict> verdicts(candidates.size());
  Pipeline pipeline = device.pipeline();
  for (std::size_t next = 0; next < candidates.size() || !pipeline.empty();) {
    for (; next < candidates.size() && pipeline.has_room(); ++next) {
      pipeline.add(next,
                   make_candidate(*candidates[next].first, target, candidates[next].second, device.files()));
    }
    const auto [number, candidate, built] = pipeline.take();
    verdicts[number] = {device.worker().verify(built).trial,
                        candidate.refusal.empty() && candidate.calls_library()};
  }
  return verdicts;
}

}  // namespace

int verify_command(const Options& options) {
  const std::vector<Layer> layers = layers_of(read_sources(options.sources, options.reading));
  const Selection selection = selection_of(options);
  const auto device = open_tuning_device(options, selection.catalog, false);
  warn_of_unused_kernels(selection, layers, device->info());
  Rejections rejections(selection.catalog);

  Listing listing({"name", "spec", "variant", "config", "status", "detail", "flaw"}, {"spec", "detail"});
  bool failed = false;
  std::size_t skipped = 0;
  for (const Layer& layer : layers) {
    const std::string spec = to_spec(layer.problem);
    try {
      bool any_passed = false;
      for (const auto& [trial, by_library] :
           verify_layer(layer, selection, options.size_generic ? Sizing::generic : Sizing::fixed, *device)) {
        listing.add_row({layer.name, spec, trial.variant, trial.config, std::string(name_of(trial.status)),
                         selection.catalog.with_paths(trial.detail), trial.flaw});
        if (!trial.flaw.empty())
          print_stderr("{} is flawed, and cannot win: {}\n", trim(label_of(trial)), trial.detail);
        any_passed |= trial.status == Status::ok;
        if (trial.status == Status::ok) continue;
        // A library may list an engine and then decline to build it, which makes no result wrong.
        failed |= trial.status != Status::build_failed || !by_library;
        if (const auto text = rejections.describe(trial, options.device)) print_stderr("{}\n", *text);
      }
      failed |= !any_passed;
    } catch (const NoCandidate& error) {
      if (layers.size() == 1) throw;
      print_stderr("skipped {}: {}\n", printable(layer.name), error.what());
      ++skipped;
    } catch (const OutOfMemory& error) {
      print_stderr("skipped {}: {}. Use a smaller batch or a larger device.\n", printable(layer.name),
                   error.what());
      failed = true;
    }
  }
  if (skipped == layers.size()) throw InputError("no layer has a candidate, for the reasons above.");
  listing.print(options.format);
  return failed ? 1 : 0;
}

}  // namespace convtune::cli
