#include "db/store.h"

#include <fmt/core.h>
#include <zlib.h>

#include "base/hash.h"
#include "ops/spec.h"

namespace convtune {
namespace {

std::string deflated(const std::string& bytes) {
  uLongf size = compressBound(bytes.size());
  std::string packed(size, 0);
  if (compress(reinterpret_cast<Bytef*>(packed.data()), &size, reinterpret_cast<const Bytef*>(bytes.data()),
               bytes.size()) != Z_OK) {
    throw std::bad_alloc();
  }
  packed.resize(size);
  return packed;
}

// Nothing if the data is damaged.
std::optional<std::string> inflated(const std::string& packed, uLongf size) {
  constexpr uLongf best_ratio = 1032;  // of the format
  if (size > best_ratio * packed.size()) return std::nullopt;
  std::string bytes(size, 0);
  const int result = uncompress(reinterpret_cast<Bytef*>(bytes.data()), &size,
                                reinterpret_cast<const Bytef*>(packed.data()), packed.size());
  return result == Z_OK ? std::optional(std::move(bytes)) : std::nullopt;
}

}  // namespace

void Store::give_up_reading() const {
  throw InputError(fmt::format(
      "another machine began to write the database {} while this command read it. Run the command again.",
      name()));
}

KeyId Store::find(const TuningKey& key) const {
  const Gpu& gpu = key.gpu;
  return sql()
      .integer(
          "SELECT s.id FROM tuning_keys s JOIN gpus g ON g.id = s.gpu_id "
          "WHERE spec = ? AND cache = ? AND name = ? AND compute_capability = ? AND sm_count = ?",
          key.spec, key.cache, gpu.name, gpu.compute_capability, gpu.sm_count)
      .value_or(0);
}

KeyId Store::find_or_add(const TuningKey& key) const {
  if (const KeyId id = find(key)) return id;
  const Gpu& gpu = key.gpu;
  sql().execute("INSERT OR IGNORE INTO gpus (name, compute_capability, sm_count) VALUES (?, ?, ?)", gpu.name,
                gpu.compute_capability, gpu.sm_count);
  sql().execute(
      "INSERT INTO tuning_keys (spec, cache, family, gpu_id) "
      "SELECT ?, ?, ?, id FROM gpus WHERE name = ? AND compute_capability = ? AND sm_count = ?",
      key.spec, key.cache, family_key(parse_spec(key.spec)), gpu.name, gpu.compute_capability, gpu.sm_count);
  return find(key);
}

void Store::put_plan(const std::string& bytes) const {
  const std::string hash = content_hash(bytes);
  if (plan(hash)) return;
  // Replacing repairs a damaged copy.
  sql().execute("REPLACE INTO plans VALUES (?, ?, ?)", hash, sql::Blob{deflated(bytes)}, bytes.size());
}

void Store::put_floor(KeyId id, double floor_us, int64_t created_us) const {
  sql().execute(
      "INSERT INTO floors VALUES (?, ?, ?) ON CONFLICT (key_id) "
      "DO UPDATE SET floor_us = excluded.floor_us, created_us = excluded.created_us "
      "WHERE (excluded.created_us, excluded.floor_us) > (created_us, floor_us)",
      id, floor_us, created_us);
}

void Store::put_pin(KeyId id, const Pin& pin, int64_t created_us) const {
  sql().execute(
      "INSERT INTO pins VALUES (?, ?, ?, ?) ON CONFLICT (key_id) "
      "DO UPDATE SET variant = excluded.variant, config = excluded.config, created_us = excluded.created_us "
      "WHERE (excluded.created_us, excluded.variant, excluded.config) > (created_us, variant, config)",
      id, pin.variant, to_json(pin.config), created_us);
}

std::optional<std::string> Store::plan(const std::string& hash) const {
  sql::Rows row = sql().query("SELECT bytes, inflated_size FROM plans WHERE hash = ?", hash);
  if (!row.next()) return std::nullopt;
  std::optional<std::string> bytes = row.text();
  if (const int64_t size = row.integer()) bytes = inflated(*bytes, size);
  return bytes && content_hash(*bytes) == hash ? bytes : std::nullopt;
}

}  // namespace convtune
