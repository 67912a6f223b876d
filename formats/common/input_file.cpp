#include "formats/common/input_file.h"

#include <fmt/core.h>
#include <zlib.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/files.h"

namespace convtune {
namespace {

constexpr unsigned chunk_bytes = 1 << 16;

[[noreturn]] void reject_unreadable() {
  throw InputError(
      fmt::format("cannot read it: {}. Check the path and its permissions.", std::strerror(errno)));
}

}  // namespace

InputFile::InputFile(const std::filesystem::path& path)
    : path_(path), file_(gzopen(path.c_str(), "rbe"), gzclose) {
  if (!file_) reject_unreadable();
  note_input(path);
  fill_chunk();
}

bool InputFile::is_plain_file() const {
  std::error_code ignored;
  return gzdirect(file_.get()) != 0 && std::filesystem::is_regular_file(path_, ignored);
}

void InputFile::fill_chunk() {
  chunk_.resize(chunk_bytes);
  const int count = gzread(file_.get(), chunk_.data(), chunk_bytes);
  int error = Z_OK;
  gzerror(file_.get(), &error);
  if (error == Z_ERRNO) reject_unreadable();
  if (error != Z_OK) throw InputError("its gzip data is damaged or cut short. Copy or compress it again.");
  chunk_.resize(count);
  check_size(bytes_read_ += count);
}

void InputFile::check_size(std::uintmax_t bytes) const {
  if (bytes > limit_.bytes) throw InputError(std::string(limit_.refusal));
}

void InputFile::limit_to(import_limits::FileSize limit) {
  limit_ = limit;
  if (is_plain_file()) check_size(std::filesystem::file_size(path_));
}

std::string_view InputFile::read_chunk() {
  if (!std::exchange(head_is_unread_, false)) fill_chunk();
  return chunk_;
}

std::string InputFile::read_all() {
  std::string bytes;
  if (is_plain_file()) bytes.reserve(std::filesystem::file_size(path_));
  for (std::string_view chunk = read_chunk(); !chunk.empty(); chunk = read_chunk()) bytes += chunk;
  return bytes;
}

}  // namespace convtune
