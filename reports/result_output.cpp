#include "reports/result_output.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "base/text.h"
#include "db/results/retirement.h"
#include "ops/chain/parts.h"
#include "reports/table.h"

namespace convtune {
namespace {

using Section = std::vector<const LayerResult*>;

std::string microseconds(std::optional<double> time_us) {
  return time_us ? fmt::format("{:.2f}", *time_us) : "-";
}

std::string ratio(std::optional<double> a, std::optional<double> b) {
  return a > 0 && b > 0 ? fmt::format("{:.2f}x", *a / *b) : "-";
}

// A layer goes by its spec where its name would not tell it from another.
class Labels {
 public:
  explicit Labels(const Section& section) {
    for (const LayerResult* result : section) specs_[result->name].insert(result->trial.key.spec);
  }
  const std::string& operator()(const LayerResult& result) const {
    return result.name.empty() || specs_.at(result.name).size() > 1 ? result.trial.key.spec : result.name;
  }

 private:
  std::map<std::string, std::set<std::string>> specs_;
};

std::string notes_and_config(const LayerResult& result, Rows rows) {
  const Trial& trial = result.trial;
  std::vector<std::string> words;
  if (rows == Rows::winners && trial.status != Status::ok) words.emplace_back(name_of(trial.status));
  if (rows == Rows::trials && trial.is_finalist()) words.emplace_back("finalist");
  if (const std::string fused = fused_stages(trial); !fused.empty()) words.push_back("fuses " + fused);
  if (result.apart_us && trial.time_us && trial.variant != apart_variant)
    words.push_back(fmt::format("saves {:.2f} us", *result.apart_us - *trial.time_us));
  if (trial.size_generic) words.emplace_back("size-generic");
  if (result.pinned) words.emplace_back("pinned");
  if (result.stale == true) words.emplace_back("stale");
  if (!is_sound(trial)) words.push_back("it " + why_unsound(trial));
  if (rows == Rows::winners && result.passed_over)
    words.push_back(result.passed_over->variant +
                    (is_retired(*result.passed_over) ? " is retired" : " is flawed"));
  if (trial.disturbed) words.emplace_back("disturbed");
  if (trial.timer == "events") words.emplace_back("timed by CUDA events");
  if (!trial.detail.empty()) words.push_back(trial.detail.substr(0, trial.detail.find('\n')));
  const std::string notes = words.empty() ? "" : "[" + join(words, ", ") + "] ";
  return std::string(trim(notes + to_text(trial.config)));
}

bool on_host(const Section& section) {
  const Trial& trial = section.front()->trial;
  return trial.key.gpu.compute_capability == 0 || trial.timer == "host";
}

// Sums and means over the layers that have both a time and a yardstick.
struct Totals {
  int layers = 0;
  double time_us = 0;
  double yardstick_us = 0;
  double log_ratios = 0;

