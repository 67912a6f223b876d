#include "tuner/progress.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

#include "base/print_stderr.h"
#include "base/terminal_text.h"
#include "base/text.h"

namespace convtune {
namespace {

constexpr int bar_width = 24;
constexpr auto redraw_interval = std::chrono::milliseconds(100);

}  // namespace

Progress::Progress(int layers) : on_terminal_(isatty(STDERR_FILENO) != 0), layers_(layers) {}

Progress::~Progress() { erase_bar(); }

std::string Progress::estimate() const {
  if (measured_ == 0 || finished_ == layers_) return {};
  const auto left =
      (last_finish_ - start_) / measured_ * (layers_ - finished_) - (Clock::now() - last_finish_);
  const auto seconds = std::max<long>(1, std::chrono::duration_cast<std::chrono::seconds>(left).count());
  return fmt::format(", about {}:{:02} left", seconds / 60, seconds % 60);
}

void Progress::erase_bar() const {
  if (on_terminal_) print_stderr("\r\033[K");
}

void Progress::draw_bar() {
  if (!on_terminal_) return;
  last_draw_ = Clock::now();
  const int filled = bar_width * finished_ / std::max(layers_, 1);
  // Wrapping is off while it is drawn: a wrapped line could not be erased.
  print_stderr("\r\033[K\033[?7l[{}{}] {}/{} layers, {} trials{}  {}\033[?7h", std::string(filled, '#'),
               std::string(bar_width - filled, '-'), finished_, layers_, trials_, estimate(),
               printable(current_));
}

void Progress::count_trial(const std::string& layer) {
  const std::lock_guard lock(mutex_);
  ++trials_;
  current_ = layer;
  if (Clock::now() - last_draw_ > redraw_interval) draw_bar();
}

void Progress::finish_layer(const std::string& layer, const std::string& result, bool measured) {
  const std::lock_guard lock(mutex_);
  ++finished_;
  measured_ += measured ? 1 : 0;
  last_finish_ = Clock::now();
  if (!on_terminal_ && measured)
    print_stderr("[{}/{}] {}: {}{}\n", finished_, layers_, printable(layer), result, estimate());
  draw_bar();
}

void Progress::warn(const std::string& layer, const std::string& message) {
  const std::lock_guard lock(mutex_);
  erase_bar();
  print_stderr("warning: {}: ", printable(layer));
  for (const std::string_view line : split(trim(message), '\n')) print_stderr("{}\n", printable(line));
  draw_bar();
}

}  // namespace convtune
