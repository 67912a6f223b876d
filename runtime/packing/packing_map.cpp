#include "runtime/packing/packing_map.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <random>

#include "device/cuda/driver.h"
#include "runtime/packing/gather_table.h"

namespace convtune {
namespace {

// Bit patterns that are normal numbers, so that no packing changes them.
struct Digits {
  DType type;
  int bits;
  std::uint32_t first;

  std::uint32_t mask() const { return (1U << bits) - 1; }
};

Digits digits_for(const Problem& p) {
  if (p.weight_type() == DType::e4m3) return {DType::e4m3, 6, 0x08};
  return {p.input().type == DType::f16 ? DType::f16 : DType::bf16, 14, 0x2000};
}

constexpr int64_t most_elements = int64_t{1} << 28;

template <class T>
std::string_view bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

// The bits of the type of the digits that element i of the packed bytes stands for.
std::uint32_t bits_at(const std::string& packed, DType packed_type, DType type, std::size_t i) {
  if (size_of(packed_type) == 1) return static_cast<unsigned char>(packed[i]);
  if (size_of(packed_type) == 2) {
    std::uint16_t half = 0;
    std::memcpy(&half, packed.data() + 2 * i, 2);
    return half;
  }
  std::uint32_t bits = 0;
  std::memcpy(&bits, packed.data() + 4 * i, 4);
  constexpr std::uint32_t between_biases = (127 - 15) << 10;
  return type == DType::bf16 || bits == 0 ? bits >> 16 : (bits >> 13) - between_biases;
}

// Runs a Plan's packing kernel on made-up weights.
class Probe {
 public:
  Probe(const Handle::State& handle, WeightLayout layout, const Allocate& allocate, Stream stream)
      : handle_(handle),
        layout_(layout),
        stream_(stream),
        digit_(digits_for(handle.problem())),
        count_(handle.problem().weight_elements()),
        bytes_(round_up(handle.packed_weight_bytes(), pack_tile_bytes)),
        source_(allocate(4 * count_)),
        packed_(allocate(bytes_)) {
    const int size = size_of(digit_.type);
    for (int shift = 0; shift == 0 || (count_ - 1) >> shift != 0; shift += digit_.bits) {
      std::string digits(count_ * size, 0);
      for (int64_t i = 0; i < count_; ++i) {
        const std::uint32_t digit = digit_.first + (i >> shift & digit_.mask());
        for (int byte = 0; byte < size; ++byte)
          digits[i * size + byte] = static_cast<char>(digit >> 8 * byte);
      }
      digits_.push_back(pack(digits, digit_.type));
    }
  }

  // Nothing if the packed bytes, read as this type, hold anything but weights and zeros.
  std::optional<Positions> positions(DType packed_type) const {
    Positions found(bytes_ / size_of(packed_type));
    for (std::size_t i = 0; i < found.size(); ++i) {
      if (bits_at(digits_[0], packed_type, digit_.type, i) == 0) {
        found[i] = no_position;
        continue;
      }
      for (std::size_t place = 0; place < digits_.size(); ++place) {
        const std::uint32_t digit = bits_at(digits_[place], packed_type, digit_.type, i) - digit_.first;
        if (digit > digit_.mask()) return std::nullopt;
        found[i] += static_cast<int>(digit << digit_.bits * place);
      }
      if (found[i] >= count_) return std::nullopt;
    }
    return found;
  }

  // Leaves them as the source. They have either sign and full fractions, so that every rounding shows.
  std::string pack_random(DType type) const {
    using Masks = std::pair<std::uint32_t, std::uint32_t>;
    const auto [kept, set] = type == DType::f16    ? Masks{0x8fff8fff, 0x30003000}
                             : type == DType::bf16 ? Masks{0x81ff81ff, 0x3e003e00}
                             : type == DType::e4m3 ? Masks{0x9f9f9f9f, 0x20202020}
                                                   : Masks{0x81ffffff, 0x3e000000};
    std::vector<std::uint32_t> words(ceil_div(count_ * size_of(type), 4));
    std::mt19937 random;
    for (std::uint32_t& word : words) word = (random() & kept) | set;
    return pack(bytes_of(words), type);
  }

