#include "device/kernel_file.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <functional>
#include <optional>

#include "base/error.h"
#include "base/files.h"
#include "base/text.h"

namespace convtune {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view public_header = "convtune/kernel.cuh";
constexpr std::string_view public_header_folder = "variants/user/include/";
constexpr std::uintmax_t most_file_bytes = 16 << 20;

// Such text needs no quoting in a glob, an #include or a shell.
bool is_plain(unsigned char letter) {
  return std::isalnum(letter) != 0 || letter == '_' || letter == '-' || letter == '.';
}

void replace_all(std::string& text, std::string_view from, std::string_view to) {
  for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
}

std::string read_source(const fs::path& path) {
  std::error_code reported_by_the_read;
  if (fs::exists(path, reported_by_the_read) &&
      (!fs::is_regular_file(path) || fs::file_size(path) > most_file_bytes)) {
    throw InputError(fmt::format("{} is not a file of at most {} MiB. Name a kernel's source file.",
                                 path.string(), most_file_bytes >> 20));
  }
  std::string text = read_file(path);
  if (text.find('\0') != std::string::npos) {
    throw InputError(fmt::format("{} holds zero bytes, so it is binary or UTF-16. Save the source as UTF-8.",
                                 path.string()));
  }
  if (text.starts_with("\ufeff")) text.erase(0, 3);
  std::string lines;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '\r' || text[i + 1] != '\n') lines += text[i] == '\r' ? '\n' : text[i];
  }
  return lines;
}

struct Include {
  std::string_view name;
  bool quoted;
  std::string_view rest;  // of the line
};

std::optional<Include> include_in(std::string_view line) {
  for (const std::string_view word : {"#", "include"}) {
    line = trim(line);
    if (!line.starts_with(word)) return std::nullopt;
    line.remove_prefix(word.size());
  }
  line = trim(line);
  const bool quoted = line.starts_with('"');
  const auto end = line.find(quoted ? '"' : '>', 1);
  if ((!quoted && !line.starts_with('<')) || end == std::string_view::npos) return std::nullopt;
  return Include{line.substr(1, end - 1), quoted, line.substr(end + 1)};
}

// Only the config reaches a kernel, so a new value of a parameter must outdate no trial.
std::string without_parameter_lists(std::string_view text) {
  std::vector<std::string> lines;
  bool declaring = false, continued = false;
  for (const std::string_view line : split(text, '\n')) {
    declaring = opens_declaration(line) || (declaring && line.find("*/") == std::string_view::npos);
    const auto words = line.substr(std::min(line.find_first_not_of(" \t*"), line.size()));
    const bool listing = declaring && (continued || trim(words.substr(0, words.find(':'))) == "param");
    continued = listing && trim(line.substr(0, line.find("//"))).ends_with('\\');
    lines.emplace_back(listing ? "" : line);
  }
  return join(lines, "\n");
}

class Reader {
 public:
  explicit Reader(KernelFile& kernel) : kernel_(kernel) {}

  // Returns the file's name in the set.
  std::string add(const fs::path& path) {
    const std::string text = read_source(path);
    const auto [known, is_new] = names_.try_emplace(fs::canonical(path), unused_name(path));
    const std::string& name = known->second;
    if (!is_new) return name;
    kernel_.paths[name] = path.string();
    std::vector<std::string> lines;
    for (const std::string_view line : split(text, '\n')) lines.push_back(resolved(line, path.parent_path()));
    kernel_.files[name] = join(lines, "\n");
    return name;
  }

 private:
  std::string unused_name(const fs::path& path) const {
    std::string file = path.filename().string();
    std::ranges::replace_if(file, std::not_fn(is_plain), '_');
    std::string name = fmt::format("{}/{}", kernel_.variant, file);
    for (int number = 2; kernel_.paths.contains(name); ++number)
      name = fmt::format("{}/{}/{}", kernel_.variant, number, file);
    return name;
  }

  // A missing file is left to the compiler to report, since an #if or a comment may hide the line.
  std::string resolved(std::string_view line, const fs::path& folder) {
    const auto include = include_in(line);
    if (include && include->name == public_header)
      return fmt::format("#include \"{}{}\"{}", public_header_folder, public_header, include->rest);
    if (!include) return std::string(line);
    // The host's compiler would find it, and the kernel would fail only on a GPU.
    if (!include->quoted) {
      return fmt::format("#error \"there is no <{}>: kernels have <{}> and their own files\"{}",
                         include->name, public_header, include->rest);
    }
    const fs::path path = folder / include->name;
    if (std::error_code missing; !fs::is_regular_file(path, missing))
      return fmt::format("#error \"there is no file {}\"{}", include->name, include->rest);
    return fmt::format("#include \"{}\"{}", add(path), include->rest);
  }

  KernelFile& kernel_;
  std::map<fs::path, std::string> names_;
};

}  // namespace

std::string KernelFile::with_paths(std::string message) const {
  // From the last, so that "a.cuh" goes before "a.cu".
  for (auto entry = paths.rbegin(); entry != paths.rend(); ++entry)
    replace_all(message, entry->first, entry->second);
  return message;
}

bool opens_declaration(std::string_view line) {
  line = trim(line);
  return line.starts_with("/*") && trim(line.substr(2)) == "convtune";
}

KernelFile read_kernel_file(const fs::path& path) {
  const std::string stem = path.stem().string();
  if (!std::ranges::all_of(stem, is_plain)) {
    throw InputError(fmt::format(
        "'{}' cannot name a variant. Name the file {} with letters, digits, '_', '-' and '.' only.", stem,
        path.string()));
  }
  KernelFile kernel{.variant = std::string(user_variant_prefix) + stem};
  kernel.source = Reader(kernel).add(path);
  kernel.declared = kernel.files.at(kernel.source);
  kernel.files[kernel.source] = without_parameter_lists(kernel.declared);
  return kernel;
}

}  // namespace convtune
