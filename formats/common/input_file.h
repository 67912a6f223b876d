#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "formats/common/limits.h"

struct gzFile_s;

namespace convtune {

// A file or pipe, plain or gzip, read once from start to end. Throws InputError.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  // Whether another program would find the same bytes at path().
  bool is_plain_file() const;

  // The first bytes, by which to recognise the format. Valid until the first read.
  std::string_view head() const { return chunk_; }
  // Refuses a plain file past the limit at once, and any other as soon as reading gets there.
  void limit_to(import_limits::FileSize limit);
  // The next bytes; empty at the end.
  std::string_view read_chunk();
  std::string read_all();

 private:
  void fill_chunk();
  void check_size(std::uintmax_t bytes) const;

  std::filesystem::path path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
  std::string chunk_;
  std::uintmax_t bytes_read_ = 0;
  import_limits::FileSize limit_ = import_limits::text_file;
  bool head_is_unread_ = true;
};

}  // namespace convtune
