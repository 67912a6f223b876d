#include "tuner/rejections.h"

#include <fmt/core.h>

#include "base/terminal_text.h"
#include "base/text.h"
#include "device/kernel_file.h"
#include "tuner/candidates/candidate.h"

namespace convtune {
namespace {

// The place of a compiler's first error; its words may hold a config's values. Otherwise the whole text.
std::string_view cause_in(std::string_view detail) {
  for (const std::string_view line : split(detail, '\n')) {
    if (const auto end = line.find("error:"); end != std::string_view::npos && end > 0)
      return line.substr(0, end);
  }
  return detail;
}

}  // namespace

std::string Rejections::command_for(const Trial& trial, const std::string& device) const {
  std::string command = fmt::format("convtune verify {} --device {}", shell_word(trial.key.spec), device);
  if (const KernelFile* file = catalog_.file_of(trial.variant))
    command += (file->path().starts_with('-') ? " --kernel=" : " --kernel ") + shell_word(file->path());
  command += " --variant " + shell_word(trial.variant);
  if (!trial.config.empty()) command += " --config " + shell_word(to_text(trial.config));
  return trial.size_generic ? command + " --size-generic" : command;
}

std::optional<std::string> Rejections::describe(const Trial& trial, const std::string& device) {
  std::string text = fmt::format("{} is rejected as {}: {}", trim(label_of(trial)), name_of(trial.status),
                                 trim(catalog_.with_paths(trial.detail)));
  if (catalog_.lacks_file_of(trial.variant)) return text;  // a stored Plan, and nothing to verify it from
  if (trial.status == Status::build_failed) {
    const std::lock_guard lock(mutex_);
    if (!told_.insert(fmt::format("{} {}", trial.variant, cause_in(trial.detail))).second)
      return std::nullopt;
    text += "\n  Other configs that fail in the same way are not shown.";
  }
  return fmt::format("{}\n  to repeat: {}", text, command_for(trial, device));
}

}  // namespace convtune
