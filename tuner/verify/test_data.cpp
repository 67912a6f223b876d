#include "tuner/verify/test_data.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <utility>

#include "variants/registry.h"

namespace convtune {

const FileSet& verifier_kernel_files();

namespace {

// In the order of TestData::Role.
constexpr std::array fillings{&Pass::input, &Pass::add,    &Pass::weights, &Pass::bias,
                              &Pass::scale, &Pass::slopes, &Pass::residual};

// The expectations get about a thirty-second of the memory.
Repetition repetition_for(const Problem& layer, int64_t memory_bytes) {
  constexpr int64_t usual_passes = 8;
  return {layer, memory_bytes / 32 / usual_passes / static_cast<int64_t>(sizeof(Expectation))};
}

int64_t stored_bytes(const Repetition& repetition, std::size_t passes) {
  return repetition.model().output_elements() * static_cast<int64_t>(passes * sizeof(Expectation));
}

// A layer with many channels and few pixels, or a filter as wide as its input, hardly repeats.
int64_t most_stored_bytes(int64_t memory_bytes) { return memory_bytes / 16; }

int64_t part_outputs(int64_t memory_bytes) {
  return most_stored_bytes(memory_bytes) / static_cast<int64_t>(sizeof(Expectation));
}

std::array<TestData::Tensor, TestData::output + 1> tensors_of(const Problem& p) {
  return {{{"input", p.input_elements(), p.input().type},
           {"added input", p.has(StepKey::add) ? p.input_elements() : 0, p.input().type},
           {"weights", p.weight_elements(), p.input().type},
           {"bias", p.has(StepKey::bias) ? p.k : 0, DType::f32},
           {"scale", p.has(StepKey::scale) ? p.k : 0, DType::f32},
           {"slopes", p.find("slopes") != nullptr ? p.k : 0, DType::f32},
           {"residual", p.has(StepKey::residual) ? p.output_elements() : 0, p.output().type},
           {"output", p.output_elements(), p.output().type}}};
}

ChannelOrder channel_order(Layout layout, const Problem& p, int64_t channels, int64_t pixels) {
  if (layout == Layout::nchw) return {pixels, channels};
  if (layout == Layout::nhwc) return {1, channels};
  return {1, channels / p.groups, p.n * pixels * channels / p.groups, p.groups};
}

// Of the weights, it finds the output channel.
ChannelOrder channel_order(TestData::Role role, const Problem& p) {
  switch (role) {
    case TestData::input:
    case TestData::add:
      return p.is_reduce() ? ChannelOrder{p.taps(), p.c}
                           : channel_order(p.input().layout, p, p.c, p.in_pixels());
    case TestData::residual: return channel_order(p.output().layout, p, p.k, p.out_pixels());
    case TestData::weights:
      if (p.is_transposed()) return {p.c, p.k_per_group(), p.c_per_group(), p.groups};
      [[fallthrough]];
    default: return {1, p.k};
  }
}

std::string verifier_binary(const Problem& p, const std::string& target) {
  FileSet files = builtin_kernel_files();
  files.insert(verifier_kernel_files().begin(), verifier_kernel_files().end());
  const DType stored = p.input().type;
  const KernelSource source{
      "tuner/verify/kernels.cu",
      {{"layer.dtype", static_cast<int>(stored)}, {"layer.plain_input", p.has_plain_input() ? 1 : 0}}};
  return compile(make_job(source, files, target));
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
      passes_(passes_for(layer, repetition_.pattern(), most_rounds)),
      module_(device.load(verifier_binary(layer, device.info().target()))),
      tensors_(tensors_of(layer)),
      verdict_(device.allocate(sizeof(Verdict))),
      stored_(passes_.size()) {
  allocate();
  const int64_t room = most_stored_bytes(device.info().memory_bytes);
  if (stored_bytes(repetition_, passes_.size()) > room) part_ = device.allocate(room);
  for (int pass = 0; pass < std::ssize(passes_); ++pass) compute(pass);
}

double TestData::estimated_bytes(const Problem& layer, int64_t memory_bytes) {
  const Repetition repetition = repetition_for(layer, memory_bytes);
  const int64_t stored = stored_bytes(repetition, passes_for(layer, repetition.pattern(), INT_MAX).size());
  return static_cast<double>(compulsory_bytes(layer) + std::min(stored, most_stored_bytes(memory_bytes)));
}

template <class Args>
void TestData::launch(const char* kernel, int64_t elements, const Args& args) {
  const int64_t blocks =
      std::min<int64_t>(ceil_div(elements, verifier_threads), 64 * device_.info().sm_count);
  module_->kernel(kernel).launch(
      {.grid = {static_cast<unsigned>(blocks), 1, 1}, .block = {verifier_threads, 1, 1}}, &args,
      device_.stream());
}

void TestData::allocate() {
  for (Tensor& tensor : tensors_) {
    if (tensor.count > 0 && !tensor.buffer) tensor.buffer = device_.allocate(tensor.bytes(), guard_bytes);
  }
}

void TestData::release() {
  device_.synchronize(device_.stream());
  for (Tensor& tensor : tensors_) tensor.buffer.reset();
}

// The model's tensors take the start of the layer's.
void TestData::fill(int pass, const Problem& size) {
  const auto sized = tensors_of(size);
  for (int number = 0; number < output; ++number) {
    const auto role = static_cast<Role>(number);
    if (sized[role].count == 0) continue;
    const Filling& filling = passes_[pass].*fillings[role];
    const Fold fold = role == input || role == add ? repetition_.input_fold(size)
                      : role == residual           ? repetition_.residual_fold(size)
                                                   : Fold{};
    launch("verifier_fill", sized[role].count,
           FillArgs{tensors_[role].buffer.get(), sized[role].count, sized[role].dtype, fold, filling.values,
                    static_cast<unsigned>(8 * pass + number + 1), channel_order(role, repetition_.pattern()),
                    passes_[pass].round * layer_.k, stored_[pass].plants[role],
                    static_cast<int>(filling.plants.size())});
  }
}

void TestData::compute(int pass) {
  const Problem& model = repetition_.model();
  const int64_t expected_bytes = part_ ? 0 : stored_bytes(repetition_, 1);
  std::vector<Plant> plants;
  for (const auto filling : fillings) {
    const std::vector<Plant>& own = (passes_[pass].*filling).plants;
    plants.insert(plants.end(), own.begin(), own.end());
  }
  const std::string_view plant_bytes(reinterpret_cast<const char*>(plants.data()),
                                     plants.size() * sizeof(Plant));

  Stored& stored = stored_[pass];
  stored.bytes = expected_bytes + std::ssize(plant_bytes);
  if (!stored.memory) stored.memory = device_.allocate(stored.bytes);
  if (!plants.empty()) device_.upload(stored.memory.get() + expected_bytes, plant_bytes, device_.stream());
  const auto* next = reinterpret_cast<const Plant*>(stored.memory.get() + expected_bytes);
  for (std::size_t role = 0; role < fillings.size(); ++role)
    stored.plants[role] = std::exchange(next, next + (passes_[pass].*fillings[role]).plants.size());

  if (!part_) {
    fill(pass, model);
    expect(pass, model, 0, model.output_elements(), stored.memory.get());
  }
  stored.seal = checksum_of({Bytes(stored.memory.get(), stored.bytes)});
  stored.checksum.reset();
}

void TestData::expect(int pass, const Problem& size, int64_t first, int64_t count, std::byte* expected) {
  const auto at = [&](Role role) { return tensors_[role].buffer.get(); };
  launch(
      "verifier_reference", count,
      ReferenceArgs{at(input), at(add), at(weights), at(residual), floats(bias), floats(scale),
                    floats(slopes), reinterpret_cast<Expectation*>(expected), first, count, geometry_of(size),
                    passes_[pass].rules, size.in_act().kind, size.in_act().number, size.act().number});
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
  for (const Tensor& tensor : std::span(tensors_).first(output)) {
    if (tensor.buffer) ranges.emplace_back(tensor.buffer.get(), tensor.bytes());
  }
  return ranges;
}

void TestData::start_verdict(const std::vector<Bytes>& checked) {
  device_.fill(verdict_.get(), 0xff, sizeof(Verdict), device_.stream());
  device_.fill(verdict_.get(), 0, offsetof(Verdict, first_wrong), device_.stream());
  for (const Bytes range : checked) {
    if (range.empty()) continue;
    const ChecksumArgs args{reinterpret_cast<const unsigned short*>(range.data()), std::ssize(range) / 2,
                            &reinterpret_cast<Verdict*>(verdict_.get())->checksum};
    launch("verifier_checksum", ceil_div(args.count, 8), args);
  }
}

unsigned long long TestData::checksum_of(const std::vector<Bytes>& ranges) {
  start_verdict(ranges);
  return download_one<Verdict>(device_, verdict_.get()).checksum;
}

TestData::Comparison TestData::compare(int pass, const Numerics& numerics, std::vector<Guarded> buffers) {
  for (const Tensor& tensor : tensors_) {
    if (tensor.buffer) buffers.push_back({tensor.name, tensor.buffer.get(), tensor.bytes()});
  }
  const Tensor& actual = tensors_[output];
  CompareArgs args{actual.buffer.get(),
                   reinterpret_cast<const Expectation*>(part_ ? part_.get() : stored_[pass].memory.get()),
                   part_ ? Fold() : repetition_.output_fold(),
                   0,
                   0,
                   actual.dtype,
                   numerics};
  for (const Guarded& buffer : buffers) {
    for (const std::byte* band : {buffer.data - guard_bytes, buffer.data + buffer.bytes})
      args.guards[args.guard_count++] = reinterpret_cast<const unsigned char*>(band);
  }
  args.verdict = reinterpret_cast<Verdict*>(verdict_.get());
  start_verdict(operand_bytes());
  const int64_t most = part_ ? part_outputs(device_.info().memory_bytes) : actual.count;
  for (; args.first < actual.count; args.first += most) {
    args.count = std::min<int64_t>(most, actual.count - args.first);
    if (part_) expect(pass, layer_, args.first, args.count, part_.get());
    launch("verifier_compare", std::max(args.count, guard_bytes), args);
  }

  const auto verdict = download_one<Verdict>(device_, verdict_.get());
  Comparison found{static_cast<int64_t>(verdict.wrong_outputs), static_cast<int64_t>(verdict.wrong_nans),
                   static_cast<int64_t>(verdict.first_wrong)};
  if (const auto guard = verdict.first_broken_guard; guard != verdict_none) {
    found.damage = fmt::format("it writes {} of the {}", guard % 2 == 0 ? "before the start" : "past the end",
                               buffers[guard / 2].name);
  } else if (verdict.checksum != stored_[pass].checksum) {
    found.damage = "it changes the input or another operand";
  }
  return found;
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
