#include "tuner/first_round.h"

#include <utility>

namespace convtune {

std::vector<Trial> start_first_round(ConfigSearch search, const std::vector<SearchSpace>& spaces,
                                     const Target& target, TuningDevice& device, CompilePool::Urgency urgency,
                                     int most) {
  std::vector<Trial> round;
  while (std::ssize(round) < most) {
    const auto pick = search.next(false);
    if (!pick) break;
    const SearchSpace& space = spaces[pick->list];
    const Candidate candidate =
        make_candidate(*space.variant, target, space.list.configs[pick->config], device.files());
    start_compiling(candidate, device.files(), device.pool(), urgency);
    round.push_back(candidate.blank_trial());
  }
  return round;
}

void start_forms_of_round(const std::vector<Trial>& round, const Effort& effort, SizeGenericForms& forms,
                          TuningDevice& device) {
  if (!effort.max_candidates || std::cmp_greater(*effort.max_candidates, effort.lag)) return;
  for (const Candidate& form : forms.of_any_winner(round, device.pool().size() - round.size()))
    start_compiling(form, device.files(), device.pool(), CompilePool::Urgency::ahead);
}

Anticipation::Anticipation(TuneOptions options, TuningDevice& device)
    : options_(std::move(options)), device_(device) {
  options_.selection.kept_lists = &lists_;
}

void Anticipation::expect(const std::vector<Layer>& present, std::vector<Layer> guesses) {
  // With few compilers, there is little idle time for a guess to fill.
  constexpr int compilers_of_a_guess = 4;
  guesses.resize(std::min<std::size_t>(guesses.size(), device_.pool().size() / compilers_of_a_guess));
  std::set<std::string> specs;
  for (const Layer& layer : present) specs.insert(to_spec(layer.problem));
  for (const Layer& layer : guesses) specs.insert(to_spec(layer.problem));
  lists_.keep_only(specs);
  std::erase_if(started_, [&](const auto& entry) {
    return !specs.contains(entry.first) &&
           entry.second.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  });
  for (const Layer& layer : guesses) {
    std::future<void>& task = started_[to_spec(layer.problem)];
    // If it throws, so will the tuning of that layer, should it come.
    if (!task.valid()) task = std::async(std::launch::async, &Anticipation::start, this, layer.problem);
  }
}

void Anticipation::start(const Problem& problem) {
  const Target target{problem, device_.info()};
  const std::vector<SearchSpace> spaces = search_spaces(options_.selection, target);
  const Effort effort = options_.effort_on(device_.info());
  const std::vector<Trial> round =
      start_first_round(search_over(spaces, effort, options_.seed), spaces, target, device_,
                        CompilePool::Urgency::ahead, device_.pool().size());
  SizeGenericForms forms(options_.selection, target, device_.files(), options_.restrictions);
  start_forms_of_round(round, effort, forms, device_);
}

}  // namespace convtune
