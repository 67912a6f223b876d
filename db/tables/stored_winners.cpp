#include "db/tables/stored_winners.h"

#include "db/results/ranking.h"

namespace convtune {

void store_winner(const sql::Connection& connection, KeyId id) {
  const std::vector<Trial> deciding = read_deciding_trials(connection, id, {});
  const std::vector<Trial> ranked = rank(deciding, read_pin(connection, id), {});
  const Trial winner = ranked.empty() ? Trial{} : ranked.front();
  const CudnnTimes cudnn = cudnn_times(deciding, winner.timer);
  connection.execute(
      "UPDATE tuning_keys SET winner_id = nullif(?, ''), cudnn_us = ?, cudnn_conv_us = ? WHERE id = ?",
      winner.id, cudnn.layer_us, cudnn.conv_us, id);
}

bool has_current_winners(const sql::Connection& connection) {
  return connection.integer("SELECT verification FROM ranked_under") >= current_verification();
}

void store_all_winners(const sql::Connection& connection) {
  std::vector<KeyId> ids;
  for (sql::Rows row = connection.query("SELECT id FROM tuning_keys"); row.next();)
    ids.push_back(row.integer());
  for (const KeyId id : ids) {
    try {
      store_winner(connection, id);
    } catch (const sql::Failure&) {
      throw;
    } catch (const InputError&) {
      // One damaged trial must not close the whole file. Whoever reads its layer is told.
      connection.execute("UPDATE tuning_keys SET winner_id = NULL WHERE id = ?", id);
    }
  }
  connection.execute("UPDATE ranked_under SET verification = ?", current_verification());
}

}  // namespace convtune
