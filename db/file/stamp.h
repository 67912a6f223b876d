#pragma once

#include <cstdint>
#include <filesystem>

namespace convtune::sql {

// What changes when a file is written or replaced. All zero if there is no file. Private to db/.
struct Stamp {
  std::uint64_t inode = 0;
  std::uint64_t size = 0;
  std::int64_t modified_ns = 0;

  bool exists() const { return *this != Stamp{}; }
  bool operator==(const Stamp&) const = default;
};

// Asks the server of a network file system, not this machine's cache. For a folder, that also refreshes what
// this machine believes to be in it.
Stamp stamp_of(const std::filesystem::path& path);

}  // namespace convtune::sql
