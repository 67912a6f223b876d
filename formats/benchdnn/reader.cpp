#include "formats/benchdnn/reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "base/text.h"
#include "formats/benchdnn/options.h"
#include "formats/benchdnn/shape.h"
#include "formats/benchdnn/words.h"
#include "formats/common/limits.h"
#include "formats/common/messages.h"

namespace convtune {
namespace benchdnn {
namespace {
namespace fs = std::filesystem;

constexpr std::string_view include_option = "--batch=";

// Their shapes may look like a convolution's.
constexpr auto other_drivers = std::to_array<std::string_view>(
    {"--binary",  "--bnorm",      "--brgemm", "--concat",  "--eltwise", "--gnorm", "--graph",
     "--ip",      "--lnorm",      "--lrn",    "--matmul",  "--pool",    "--prelu", "--reduction",
     "--reorder", "--resampling", "--rnn",    "--shuffle", "--softmax", "--sum"});

// A shape of the other op shows as a far-side pad that no filter reaches across.
bool suggests_other_op(const Problem& p) {
  return std::ranges::any_of(
      p.axes, [](const Axis& axis) { return axis.stride > 1 && axis.pad_after >= axis.span() + axis.pad; });
}

// Words of a sentence and its punctuation, unlike a variable or a piece of an option.
bool is_prose(std::string_view word) {
  return std::ranges::none_of(
             word, [](unsigned char letter) { return std::isdigit(letter) != 0 || letter == '='; }) &&
         (word.size() == 1 || word.find_first_of("$-") != 0);
}

class Reader {
 public:
  Reader(Op op, const BenchdnnIncludes& includes) : default_op_(op), op_(op), includes_(includes) {
    std::error_code ignored;
    open_files_.push_back(fs::weakly_canonical(includes.including_file, ignored));
  }

  void read(std::string_view text) {
    for_each_line_of_words(text, [&](const std::vector<Word>& words) { read_line(words); });
  }

  Imported finish() && { return std::move(imported_); }

 private:
  void read_line(const std::vector<Word>& words) {
    const Word* stray = nullptr;  // reported only if an option or a shape follows it
    bool is_used = false;
    for (const Word& word : words) {
      if (word.kind == Word::other) {
        if (stray == nullptr && !is_prose(word.text)) stray = &word;
        continue;
      }
      if (stray != nullptr && (word.kind == Word::option || word.kind == Word::shape)) warn_of_stray(*stray);
      stray = nullptr;
      is_used |= word.kind != Word::program;
      if (word.kind == Word::program) start_command();
      if (word.kind == Word::commented_command) imported_.skip("command behind a #");
      if (word.kind == Word::option) read_option(word);
      if (word.kind == Word::shape) read_shape(word);
    }
    // A terminal may have cut it off the line above.
    if (words.size() == 1 && parse_integer(words[0].text)) warn_of_stray(words[0]);
    if (!is_used) imported_.skip("line without a shape");
  }

  void warn_of_stray(const Word& word) {
    imported_.warn(fmt::format("{}: {} is neither an option nor a shape, and is ignored", place_of(word),
                               excerpt(word.text)));
  }

  void start_command() {
    op_ = default_op_;
    other_driver_.clear();
    options_ = {};
  }

  void read_option(const Word& word) {
    const std::string& option = word.text;
    if (option == "--conv" || option == "--deconv") {
      op_ = option == "--conv" ? Op::conv : Op::deconv;
      other_driver_.clear();
    } else if (std::ranges::count(other_drivers, option) > 0) {
      other_driver_ = option;
      imported_.skip(excerpt(option) + " command");
    } else if (!other_driver_.empty()) {
      return;
    } else if (option.starts_with(include_option)) {
      at_place(fmt::format("line {}", word.line), [&] { include(option.substr(include_option.size())); });
    } else if (!options_.read(option)) {
      imported_.warn(fmt::format("the option {} is ignored", excerpt(option)));
    }
  }

  void read_shape(const Word& word) {
    if (!other_driver_.empty()) return;
    Layer layer;
    try {
      layer = parse_shape(word.text, op_);
    } catch (const InputError& error) {
      return imported_.skip_malformed(place_of(word), error.what());
    }
    if (suggests_other_op(layer.problem)) {
      imported_.warn(fmt::format(
          "{}: as a {}, this shape is mostly padding. If the file holds the other kind, pass --op {}",
          place_of(word), name_of(op_), op_ == Op::conv ? "deconv" : "conv"));
    }
    at_place(fmt::format("line {}", word.line), [&] { options_.add_runs(layer, imported_); });
  }

  // As in benchdnn, the options that a file sets still hold after it.
  void include(const std::string& name) {
    const fs::path path = find_included(name);
    if (std::ranges::count(open_files_, path) > 0)
      throw InputError(fmt::format("{} includes itself. Remove one --batch.", excerpt(name)));
    if (open_files_.size() > import_limits::include_nesting ||
        ++included_files_ > import_limits::included_files) {
      throw InputError(
          fmt::format("--batch passes the limit of {} files, nested {} deep. Import them in parts.",
                      import_limits::included_files, import_limits::include_nesting));
    }
    open_files_.push_back(path);
    at_place(name, [&] {
      const std::string text = includes_.read(path);
      if ((included_bytes_ += text.size()) > import_limits::text_file.bytes)
        throw InputError("with those included before, " + std::string(import_limits::text_file.refusal));
      read(text);
    });
    open_files_.pop_back();
  }

  fs::path find_included(const std::string& name) const {
    std::vector<fs::path> folders;
    for (auto file = open_files_.rbegin(); file != open_files_.rend(); ++file)
      folders.push_back(file->parent_path());
    folders.emplace_back(".");
    std::error_code ignored;
    for (const fs::path& folder : folders) {
      if (includes_.read && fs::is_regular_file(folder / name, ignored))
        return fs::weakly_canonical(folder / name, ignored);
    }
    throw InputError(fmt::format(
        "--batch includes {}, which is neither beside this file nor in the current folder. Copy it there.",
        excerpt(name)));
  }

  std::string place_of(const Word& word) const {
    const std::string file = open_files_.size() > 1 ? open_files_.back().filename().string() + ": " : "";
    return fmt::format("{}line {}", file, word.line);
  }

  Op default_op_, op_;
  std::string other_driver_;
  Options options_;
  const BenchdnnIncludes& includes_;
  std::vector<fs::path> open_files_;
  std::size_t included_files_ = 0, included_bytes_ = 0;
  Imported imported_;
};

// Other programs take a number after --batch.
bool tells_format(const Word& word) {
  if (word.kind == Word::shape) return starts_like_shape(word.text) && has_channels(word.text);
  return word.kind == Word::commented_command ||
         (word.text.starts_with(include_option) && !parse_integer(word.text.substr(include_option.size())));
}

}  // namespace
}  // namespace benchdnn

bool is_benchdnn(std::string_view text) {
  if (!benchdnn::has_channels(text) && text.find("batch=") == std::string_view::npos) return false;
  bool found = false;
  benchdnn::for_each_line_of_words(text, [&](const std::vector<benchdnn::Word>& words) {
    found = found || std::ranges::any_of(words, benchdnn::tells_format);
  });
  return found;
}

Imported read_benchdnn(std::string_view text, Op op, const BenchdnnIncludes& includes) {
  if (op != Op::conv && op != Op::deconv) {
    throw InputError(
        fmt::format("benchdnn shapes cannot be {} layers. Use --op conv or --op deconv.", name_of(op)));
  }
  benchdnn::Reader reader(op, includes);
  reader.read(text);
  return std::move(reader).finish();
}

}  // namespace convtune
