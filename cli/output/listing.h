#pragma once

#include <string>
#include <vector>

#include "reports/fields.h"

namespace convtune::cli {

// Rows with named fields, for the commands that print no trials.
class Listing {
 public:
  using Cell = Field;

  // `json_only` fields are left out of the table, where they would crowd it.
  explicit Listing(std::vector<std::string> fields, std::vector<std::string> json_only = {})
      : fields_(std::move(fields)), json_only_(std::move(json_only)) {}

  void add_row(std::vector<Cell> cells) { rows_.push_back(std::move(cells)); }
  // To standard output, as "table", "json" or "csv".
  void print(const std::string& format) const;

 private:
  std::string as_table() const;
  Record as_record(const std::vector<Cell>& row) const;

  std::vector<std::string> fields_, json_only_;
  std::vector<std::vector<Cell>> rows_;
};

}  // namespace convtune::cli
