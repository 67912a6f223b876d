#include "tuner/chains/chain_sweep.h"

#include <algorithm>
#include <utility>

#include "tuner/chains/cut_search.h"
#include "variants/chain/cut/estimates.h"
#include "variants/chain/cut/moments_pass.h"
#include "variants/registry.h"

namespace convtune {
namespace {

// A fused kernel takes about as long to compile as one of each of its stages. So these rounds together cost
// less than the stages did, with their twenty candidates each, or a hundred in a thorough search.
constexpr int usual_rounds = 2;
constexpr int64_t candidates_of_a_fusion = 12, thorough_candidates_of_a_fusion = 24;

// One chain on one GPU model.
struct ChainOnGpu {
  Layer layer;
  TuningDevice* device;
  CutSearch search;
  std::vector<StageRange> pending{};  // the parts that are being tuned

  Layer part(StageRange stages) const {
    if (stages.count() == std::ssize(layer.problem.stages)) return layer;
    return {layer.name + "." + stages.text(), layer.count, part_of(layer.problem, stages)};
  }
};

bool runs_in_parts(const Variant* variant) {
  return variant->name() == apart_variant || variant->name() == cut_variant;
}

// chain.apart or chain.cut, with the cuts of the measured winners as its configs.
class MeasuredCuts final : public Variant {
 public:
  MeasuredCuts(const Variant& plain, const std::vector<ChainOnGpu>& chains, std::optional<int64_t> limit)
      : plain_(plain), chains_(chains), limit_(limit) {}

  std::string name() const override { return plain_.name(); }
  std::string summary() const override { return plain_.summary(); }
  ConfigList configs(const Target& target, Device* /*device*/) const override { return {cuts_of(target)}; }
  Plan plan(const Target& target, const Config& config) const override { return plain_.plan(target, config); }

 private:
  Extras extras() const override { return {.in_norm = true, .moments = true, .chains = true}; }
  Support supports_layer(const Target& target) const override {
    if (Support support = plain_.supports(target); !support) return support;
    return cuts_of(target).empty() ? Support::no("has no tuned fusion among its parts") : Support::yes();
  }

  std::vector<Config> cuts_of(const Target& target) const {
    const auto chain = std::ranges::find_if(chains_, [&](const ChainOnGpu& each) {
      return each.layer.problem == target.problem && gpu_of(each.device->info()) == gpu_of(target.device);
    });
    std::vector<Config> cuts = chain->search.cuts_for(name());
    // The stages apart are the baseline, which no limit leaves out.
    if (limit_ && name() == cut_variant)
      cuts.resize(std::min(std::ssize(cuts), std::max<int64_t>(*limit_ - 1, 1)));
    return cuts;
  }

  const Variant& plain_;
  const std::vector<ChainOnGpu>& chains_;
  std::optional<int64_t> limit_;
};

class ChainSweep {
 public:
  ChainSweep(const std::vector<TuningDevice*>& devices, const std::filesystem::path& database,
             const TuneOptions& options)
      : devices_(devices), database_(database), options_(options) {}

  SweepSummary run(std::vector<Layer> layers) {
    for (const Layer& layer : layers) {
      if (layer.problem.is_chain()) add_chain(layer);
    }
    std::erase_if(layers, [](const Layer& layer) { return layer.problem.is_chain(); });
    tune_parts(std::move(layers), options_for_stages());
    for (int round = 0; round < (options_.selection.max_candidates ? 1 : usual_rounds); ++round) {
      for (ChainOnGpu& chain : chains_) chain.pending = chain.search.next_fusions();
      tune_parts({}, options_for_fusions());
    }
    time_cuts();
    return summary_;
  }

 private:
  bool selects(std::string_view variant) const {
    return std::ranges::count(options_.selection.variants, variant, &Variant::name) > 0;
  }

  void add_chain(const Layer& layer) {
    const auto stages = static_cast<int>(layer.problem.stages.size());
    for (TuningDevice* device : devices_) {
      const auto is_same = [&](const ChainOnGpu& chain) {
        return chain.layer.problem == layer.problem && gpu_of(chain.device->info()) == gpu_of(device->info());
      };
      if (std::ranges::any_of(chains_, is_same)) continue;
      std::vector<PartOffer> fusions = chain::estimated_fusions({layer.problem, device->info()});
      std::erase_if(fusions, [&](const PartOffer& fusion) {
        return !selects(fusion.choice.stages.count() == stages ? fusion.choice.variant : cut_variant);
      });
      ChainOnGpu& chain = chains_.emplace_back(ChainOnGpu{layer, device, {stages, std::move(fusions)}});
      for (int stage = 1; stage <= stages; ++stage) chain.pending.push_back({stage, stage});
    }
  }