  std::string pack_by(PackJob job, const PackKernels& kernels) const {
    job.source = source_.get();
    job.packed = packed_.get();
    handle_.device->fill(packed_.get(), 0xff, bytes_, stream_);
    kernels.launch({&job, 1}, {}, handle_.overlap, stream_);
    return handle_.device->download(packed_.get(), bytes_, stream_);
  }

 private:
  std::string pack(std::string_view source, DType type) const {
    handle_.device->upload(source_.get(), source, stream_);
    handle_.device->fill(packed_.get(), 0, bytes_, stream_);
    handle_.pack_weights({source_.get(), type, layout_}, packed_.get(), stream_);
    return handle_.device->download(packed_.get(), bytes_, stream_);
  }

  const Handle::State& handle_;
  WeightLayout layout_;
  Stream stream_;
  Digits digit_;
  int64_t count_, bytes_;
  Buffer source_, packed_;
  std::vector<std::string> digits_;  // what became of each digit of the weights' positions, the lowest first
};

bool is_identity(const Positions& positions, int64_t count) {
  for (int i = 0; i < count; ++i) {
    if (positions[i] != i) return false;
  }
  return true;
}

// All but its addresses.
Fp8WeightsJob quantizing_job(const Problem& p, DType type, WeightLayout layout) {
  if (p.c_per_group() % fp8_weights_run != 0 || !p.has(StepKey::scale) ||
      (p.is_transposed() && p.groups > 1) || layout == WeightLayout::rsck)
    throw InputError("only a layer with `scale` and a multiple of 8 channels has its weights quantised.");
  Fp8WeightsJob job{.out_channels = static_cast<int>(p.k),
                    .channels = static_cast<int>(p.c_per_group()),
                    .given_taps = 1,
                    .taps = static_cast<int>(p.taps()),
                    .type = type};
  for (int a = 0; a < 3; ++a) {
    const Axis& axis = p.axes[a];
    job.given_taps *= static_cast<int>(p.is_transposed() ? axis.filter - axis.stride + 1 : axis.filter);
    job.filter[a] = static_cast<short>(p.is_transposed() ? axis.filter : 0);
    job.factor[a] = static_cast<short>(p.is_transposed() ? axis.stride : 0);
  }
  job.channel_stride = layout == WeightLayout::krsc ? 1 : job.given_taps;
  job.tap_stride = layout == WeightLayout::krsc ? job.channels : 1;
  return job;
}

static_assert(stage_weights_alignment % pack_tile_bytes == 0);

Handle packer_of(const Handle& chain, int stage) {
  Handle::State state = state_of(chain);
  const ContextScope scope(state.device->context());
  state.layer = state.layer.packer_of(stage, *state.device);
  state.layer.allow(state.overlap ? Overlap::all : Overlap::none);
  return Handle(std::make_shared<Handle::State>(std::move(state)));
}

}  // namespace

PackingMap::PackingMap(const Handle& handle, DType type, WeightLayout layout,
                       std::shared_ptr<const PackKernels> kernels, const Allocate& allocate, Stream stream,
                       int stage)
    : handle_(stage == 0 ? handle : packer_of(handle, stage)),
      type_(type),
      layout_(layout),
      quantizes_(state_of(handle).problem().weight_type() == DType::e4m3 && is_float(type)),
      kernels_(std::move(kernels)) {
  const Problem& problem = state_of(handle_).problem();
  if (quantizes_) {
    quantizing_ = quantizing_job(problem, type, layout);
    type_ = DType::e4m3, layout_ = problem.is_transposed() ? WeightLayout::rsck : WeightLayout::krsc;
  }
  if (problem.is_chain()) throw InputError("a chain has a map for each stage. Name one.");
  if (!problem.has_weights()) kind_ = Kind::identity;
  if (problem.has_weights() && !problem.upsamples)
    learn_gather(allocate, stream, stage == 0);  // else they would be sums
}

void PackingMap::learn_gather(const Allocate& allocate, Stream stream, bool may_be_identity) {
  const Handle::State& state = state_of(handle_);
  const Problem& problem = state.problem();
  const DType type = type_;
  if (std::max(problem.weight_elements(), state.packed_weight_bytes() / 2) > most_elements) return;
  const ContextScope scope(state.device->context());
  const Probe probe(state, layout_, allocate, stream);
  const std::string expected = probe.pack_random(type);
  const auto uploaded = [&](const std::vector<int>& words) {
    Buffer buffer = allocate(std::ssize(bytes_of(words)));
    state.device->upload(buffer.get(), bytes_of(words), stream);
    return buffer;
  };

  // Kernels without tensor cores keep weights in f32, and do not round them to tf32.
  const DType stored = problem.input().type;
  for (const auto& [packed_type, rounding] :
       {std::pair(stored, problem.arithmetic), {DType::f32, arithmetic_of(stored)}}) {
    const bool copies = type == packed_type && arithmetic_of(type) == rounding;
    if (is_8_bit(type) && !copies) continue;  // bytes are only moved, and only in whole words
    std::optional<Positions> positions = probe.positions(packed_type);
    if (!positions) continue;
    const bool keeps_size =
        may_be_identity && copies && state.packed_weight_bytes() == problem.weight_elements() * size_of(type);
    const bool identity = keeps_size && is_identity(*positions, problem.weight_elements());
    const std::vector<int> places = quantizes_ && keeps_size && !identity
                                        ? cell_places(*positions, problem.weight_elements())
                                        : std::vector<int>{};

    const auto tiles = static_cast<unsigned>(expected.size() / pack_tile_bytes);
    const auto [table, unit] = gather_table(std::move(*positions), size_of(packed_type), copies);
    if (is_8_bit(type) && unit == PackUnit::element) continue;
    Buffer on_device = uploaded(table);
    const PackJob job{.table = reinterpret_cast<const int*>(on_device.get()),
                      .tiles = tiles,
                      .source_type = static_cast<unsigned char>(type),
                      .packed_type = static_cast<unsigned char>(packed_type),
                      .rounding = static_cast<unsigned char>(rounding),
                      .unit = unit};
    if (probe.pack_by(job, *kernels_) != expected) continue;
    kind_ = identity || !places.empty() ? Kind::identity : Kind::gather;
    if (!places.empty()) {
      table_ = uploaded(places);
      quantizing_.cell_places = reinterpret_cast<const int*>(table_.get());
    } else if (!identity) {
      table_ = std::move(on_device);
      job_ = job;
    }
    return;
  }
}

int64_t PackingMap::source_elements() const {
  if (quantizes_) return int64_t{quantizing_.out_channels} * quantizing_.channels * quantizing_.given_taps;
  return state_of(handle_).problem().find("weights")->elements();
}

int64_t PackingMap::tile_bytes() const {
  return kind_ == Kind::identity ? 0 : round_up(state_of(handle_).packed_weight_bytes(), pack_tile_bytes);
}

int64_t PackingMap::packed_bytes() const {
  const Problem& p = state_of(handle_).problem();
  return tile_bytes() +
         (quantizes_ ? round_up(p.weight_elements() + p.k * size_of(DType::f32), pack_tile_bytes) : 0);
}

const void* PackingMap::gathered_from(const void* source, void* packed) const {
  return quantizes_ ? static_cast<std::byte*>(packed) + tile_bytes() : source;
}

const void* PackingMap::packed_weights(const void* source, void* packed) const {
  return kind_ == Kind::identity ? gathered_from(source, packed) : packed;
}

Fp8WeightsJob PackingMap::quantizing(const void* source, void* packed) const {
  Fp8WeightsJob job = quantizing_;
  std::byte* const room = static_cast<std::byte*>(packed) + tile_bytes();
  job.source = source;
  job.quantized = room;
  job.scales = reinterpret_cast<float*>(room + state_of(handle_).problem().weight_elements());
  return job;
}

PackJob PackingMap::start(const void* source, void* packed, Stream stream) const {
  source = gathered_from(source, packed);
  if (kind_ == Kind::own_kernel) state_of(handle_).pack_weights({source, type_, layout_}, packed, stream);
  PackJob job = job_;
  job.source = source;
  job.packed = packed;
  return job;
}

}  // namespace convtune