  Totals(const Section& section, std::optional<double> LayerResult::*yardstick) {
    for (const LayerResult* result : section) {
      if (!(result->*yardstick > 0 && result->trial.time_us > 0)) continue;
      ++layers;
      time_us += static_cast<double>(result->count) * *result->trial.time_us;
      yardstick_us += static_cast<double>(result->count) * *(result->*yardstick);
      log_ratios += std::log(*(result->*yardstick) / *result->trial.time_us);
    }
  }
  std::optional<double> mean_speed_up() const {
    return layers > 0 ? std::optional(std::exp(log_ratios / layers)) : std::nullopt;
  }
};

double total_us(const Section& section) {
  double total = 0;
  for (const LayerResult* result : section)
    total += static_cast<double>(result->count) * result->trial.time_us.value_or(0);
  return total;
}

// Empty unless a chain has been timed with its stages apart.
std::string savings_of_chains(const Section& section) {
  const Totals chains(section, &LayerResult::apart_us);
  if (chains.layers == 0) return "";
  return fmt::format("With every stage of a chain apart, the total would be {} us.\n",
                     microseconds(total_us(section) - chains.time_us + chains.yardstick_us));
}

std::string host_winners(const Section& section) {
  const Labels label(section);
  Table table({{"layer"}, {"count", true}, {"winner"}, {"CPU us", true}, {"config"}});
  for (const LayerResult* result : section) {
    table.add_row({label(*result), std::to_string(result->count), result->trial.variant,
                   microseconds(result->trial.time_us), notes_and_config(*result, Rows::winners)});
  }
  table.add_row({"total by count", "", "", microseconds(total_us(section))});
  return table.text(terminal_width());
}

std::string gpu_winners(const Section& section) {
  const Labels label(section);
  Table table({{"layer"},
               {"count", true},
               {"winner"},
               {"time us", true},
               {"cuDNN us", true},
               {"speed-up", true},
               {"over floor", true},
               {"config"}});
  for (const LayerResult* result : section) {
    const auto time_us = result->trial.time_us;
    table.add_row({label(*result), std::to_string(result->count), result->trial.variant,
                   microseconds(time_us), microseconds(result->cudnn_us), ratio(result->cudnn_us, time_us),
                   ratio(time_us, result->floor_us), notes_and_config(*result, Rows::winners)});
  }
  const Totals cudnn(section, &LayerResult::cudnn_us);
  const Totals floor(section, &LayerResult::floor_us);
  const bool all_have_cudnn = std::cmp_equal(cudnn.layers, section.size());
  table.add_row({"total by count", "", "", microseconds(total_us(section)),
                 all_have_cudnn ? microseconds(cudnn.yardstick_us) : "-",
                 all_have_cudnn ? ratio(cudnn.yardstick_us, cudnn.time_us) : "-",
                 ratio(floor.time_us, floor.yardstick_us)});
  if (!all_have_cudnn && cudnn.layers > 0) {
    table.add_row({fmt::format("of the {} with cuDNN", cudnn.layers), "", "", microseconds(cudnn.time_us),
                   microseconds(cudnn.yardstick_us), ratio(cudnn.yardstick_us, cudnn.time_us)});
  }
  table.add_row(
      {"geometric mean", "", "", "", "", ratio(cudnn.mean_speed_up(), 1), ratio(1, floor.mean_speed_up())});
  return table.text(terminal_width());
}

void write_trials_section(const Section& section, const TrialStream& trials, const TextSink& sink) {
  const Labels label(section);
  const bool host = on_host(section);
  std::vector<Column> columns{
      {"layer"}, {"variant"}, {"status"}, {host ? "CPU us" : "time us", true}, {"spread", true}};
  if (!host) columns.insert(columns.end(), {{"speed-up", true}, {"over floor", true}});
  columns.push_back({"config"});
  // Without the last, whose width moves no other.
  const auto cells_of = [&](const LayerResult& result) {
    const Trial& trial = result.trial;
    std::vector<std::string> cells{label(result), trial.variant, std::string(name_of(trial.status)),
                                   microseconds(trial.time_us),
                                   trial.spread ? fmt::format("{:.1f}%", 100 * *trial.spread) : "-"};
    if (!host)
      cells.insert(cells.end(),
                   {ratio(result.cudnn_us, trial.time_us), ratio(trial.time_us, result.floor_us)});
    return cells;
  };
  Table table(std::move(columns));
  for (const LayerResult* layer : section)
    trials.for_each(*layer, [&](const LayerResult& result) { table.fit(cells_of(result)); });
  const auto line_width = terminal_width();
  sink(table.header(line_width));
  for (const LayerResult* layer : section) {
    trials.for_each(*layer, [&](LayerResult result) {
      trials.complete(result);
      std::vector<std::string> cells = cells_of(result);
      cells.push_back(notes_and_config(result, Rows::trials));
      sink(table.line(cells, line_width));
    });
  }
}

std::string heading(const Section& section) {
  const LayerResult& first = *section.front();
  const TuningKey& key = first.trial.key;
  const std::string workload = first.workload.empty() ? "" : first.workload + " on ";
  const std::string remark =
      on_host(section) ? "CPU times, which say nothing about a GPU" : key.cache + " L2 cache";
  return printable(fmt::format("{}{} ({})", workload, key.gpu.name, remark)) + '\n';
}

std::vector<Section> sections_of(const std::vector<LayerResult>& results) {
  std::vector<Section> sections;
  for (const LayerResult& result : results) {
    const auto home = std::find_if(sections.rbegin(), sections.rend(), [&](const Section& section) {
      const TuningKey& other = section.front()->trial.key;
      return other.gpu == result.trial.key.gpu && other.cache == result.trial.key.cache &&
             section.front()->workload == result.workload;
    });
    (home == sections.rend() ? sections.emplace_back() : *home).push_back(&result);
  }
  return sections;
}

// Out of line, or GCC 12 takes the empty one for an uninitialised string.
[[gnu::noinline]] Field field_of(std::optional<bool> flag) { return flag ? Field(*flag) : Field(); }

Record fields_of(const LayerResult& result) {
  const Trial& trial = result.trial;
  return {{"name", result.name},
          {"spec", trial.key.spec},
          {"device", trial.key.gpu.name},
          {"variant", trial.variant},
          {"config", trial.config},
          {"status", std::string(name_of(trial.status))},
          {"time_us", trial.time_us},
          {"spread", trial.spread},
          {"timer", trial.timer},
          {"cudnn_us", result.cudnn_us},
          {"cudnn_conv_us", result.cudnn_conv_us},
          {"floor_us", result.floor_us},
          {"workload", result.workload},
          {"count", result.count},
          {"cache", trial.key.cache},
          {"samples", int64_t{trial.samples}},
          {"workspace_bytes", trial.workspace_bytes},
          {"deterministic", trial.deterministic},
          {"spreads_nan", trial.spreads_nan},
          {"size_generic", trial.size_generic},
          {"registers", int64_t{trial.registers}},
          {"shared_bytes", int64_t{trial.shared_bytes}},
          {"occupancy", std::optional(trial.occupancy)},
          {"finalist", trial.is_finalist()},
          {"disturbed", trial.disturbed},
          {"stale", field_of(result.stale)},
          {"pinned", result.pinned},
          {"detail", trial.detail},
          {"flaw", trial.flaw},
          {"retired", std::string(retirement(trial))},
          {"passed_over", why_passed_over(result)},
          {"packing_us", trial.packing_us},
          {"fused", fused_stages(trial)},
          {"apart_us", result.apart_us}};
}

}  // namespace

std::string render(const std::vector<LayerResult>& results, Format format, Rows rows) {
  std::string text;
  if (format == Format::table && rows == Rows::winners) {
    for (const Section& section : sections_of(results)) {
      text += (text.empty() ? "" : "\n") + heading(section);
      text += on_host(section) ? host_winners(section) : gpu_winners(section);
      text += savings_of_chains(section);
    }
  } else {
    write_trials({results, [](const LayerResult& result, const VisitResult& visit) { visit(result); }},
                 format, [&](std::string_view part) { text += part; });
  }
  return text;
}

void write_trials(const TrialStream& trials, Format format, const TextSink& sink) {
  if (format == Format::table) {
    const char* gap = "";
    for (const Section& section : sections_of(trials.layers)) {
      sink(std::exchange(gap, "\n") + heading(section));
      write_trials_section(section, trials, sink);
    }
    return;
  }
  RecordWriter writer(format, fields_of({}), sink);
  for (const LayerResult& layer : trials.layers) {
    trials.for_each(layer, [&](LayerResult result) {
      trials.complete(result);
      writer.add(fields_of(result));
    });
  }
  writer.finish();
}

}  // namespace convtune