  // A --variant that names only those of chains says nothing of their stages.
  TuneOptions options_for_stages() const {
    TuneOptions own = options_;
    const auto is_for_chains = [](const Variant* each) { return runs_in_parts(each) || chain::fuses(*each); };
    if (std::ranges::all_of(own.selection.variants, is_for_chains)) {
      own.selection.variants = own.selection.catalog.variants();
      own.restrictions.variant_glob.clear();
    }
    return own;
  }

  TuneOptions options_for_fusions() const {
    TuneOptions own = options_;
    own.restrictions.variant_glob.clear();
    own.selection.variants = own.selection.catalog.variants();
    std::erase_if(own.selection.variants, [](const Variant* variant) { return !chain::fuses(*variant); });
    if (!own.is_unbounded() && !own.selection.max_candidates)
      own.selection.max_candidates =
          std::exchange(own.thorough, false) ? thorough_candidates_of_a_fusion : candidates_of_a_fusion;
    return own;
  }

  void tune_parts(std::vector<Layer> layers, const TuneOptions& options) {
    for (const ChainOnGpu& chain : chains_) {
      for (const StageRange stages : chain.pending) layers.push_back(chain.part(stages));
    }
    tune(layers, options);
    const Database database = Database::open_for_reading(database_);
    for (ChainOnGpu& chain : chains_) {
      for (const StageRange stages : std::exchange(chain.pending, {})) report_winner(chain, stages, database);
    }
  }

  // A cut cannot name a user's kernel, and a chain's bound allows no stage to round its partial sums.
  void report_winner(ChainOnGpu& chain, StageRange stages, const Database& database) const {
    Restrictions restrictions = options_.restrictions;
    restrictions.variant_glob.clear();
    for (const Trial& trial :
         database.ranking(chain.device->key_of(chain.part(stages).problem), restrictions)) {
      const Variant* variant = options_.selection.catalog.find(trial.variant);
      if (variant == nullptr || is_user_variant(trial.variant) || runs_in_parts(variant)) continue;
      const std::optional<std::string> plan = database.plan(trial.plan_hash);
      if (!plan || deserialize(*plan).numerics.partial_roundoff > 0) continue;
      const double pass_us = chain::moments_pass_us({chain.layer.problem, chain.device->info()}, stages);
      chain.search.report(
          {{stages, trial.variant, with_row_multiples(trial.config, {})}, *trial.time_us + pass_us});
      return;
    }
    // A short search may have tried nothing else, and the chain must still get its baseline.
    if (stages.count() > 1) return;
    for (const PartOffer& estimate : chain::estimated_stages({chain.layer.problem, chain.device->info()})) {
      if (estimate.choice.stages == stages) chain.search.report(estimate);
    }
  }

  // A chain that is fused whole has its winner already, which is timed again beside these.
  void time_cuts() {
    TuneOptions own = options_;
    const MeasuredCuts apart(find_variant(apart_variant), chains_, own.selection.max_candidates),
        cut(find_variant(cut_variant), chains_, own.selection.max_candidates);
    own.selection.variants = {&apart, &cut};
    std::erase_if(own.selection.variants, [&](const Variant* variant) { return !selects(variant->name()); });
    own.selection.max_candidates.reset(), own.budget_seconds.reset();
    std::vector<Layer> layers(chains_.size());
    std::ranges::transform(chains_, layers.begin(), &ChainOnGpu::layer);
    tune(layers, own);
  }

  void tune(const std::vector<Layer>& layers, const TuneOptions& options) {
    if (layers.empty()) return;
    const SweepSummary more = sweep(layers, devices_, database_, options);
    summary_.measured += more.measured, summary_.already_tuned += more.already_tuned;
    summary_.skipped += more.skipped, summary_.without_baseline += more.without_baseline;
    summary_.trials += more.trials, summary_.rejected += more.rejected;
    for (const auto& [variant, count] : more.weak_baselines) summary_.weak_baselines[variant] += count;
  }

  const std::vector<TuningDevice*>& devices_;
  const std::filesystem::path& database_;
  const TuneOptions& options_;
  std::vector<ChainOnGpu> chains_;
  SweepSummary summary_;
};

}  // namespace

SweepSummary sweep_with_cuts(const std::vector<Layer>& layers, const std::vector<TuningDevice*>& devices,
                             const std::filesystem::path& database, const TuneOptions& options) {
  const bool has_chain =
      std::ranges::any_of(layers, [](const Layer& each) { return each.problem.is_chain(); });
  // The keys of a --config are those of one variant, not of a chain's parts.
  if (!has_chain || !options.selection.config.empty() ||
      std::ranges::none_of(options.selection.variants, runs_in_parts))
    return sweep(layers, devices, database, options);
  return ChainSweep(devices, database, options).run(layers);
}

}  // namespace convtune
