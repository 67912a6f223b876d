#include "device/host/warpgroup_products.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>

#include "device/host/machine.h"

namespace convtune::host {
namespace {

constexpr int warp_rows = 16, depth_bytes = 32;
using Row = std::array<std::byte, depth_bytes>;

struct Descriptor {
  unsigned start, leading_bytes, stride_bytes, row_bytes;

  explicit Descriptor(std::uint64_t bits)
      : start((bits & 0x3fff) * 16),
        leading_bytes((bits >> 16 & 0x3fff) * 16),
        stride_bytes((bits >> 32 & 0x3fff) * 16),
        row_bytes(256 >> (bits >> 62)) {
    if (bits >> 62 == 0 || (bits & 0x3fffc000c000c000) != 0)
      fail("a descriptor without a swizzle, or with a base offset or stray bits");
  }
};

// The swizzle is a function of the address, wherever the matrix starts.
Row read_row(const Descriptor& matrix, bool transposed, unsigned row) {
  const auto& [start, leading_bytes, stride_bytes, row_bytes] = matrix;
  const unsigned piece = transposed ? 2 : 16, across = row_bytes / 2;
  Row bytes;
  for (unsigned at = 0; at < depth_bytes; at += piece) {
    const unsigned offset = transposed ? row / across * leading_bytes + row % across * 2 +
                                             at / 16 * stride_bytes + at / 2 % 8 * row_bytes
                                       : row / 8 * stride_bytes + row % 8 * row_bytes + at;
    std::memcpy(&bytes[at], shared_at(swizzled(start + offset, row_bytes), piece), piece);
  }
  return bytes;
}

// The warp's rows of A, unless they are in registers, then all of B's.
std::vector<Row> read_operands(const WarpgroupProduct& product) {
  const unsigned first = machine().running->number / warp_size % 4 * warp_rows;
  std::vector<Row> rows(warp_rows);
  rows.reserve(warp_rows + product.width);
  for (int i = 0; i < warp_rows && product.fragment == nullptr; ++i)
    rows[i] = read_row(Descriptor(product.descriptors[0]), product.transposed[0], first + i);
  const Descriptor b(product.descriptors[1]);
  for (int i = 0; i < product.width; ++i) rows.push_back(read_row(b, product.transposed[1], i));
  return rows;
}

std::vector<Row> with_fragments(std::vector<Row> rows, const std::array<WarpgroupProduct, warp_size>& lanes) {
  for (unsigned lane = 0; lane < warp_size && lanes[lane].fragment != nullptr; ++lane) {
    for (unsigned i = 0; i < 4; ++i)
      std::memcpy(&rows[lane / 4 + i % 2 * 8][i / 2 * 16 + lane % 4 * 4], lanes[lane].fragment + i, 4);
  }
  return rows;
}

float widened_half(std::uint32_t bits) {
  const std::uint32_t magnitude = (bits & 0x7fff) << 13;
  const float value = (bits & 0x7c00) == 0x7c00 ? std::bit_cast<float>(magnitude | 0x7f800000)
                                                : std::bit_cast<float>(magnitude) * 0x1p112F;
  return (bits & 0x8000) != 0 ? -value : value;
}

using Values = std::array<double, 16>;

Values decode(const Row& row, ProductType type) {
  const auto halves = std::bit_cast<std::array<std::uint16_t, 16>>(row);
  Values values{};
  for (int i = 0; i < 16; ++i) {
    const std::uint32_t bits = halves[i];
    if (type == ProductType::f16) values[i] = widened_half(bits);
    if (type == ProductType::bf16) values[i] = std::bit_cast<float>(bits << 16);
    if (type == ProductType::tf32 && i % 2 == 1)
      values[i] = std::bit_cast<float>(bits << 16 | (halves[i - 1] & 0xe000));
  }
  return values;
}

// Sums that products are adding to, taken out of the lanes' registers meanwhile.
struct HeldSums {
  std::array<float*, warp_size> registers;
  std::vector<float> values;  // [lane][register]
  int last_group = 0;
};

struct IssuedProduct {
  WarpgroupProduct product;
  std::vector<Row> operands;
  int group;
};

struct Warp {
  unsigned exchanges_done = 0;
  bool has_begun = false;
  int open_group = 0;
  std::deque<IssuedProduct> issued;
  std::map<const float*, HeldSums> held;  // by the first lane's registers
};

std::map<unsigned, Warp> warps;

// Waits for all lanes, of which the first to go on acts for the warp.
template <class Act>
void as_warp(const WarpgroupProduct& own, Act act) {
  static_assert(sizeof(own) <= exchange_bytes);
  const unsigned char* published = exchange(&own, sizeof(own));
  Warp& warp = warps[machine().running->warp];
  if (std::exchange(warp.exchanges_done, machine().running->exchanges) == machine().running->exchanges)
    return;
  std::array<WarpgroupProduct, warp_size> lanes;
  for (unsigned lane = 0; lane < warp_size; ++lane) {
    std::memcpy(&lanes[lane], published + lane * exchange_bytes, sizeof(own));
    if (lanes[lane].width != own.width || !std::ranges::equal(lanes[lane].descriptors, own.descriptors))
      fail("lanes that differ in a warpgroup's product");
  }
  act(warp, lanes);
}

HeldSums& hold_sums(Warp& warp, const std::array<WarpgroupProduct, warp_size>& lanes) {
  const auto [entry, is_new] = warp.held.try_emplace(lanes[0].sums);
  HeldSums& sums = entry->second;
  sums.last_group = warp.open_group;
  if (!is_new) return sums;
  if (!warp.has_begun) fail("a product before begin_products()");
  for (unsigned lane = 0; lane < warp_size; ++lane) {
    const std::span registers(lanes[lane].sums, lanes[lane].width / 2);
    sums.registers[lane] = registers.data();
    sums.values.insert(sums.values.end(), registers.begin(), registers.end());
    std::ranges::fill(registers, NAN);
  }
  return sums;
}

// Where a row and a column of the warp's product lie among its sums.
int place_of(int row, int column, int width) {
  return (row % 8 * 4 + column % 8 / 2) * width / 2 + column / 8 * 4 + row / 8 * 2 + column % 2;
}

void add_integer_product(HeldSums& sums, const std::vector<Row>& operands, const ProductType (&types)[2]) {
  const int width = static_cast<int>(operands.size()) - warp_rows;
  if (width > 24 && width % 16 != 0) fail("a product of integers of a width that has no instruction");
  const auto value = [](std::byte bits, ProductType type) -> int {
    return static_cast<int>(bits) - (type == ProductType::i8 && bits >= std::byte{128} ? 256 : 0);
  };
  for (int column = 0; column < width; ++column) {
    for (int row = 0; row < warp_rows; ++row) {
      float& held = sums.values[place_of(row, column, width)];
      auto sum = std::bit_cast<std::uint32_t>(held);
      for (int i = 0; i < depth_bytes; ++i)
        sum += value(operands[row][i], types[0]) * value(operands[warp_rows + column][i], types[1]);
      held = std::bit_cast<float>(sum);
    }
  }
}

// The exponent is that of its field, whatever the digits.
struct Factor {
  double value;
  int exponent;
};

std::array<Factor, depth_bytes> decode_e4m3(const Row& row) {
  std::array<Factor, depth_bytes> factors{};
  std::ranges::transform(row, factors.begin(), [](std::byte byte) -> Factor {
    const int bits = static_cast<int>(byte), field = bits >> 3 & 15, exponent = std::max(field, 1) - 7;
    const double magnitude = std::ldexp(bits % 8 + (field > 0 ? 8 : 0), exponent - 3);
    return {bits % 128 == 127 ? NAN : bits < 128 ? magnitude : -magnitude, exponent};
  });
  return factors;
}

// The terms and the earlier sum are cut off 13 bits below the largest exponent, and so is the result.
float short_sum(float earlier, std::span<const Factor> a, std::span<const Factor> b) {
  constexpr int kept_bits = 13, least_exponent = -12;
  if (std::isnan(earlier)) return earlier;
  int largest = std::max(std::ilogb(earlier), least_exponent);
  for (int i = 0; i < depth_bytes; ++i) {
    if (a[i].value * b[i].value != 0) largest = std::max(largest, a[i].exponent + b[i].exponent);
  }
  const double per_unit = std::ldexp(1, kept_bits - largest);
  double units = std::trunc(earlier * per_unit);
  for (int i = 0; i < depth_bytes; ++i) units += std::trunc(a[i].value * b[i].value * per_unit);
  const auto sum = std::bit_cast<std::uint32_t>(static_cast<float>(units / per_unit));
  return std::bit_cast<float>(sum >> (23 - kept_bits) << (23 - kept_bits));
}

void add_e4m3_product(HeldSums& sums, const std::vector<Row>& operands) {
  std::vector<std::array<Factor, depth_bytes>> factors(operands.size());
  std::ranges::transform(operands, factors.begin(), decode_e4m3);
  const int width = static_cast<int>(operands.size()) - warp_rows;
  for (int column = 0; column < width; ++column) {
    for (int row = 0; row < warp_rows; ++row) {
      float& sum = sums.values[place_of(row, column, width)];
      sum = short_sum(sum, factors[row], factors[warp_rows + column]);
    }
  }
}

void add_product(HeldSums& sums, const std::vector<Row>& operands, const ProductType (&types)[2]) {
  const ProductType type = types[0];
  if (type == ProductType::e4m3) return add_e4m3_product(sums, operands);
  if (type >= ProductType::i8) return add_integer_product(sums, operands, types);
  std::array<Values, warp_rows> a;
  for (int row = 0; row < warp_rows; ++row) a[row] = decode(operands[row], type);
  const int width = static_cast<int>(operands.size()) - warp_rows;
  for (int column = 0; column < width; ++column) {
    const Values b = decode(operands[warp_rows + column], type);
    for (int row = 0; row < warp_rows; ++row) {
      float& sum = sums.values[place_of(row, column, width)];
      std::array<double, 4> parts{sum};
      for (int i = 0; i < 16; i += 4) {
        for (int j = 0; j < 4; ++j) parts[j] += a[row][i + j] * b[i + j];
      }
      sum = static_cast<float>(parts[0] + parts[1] + parts[2] + parts[3]);
    }
  }
}

}  // namespace

void store_operand(void* shared, const void* sixteen_bytes) {
  if (shared_address(shared, 16) % 16 != 0) fail("a misaligned store of an operand");
  PendingStore& store = machine().running->operand_stores.emplace_back(PendingStore{shared, {}});
  std::memcpy(store.bytes.data(), sixteen_bytes, 16);
  std::memset(shared, poison, 16);
}

void publish_operands() {
  for (const PendingStore& store : std::exchange(machine().running->operand_stores, {}))
    std::memcpy(store.destination, store.bytes.data(), 16);
}

void begin_products() {
  as_warp({}, [](Warp& warp, const auto& /*lanes*/) { warp.has_begun = true; });
}

void multiply(const WarpgroupProduct& product) {
  as_warp(product, [&](Warp& warp, const auto& lanes) {
    warp.issued.push_back({product, read_operands(product), warp.open_group});
    add_product(hold_sums(warp, lanes), with_fragments(warp.issued.back().operands, lanes), product.types);
  });
}

void commit_products() {
  as_warp({}, [](Warp& warp, const auto& /*lanes*/) { ++warp.open_group; });
}

void wait_products(int groups_left) {
  as_warp({}, [&](Warp& warp, const auto& /*lanes*/) {
    const int first_left = warp.open_group - groups_left;
    for (; !warp.issued.empty() && warp.issued.front().group < first_left; warp.issued.pop_front()) {
      if (read_operands(warp.issued.front().product) != warp.issued.front().operands)
        fail("an operand that changed before its product was waited for");
    }
    const auto give_back = [&](const auto& entry) {
      const HeldSums& sums = entry.second;
      const std::size_t count = sums.values.size() / warp_size;
      for (unsigned lane = 0; lane < warp_size && sums.last_group < first_left; ++lane)
        std::copy_n(&sums.values[lane * count], count, sums.registers[lane]);
      return sums.last_group < first_left;
    };
    if (std::erase_if(warp.held, give_back) > 0) warp.has_begun = false;
  });
}

bool drop_products() {
  return std::ranges::any_of(std::exchange(warps, {}),
                             [](const auto& entry) { return !entry.second.issued.empty(); });
}

}  // namespace convtune::host
