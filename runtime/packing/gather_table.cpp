#include "runtime/packing/gather_table.h"

#include <algorithm>
#include <map>
#include <span>

namespace convtune {
namespace {

constexpr int tile_cells = pack_tile_bytes / pack_cell_bytes, sector_cells = 2;

// Counts in units so many times as long, if each is a whole one of the source too.
bool widen(Positions& positions, int times) {
  Positions wide(positions.size() / times);
  for (std::size_t i = 0; i < positions.size(); ++i) {
    const int first = positions[i - i % times], place = static_cast<int>(i % times);
    if (first == no_position ? positions[i] != no_position
                             : first % times != 0 || positions[i] != first + place)
      return false;
    wide[i / times] = first == no_position ? no_position : first / times;
  }
  positions = std::move(wide);
  return true;
}

unsigned earliest(std::span<const int> positions) {
  return std::ranges::min(positions, {}, [](int at) { return static_cast<unsigned>(at); });
}

// The packed cells in the order of their sources, so that a warp's loads touch few lines even where packing
// transposes. Those of one sector stay together, so that its stores fill it.
std::vector<int> cells_by_source(std::span<const int> positions, std::size_t units) {
  const auto source_of = [&](int cell) { return earliest(positions.subspan(cell * units, units)); };
  std::vector<std::pair<unsigned, int>> sectors(positions.size() / units / sector_cells);
  for (int i = 0; i < std::ssize(sectors); ++i) {
    const int cell = sector_cells * i;
    sectors[i] = std::min(std::pair(source_of(cell), cell), {source_of(cell + 1), cell + 1});
  }
  std::ranges::sort(sectors);
  std::vector<int> cells;
  for (const auto& [source, cell] : sectors) cells.insert(cells.end(), {cell, cell ^ 1});
  return cells;
}

}  // namespace

GatherTable gather_table(Positions positions, int element_bytes, bool copies) {
  const std::size_t tiles = positions.size() * element_bytes / pack_tile_bytes;
  GatherTable table{std::vector<int>(pack_entry_words * tiles), PackUnit::element};
  if (copies && widen(positions, 4 / element_bytes))
    table.unit = widen(positions, pack_cell_bytes / 4) ? PackUnit::cell : PackUnit::word;
  const std::size_t units = positions.size() / tiles / tile_cells;  // of a cell
  const std::vector<int> cells = cells_by_source(positions, units);

  std::map<std::vector<int>, int> patterns;
  const auto enter = [&](std::size_t place, std::vector<int> numbers) {
    const auto base = static_cast<int>(earliest(numbers));
    for (int& number : numbers) number = number == no_position ? no_position : number - base;
    const auto [known, is_new] = patterns.try_emplace(std::move(numbers), table.words.size());
    if (is_new) table.words.insert(table.words.end(), known->first.begin(), known->first.end());
    table.words[place] = base;
    table.words[place + 1] = known->second;
  };
  for (std::size_t tile = 0; tile < tiles; ++tile) {
    const auto own = std::span(cells).subspan(tile * tile_cells, tile_cells);
    std::vector<int> sources;
    for (const int cell : own) {
      const auto of_cell = std::span(positions).subspan(cell * units, units);
      sources.insert(sources.end(), of_cell.begin(), of_cell.end());
    }
    enter(pack_entry_words * tile, std::move(sources));
    enter(pack_entry_words * tile + 2, {own.begin(), own.end()});
  }
  return table;
}

std::vector<int> cell_places(Positions positions, int64_t bytes) {
  if (bytes % pack_cell_bytes != 0 || !widen(positions, pack_cell_bytes)) return {};
  std::vector<int> places(bytes / pack_cell_bytes, no_position);
  for (int cell = 0; cell < std::ssize(places); ++cell) {
    if (positions[cell] == no_position || places[positions[cell]] != no_position) return {};
    places[positions[cell]] = cell;
  }
  return places;
}

}  // namespace convtune
