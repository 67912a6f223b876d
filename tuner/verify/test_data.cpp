#include "tuner/verify/test_data.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "base/error.h"
#include "ops/convert.h"
#include "tuner/verify/chain_passes.h"
#include "tuner/verify/kernels/launch.h"
#include "tuner/verify/quantized_passes.h"
#include "tuner/verify/verifier_kernels.h"

namespace convtune {

namespace {

constexpr int64_t expectation_bytes = sizeof(Expectation);

// The expectations get about a thirty-second of the memory.
Repetition repetition_for(const Problem& layer, int64_t memory_bytes) {
  constexpr int64_t usual_passes = 8;
  return {layer, memory_bytes / 32 / usual_passes / expectation_bytes};
}

std::vector<Pass> all_passes(const Problem& layer, const Repetition& repetition, int most_rounds) {
  if (layer.is_chain()) return passes_for_chain(layer);
  return layer.is_quantized() && layer.has_weights() ? passes_for_quantized(layer, repetition.pattern())
                                                     : passes_for(layer, repetition.pattern(), most_rounds);
}

int64_t stored_bytes(const Repetition& repetition, std::size_t passes) {
  return repetition.model().output_elements() * static_cast<int64_t>(passes * sizeof(Expectation));
}

// A layer with many channels and few pixels, or a filter as wide as its input, hardly repeats.
int64_t most_stored_bytes(int64_t memory_bytes) { return memory_bytes / 16; }

ChannelOrder channel_order(Layout layout, const Problem& p, int64_t channels, int64_t pixels) {
  if (layout == Layout::nchw) return {pixels, channels};
  if (layout == Layout::nhwc) return {1, channels};
  return {1, channels / p.groups, p.n * pixels * channels / p.groups, p.groups};
}

// Of the weights, it finds the output channel.
ChannelOrder channel_order(Like like, const Problem& p) {
  if (like == Like::output) return channel_order(p.output().layout, p, p.k, p.out_pixels());
  if (like == Like::input && p.is_reduce()) return {p.taps(), p.c};
  if (like == Like::input) return channel_order(p.input().layout, p, p.c, p.in_pixels());
  if (like == Like::weights && p.has_transposed_weights())
    return {p.c, p.k_per_group(), p.c_per_group(), p.groups};
  return like == Like::input_channels ? ChannelOrder{1, p.c} : ChannelOrder{p.shuffled_phases(), p.k};
}

// Axes without a gap between them count as one.
Placement placement_of(const Tensor& tensor) {
  Placement place{};
  for (std::size_t a = tensor.axes.size(); a-- > 0 && !tensor.is_dense();) {
    const TensorAxis& axis = tensor.axes[a];
    const int last = place.rank - 1;
    if (axis.extent == 1) continue;
    if (last >= 0 && axis.stride == place.extents[last] * place.strides[last]) {
      place.extents[last] *= axis.extent;
    } else {
      place.extents[place.rank] = axis.extent;
      place.strides[place.rank++] = axis.stride;
    }
  }
  return place;
}

// A view starts no better aligned than it says, so that a kernel that relies on more is caught.
int64_t lead_bytes(const Tensor& tensor) { return tensor.view.alignment % widest_vector_bytes; }

// The model's dense form of a view that overlaps itself needs more room than the view.
int64_t allocated_bytes(const Tensor& tensor) {
  return lead_bytes(tensor) + std::max(tensor.span(), tensor.elements()) * size_of(tensor.type);
}

template <class T>
T download_one(Device& device, const std::byte* source) {
  T value;
  std::memcpy(&value, device.download(source, sizeof value, device.stream()).data(), sizeof value);
  return value;
}

}  // namespace

TestData::TestData(Device& device, const Problem& layer, int most_rounds)
    : device_(device),
      layer_(layer),
      repetition_(repetition_for(layer, device.info().memory_bytes)),
      passes_(all_passes(layer, repetition_, most_rounds)),
      verdict_(device.allocate(sizeof(Verdict))),
      stored_(passes_.size()) {
  const VerifierBinaries binaries = compile_verifier(layer, device.info().architecture());
  module_ = device.load(binaries.tensors);
  if (layer.is_chain()) {
    chain_reference_.emplace(device, binaries.reference);
  } else {
    reference_ = device.load(binaries.reference);
  }
  if (!binaries.reference_by_tiles.empty()) reference_by_tiles_ = device.load(binaries.reference_by_tiles);
  allocate();
  const int64_t room = most_stored_bytes(device.info().memory_bytes);
  if (stored_bytes(repetition_, passes_.size()) > room) part_ = device.allocate(room);
  for (int pass = 0; pass < std::ssize(passes_); ++pass) compute(pass);
}

double TestData::estimated_bytes(const Problem& layer, int64_t memory_bytes) {
  const Repetition repetition = repetition_for(layer, memory_bytes);
  const int64_t stored = stored_bytes(repetition, all_passes(layer, repetition, INT_MAX).size());
  return static_cast<double>(tensor_bytes(layer) + ChainReference::scratch_bytes(layer) +
                             std::min(stored, most_stored_bytes(memory_bytes)));
}

int64_t TestData::tensor_bytes(const Problem& layer) {
  int64_t bytes = 0;
  for (const Tensor& tensor : layer.tensors) bytes += allocated_bytes(tensor);
  return bytes;
}

template <class Args>
void TestData::launch(const char* kernel, int64_t elements, const Args& args) {
  launch_over(device_, *module_, kernel, elements, args);
}

void TestData::allocate() {
  for (const Tensor& tensor : layer_.tensors) {
    Buffer& buffer = buffers_[tensor.name];
    if (!buffer) buffer = device_.allocate(allocated_bytes(tensor), guard_bytes);
  }
}

void TestData::release() {
  device_.synchronize(device_.stream());
  buffers_.clear();
}

std::byte* TestData::address_of(const std::string& name) const {
  const auto found = buffers_.find(name);
  return found == buffers_.end() ? nullptr : found->second.get() + lead_bytes(*layer_.find(name));
}

void TestData::poison_output(unsigned char byte) {
  std::byte* const output = address_of(layer_.output().name);
  const int64_t bytes = layer_.output().span_bytes();
  device_.fill(output - guard_bytes, poison_byte, bytes + 2 * guard_bytes, device_.stream());
  if (byte != poison_byte) device_.fill(output, byte, bytes, device_.stream());
  output_poison_ = byte;
  if (const Tensor* second = layer_.second_output()) {
    device_.fill(address_of(second->name) - guard_bytes, poison_byte, second->span_bytes() + 2 * guard_bytes,
                 device_.stream());
  }
}

// The model's tensors take the start of the layer's.
void TestData::fill(int pass, const Problem& size) {
  for (std::size_t t = 0; t < operands().size(); ++t) {
    const Tensor& tensor = size.tensors[t];
    const std::span<const Plant> plants = stored_[pass].plants[t];
    const Tensor& real = layer_.tensors[t];
    if (!tensor.is_dense())
      device_.fill(address_of(tensor.name), poison_byte, tensor.span_bytes(), device_.stream());
    launch("verifier_fill", tensor.elements(),
           FillArgs{address_of(tensor.name), tensor.elements(), tensor.span(), tensor.type,
                    placement_of(tensor), repetition_.fold_to_pattern(size, tensor),
                    real.may_overlap() ? placement_of(real) : Placement{},
                    passes_[pass].filling_of(tensor).values,
                    static_cast<unsigned>(pass * size.tensors.size() + t + 1),
                    channel_order(tensor.like, repetition_.pattern()), passes_[pass].round * layer_.k,
                    plants.data(), static_cast<int>(plants.size())});
  }
}

void TestData::compute(int pass) {
  const Problem& model = repetition_.model();
  const int64_t expected_bytes = part_ ? 0 : stored_bytes(repetition_, 1);
  std::vector<Plant> plants;
  for (const Tensor& tensor : operands()) {
    std::vector<Plant> own = passes_[pass].filling_of(tensor).plants;
    if (tensor.may_overlap()) {
      for (Plant& plant : own) plant.offset = tensor.offset_of(plant.offset);
      std::ranges::stable_sort(own, {}, &Plant::offset);
    }
    plants.insert(plants.end(), own.begin(), own.end());
  }
  const std::string_view plant_bytes(reinterpret_cast<const char*>(plants.data()),
                                     plants.size() * sizeof(Plant));

  Stored& stored = stored_[pass];
  stored.bytes = expected_bytes + std::ssize(plant_bytes);
  if (!stored.memory) stored.memory = device_.allocate(stored.bytes);
  if (!plants.empty()) device_.upload(stored.memory.get() + expected_bytes, plant_bytes, device_.stream());
  const auto* next = reinterpret_cast<const Plant*>(stored.memory.get() + expected_bytes);
  stored.plants.clear();
  for (const Tensor& tensor : operands())
    next += stored.plants.emplace_back(next, passes_[pass].filling_of(tensor).plants.size()).size();

  if (!part_) {
    fill(pass, model);
    expect(pass, model, 0, model.output_elements(), stored.memory.get());
  }
  stored.seal = checksum_of({Bytes(stored.memory.get(), stored.bytes)});
  stored.checksum.reset();
}

ReferenceArgs TestData::reference_args(const Problem& size, const BoundRules& rules, int stage) const {
  const Tensor* weights = size.find(size.op == Op::wgrad ? "gradient" : "weights");
  ReferenceArgs args{.input = stage <= 1 ? address_of(size.input().name) : nullptr,
                     .input_place = placement_of(size.input()),
                     .weights = weights != nullptr ? address_of(name_in_chain(*weights, stage)) : nullptr,
                     .count = size.output_elements(),
                     .geometry = geometry_of(size),
                     .rules = rules,
                     .steps_before = static_cast<int>(size.before.size())};
  for (const std::vector<StageStep>* steps : {&size.before, &size.after}) {
    for (const StageStep& step : *steps) {
      ReferenceStep& own = args.steps[args.step_count++] = {step};
      if (const Tensor* operand = size.operand_of(step.key))
        own = {step, address_of(name_in_chain(*operand, stage)), operand->type,
               operand->role == Role::constant, placement_of(*operand)};
    }
  }
  for (const Tensor& tensor : size.tensors) {
    if (!tensor.quantizer) continue;
    args.quantizers[static_cast<int>(*tensor.quantizer)] = {
        reinterpret_cast<const float*>(address_of(tensor.name)), tensor.elements() > 1};
  }
  args.in_type = size.input().type, args.weight_type = size.weight_type(), args.out_type = size.output().type;
  args.in_norm = size.in_norm;
  args.epsilon = size.epsilon;
  return args;
}

void TestData::expect_of_chain(int pass, int64_t first, int64_t count, Expectation* expected) {
  std::vector<ChainStageArgs> stages;
  for (int number = 1; number <= std::ssize(layer_.stages); ++number) {
    const Problem& stage = layer_.stage(number);
    const Pass& data = passes_[pass].stages[number - 1];
    stages.push_back({.stage = reference_args(stage, data.rules, number),
                      .upsamples = stage.upsamples,
                      .shuffles = stage.shuffles,
                      .has_random_signs = data.weights.plants.empty()});
  }
  ReferenceArgs& last = stages.back().stage;
  last.expected = expected, last.first = first, last.count = count;
  chain_reference_->expect(layer_, std::move(stages));
}

void TestData::expect(int pass, const Problem& size, int64_t first, int64_t count, std::byte* expected) {
  if (size.is_chain()) return expect_of_chain(pass, first, count, reinterpret_cast<Expectation*>(expected));
  ReferenceArgs args = reference_args(size, passes_[pass].rules, 0);
  args.expected = reinterpret_cast<Expectation*>(expected), args.first = first, args.count = count;
  const auto run = [&](Module& module, int64_t threads) {
    launch_over(device_, module, "verifier_reference", threads, args);
  };
  if (size.in_norm != ChannelNorm::none) return run(*reference_, size.n * size.in_pixels());
  if (size.op == Op::wgrad) return run(*reference_, count * gradient_slices);
  if (size.op == Op::norm_stats) return run(*reference_, size.n * size.groups * verifier_threads);
  const int64_t tiles = ReferenceTiling(args.geometry).tiles;
  const bool fills_tiles = 8 * count >= tiles * reference_tile_pixels * reference_tile_channels;
  if (size.has_weights() && count == size.output_elements() && fills_tiles)
    return run(*reference_by_tiles_, tiles * verifier_threads);
  run(*reference_, count);
}

void TestData::load(int pass) {
  allocate();
  fill(pass, layer_);
  if (!stored_[pass].checksum) stored_[pass].checksum = checksum_of(operand_bytes());
}

bool TestData::repair(int pass) {
  const Stored& stored = stored_[pass];
  if (checksum_of({Bytes(stored.memory.get(), stored.bytes)}) == stored.seal) return false;
  compute(pass);
  return true;
}

std::vector<TestData::Bytes> TestData::operand_bytes() const {
  std::vector<Bytes> ranges;
  for (const Tensor& tensor : operands()) ranges.emplace_back(address_of(tensor.name), tensor.span_bytes());
  return ranges;
}

void TestData::start_verdict(const std::vector<Bytes>& checked) {
  device_.fill(verdict_.get(), 0xff, sizeof(Verdict), device_.stream());
  device_.fill(verdict_.get(), 0, offsetof(Verdict, first_wrong), device_.stream());
  for (const Bytes range : checked) {
    if (range.empty()) continue;
    // A tensor of bytes may start or end within a word, which then takes in a byte of a guard band.
    const auto lead = static_cast<int64_t>(reinterpret_cast<std::uintptr_t>(range.data()) % 2);
    const ChecksumArgs args{reinterpret_cast<const unsigned short*>(range.data() - lead),
                            ceil_div(lead + std::ssize(range), 2),
                            &reinterpret_cast<Verdict*>(verdict_.get())->checksum};
    launch("verifier_checksum", ceil_div(args.count, 8), args);
  }
}

unsigned long long TestData::checksum_of(const std::vector<Bytes>& ranges) {
  start_verdict(ranges);
  return download_one<Verdict>(device_, verdict_.get()).checksum;
}

TestData::Comparison TestData::compare(int pass, const Numerics& numerics, std::vector<Guarded> buffers) {
  for (const Tensor& tensor : layer_.tensors)
    buffers.push_back({tensor.name, address_of(tensor.name), tensor.span_bytes()});
  const Tensor& output = layer_.output();
  CompareArgs args{address_of(output.name),
                   placement_of(output),
                   reinterpret_cast<const Expectation*>(part_ ? part_.get() : stored_[pass].memory.get()),
                   part_ ? Fold() : repetition_.output_fold(),
                   0,
                   0,
                   output.type,
                   numerics};
  if (2 * buffers.size() > CompareArgs::most_guards)
    throw BuildError("the layer has too many tensors to verify");
  for (const Guarded& buffer : buffers) {
    for (const std::byte* band : {buffer.data - guard_bytes, buffer.data + buffer.bytes})
      args.guards[args.guard_count++] = reinterpret_cast<const unsigned char*>(band);
  }
  args.verdict = reinterpret_cast<Verdict*>(verdict_.get());
  start_verdict(operand_bytes());
  const int64_t most =
      part_ ? most_stored_bytes(device_.info().memory_bytes) / expectation_bytes : output.elements();
  for (; args.first < output.elements(); args.first += most) {
    args.count = std::min<int64_t>(most, output.elements() - args.first);
    if (part_) expect(pass, layer_, args.first, args.count, part_.get());
    launch("verifier_compare", std::max(args.count, guard_bytes), args);
  }
  if (!output.is_dense()) {
    Tensor sorted = output;
    std::ranges::sort(sorted.axes, std::greater(), &TensorAxis::stride);
    launch("verifier_check_gaps", output.span(),
           GapArgs{static_cast<const unsigned char*>(args.output), output.span(), size_of(output.type),
                   output_poison_, placement_of(sorted), args.verdict});
  }

  const auto verdict = download_one<Verdict>(device_, verdict_.get());
  Comparison found{static_cast<int64_t>(verdict.wrong_outputs), static_cast<int64_t>(verdict.wrong_nans),
                   static_cast<int64_t>(verdict.first_wrong)};
  if (const auto guard = verdict.first_broken_guard; guard != verdict_none) {
    found.damage = fmt::format("it writes {} of the {}", guard % 2 == 0 ? "before the start" : "past the end",
                               buffers[guard / 2].name);
  } else if (verdict.first_written_gap != verdict_none) {
    found.damage = fmt::format("it writes between the rows of the output, {} elements after its start",
                               verdict.first_written_gap);
  } else if (verdict.checksum != stored_[pass].checksum) {
    found.damage = "it changes the input or another operand";
  }
  return found;
}

std::vector<Expectation> TestData::expect_second_output(int pass) {
  if (!stored_[pass].bias_gradient.empty()) return stored_[pass].bias_gradient;
  const int64_t count = layer_.second_output()->elements();
  const Buffer buffer = device_.allocate(count * expectation_bytes);
  auto* const on_device = reinterpret_cast<Expectation*>(buffer.get());
  if (layer_.op == Op::wgrad) {
    const bool of_input = layer_.bias_from == BiasFrom::input;
    launch_over(device_, *reference_, "verifier_bias_gradient", count * verifier_threads,
                BiasGradientArgs{address_of(of_input ? "input" : "gradient"), layer_.input().layout, layer_.n,
                                 count, of_input ? layer_.in_pixels() : layer_.out_pixels(),
                                 passes_[pass].rules, on_device});
  } else {
    launch("verifier_moments", count / 2 * verifier_threads,
           MomentsArgs{address_of(layer_.output().name), placement_of(layer_.output()), layer_.output().type,
                       geometry_of(layer_), layer_.moment_groups, on_device});
  }
  std::vector<Expectation> expected(count);
  std::memcpy(expected.data(),
              device_.download(on_device, count * expectation_bytes, device_.stream()).data(),
              count * expectation_bytes);
  if (layer_.op == Op::wgrad) stored_[pass].bias_gradient = expected;
  return expected;
}

std::string TestData::compare_second_output(int pass) {
  const Tensor* second = layer_.second_output();
  if (second == nullptr) return {};
  const int64_t count = second->elements(), groups = layer_.moment_groups;
  const std::vector<Expectation> expected = expect_second_output(pass);
  const std::vector<double> actual = decode(
      second->type, device_.download(address_of(second->name), second->span_bytes(), device_.stream()));
  for (int64_t i = 0; i < count; ++i) {
    if (is_acceptable(actual[i], expected[i], {}, second->type)) continue;
    const std::string which =
        groups == 0
            ? fmt::format("bias gradient is wrong on {}: channel {}", passes_[pass].data, i)
            : fmt::format("moments are wrong on {}: the {} of item {} and group {}", passes_[pass].data,
                          i < count / 2 ? "mean" : "variance", i / groups % layer_.n, i % groups);
    return fmt::format("its {} is {:.9g} but should be {:.9g} within {:.2g}", which, actual[i],
                       expected[i].value, expected[i].tolerance);
  }
  return {};
}

Expectation TestData::expectation(int pass, int64_t offset) {
  if (part_) {
    expect(pass, layer_, offset, 1, part_.get());
    return download_one<Expectation>(device_, part_.get());
  }
  return download_one<Expectation>(
      device_, stored_[pass].memory.get() + repetition_.output_fold()(offset) * sizeof(Expectation));
}

}  // namespace convtune
