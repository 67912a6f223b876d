#include "runtime/packing/packed_batch.h"

#include <fmt/core.h>

#include <algorithm>

#include "device/cuda/driver.h"
#include "runtime/operand_checks.h"

namespace convtune {
namespace {

constexpr std::size_t most_layers = 2048;  // so that PackJob::first_step can count their steps

int64_t vector_bytes(int64_t channels) { return round_up(channels, 4) * size_of(DType::f32); }

void check_aligned(const char* what, const void* address) {
  if (reinterpret_cast<std::uintptr_t>(address) % 16 != 0) {
    throw InputError(fmt::format("{} at {} must be aligned to 16 bytes. Pass a copy.", what, address));
  }
}

}  // namespace

PackedBatch::PackedBatch(const std::vector<Layer>& layers) {
  if (layers.empty() || layers.size() > most_layers) {
    throw InputError(fmt::format("a batch has 1 to {} layers, not {}.", most_layers, layers.size()));
  }
  // All weights come first, so that those of a chain's stages lie as its Plan has them.
  int64_t weights_end = 0;
  for (const Layer& layer : layers) arena_bytes_ += layer.map->packed_bytes();
  for (const Layer& layer : layers) {
    const Handle::State& state = state_of(layer.map->handle());
    const Problem& p = state.problem();
    std::vector<Vectors> vectors{
        {.channels = p.has(StepKey::scale) || p.has(StepKey::bias) ? p.written_k() : 0}, {}};
    for (std::size_t i = 0; i < layer.steps.size(); ++i) {
      const std::string& name = layer.steps[i].tensor;
      const Tensor* tensor = p.find(name);
      if (!name.empty() && (tensor == nullptr || tensor->axes.size() != 1))
        throw InputError(fmt::format("'{}' has no vector named {}.", state.name, name));
      (name.empty() ? vectors[layer.steps[i].is_before ? 1 : 0]
                    : vectors.emplace_back(Vectors{.channels = tensor->elements()}))
          .steps.push_back(i);
    }
    if (!vectors[1].steps.empty()) vectors[1].channels = p.c;
    const std::size_t of_weights = layer.map->quantizes() ? 1 : 0;
    if (const auto steps = std::max(of_weights + vectors[0].steps.size(), vectors[1].steps.size());
        steps > most_vector_steps)
      throw InputError(
          fmt::format("a layer has at most {} steps on either side, not {}.", most_vector_steps, steps));
    Placed& placed = placed_.emplace_back(Placed{layer, weights_end, source_count_, std::move(vectors)});
    weights_end += layer.map->packed_bytes();
    for (Vectors& pair : placed.vectors) {
      pair.offset = arena_bytes_;
      arena_bytes_ += round_up(2 * vector_bytes(pair.channels), 256);
    }
    source_count_ += p.count(Like::weights) +
                     std::ranges::count_if(layer.steps, [](auto& step) { return step.type.has_value(); });
  }
}

void PackedBatch::quantize_weights(std::span<const void* const> sources, std::byte* arena,
                                   Stream stream) const {
  std::vector<Fp8WeightsJob> jobs;
  for (const Placed& placed : placed_) {
    if (!placed.layer.map->quantizes()) continue;
    check_aligned("the weights", sources[placed.first_source]);
    jobs.push_back(placed.layer.map->quantizing(sources[placed.first_source], arena + placed.weights_offset));
  }
  // Summing takes longest, so it should not be what the launch ends with.
  std::stable_partition(jobs.begin(), jobs.end(), [](const Fp8WeightsJob& job) { return job.factor[0] > 0; });
  const PackingMap& first = *placed_[0].layer.map;
  first.kernels().quantize(jobs, state_of(first.handle()).overlap, stream);
}

void PackedBatch::pack(std::span<const void* const> sources, void* arena, Stream stream) const {
  if (sources.size() != source_count_) {
    throw InputError(fmt::format("the batch packs {} tensors, not {}.", source_count_, sources.size()));
  }
  check_aligned("the arena", arena);
  auto* const start = static_cast<std::byte*>(arena);
  const Handle::State& first = state_of(placed_[0].layer.map->handle());
  const ContextScope scope(first.device->context());
  quantize_weights(sources, start, stream);
  std::vector<PackJob> jobs;
  std::vector<VectorStep> steps;
  jobs.reserve(placed_.size());
  steps.reserve(sources.size());
  std::vector<const void*> values;
  for (const auto& [layer, weights_offset, first_source, vectors] : placed_) {
    auto source = sources.subspan(first_source).begin();
    const void* const weights = state_of(layer.map->handle()).problem().has_weights() ? *source++ : nullptr;
    check_aligned("the weights", weights);
    jobs.push_back(layer.map->start(weights, start + weights_offset, stream));
    values.clear();
    for (const ChannelStep& step : layer.steps) values.push_back(step.type ? *source++ : nullptr);
    for (const Vectors& pair : vectors) {
      if (pair.channels == 0) continue;
      PackJob& job = &pair == vectors.data() ? jobs.back() : jobs.emplace_back();
      job.vectors = reinterpret_cast<float*>(start + pair.offset);
      job.channels = pair.channels;
      job.first_step = steps.size();
      if (&pair == vectors.data() && layer.map->quantizes()) {
        steps.push_back({.values = layer.map->quantizing(weights, start + weights_offset).scales,
                         .op = VectorOp::multiply,
                         .type = static_cast<unsigned char>(DType::f32),
                         .stride = 1});
      }
      job.steps = steps.size() - job.first_step + pair.steps.size();
      for (const std::size_t i : pair.steps) {
        const ChannelStep& step = layer.steps[i];
        steps.push_back({.values = values[i],
                         .number = step.number,
                         .op = step.tensor.empty() ? step.op : VectorOp::multiply,
                         .type = static_cast<unsigned char>(step.type.value_or(DType::f32)),
                         .stride = static_cast<unsigned char>(step.per_channel)});
      }
    }
  }
  placed_[0].layer.map->kernels().launch(jobs, steps, first.overlap, stream);
}

void PackedBatch::bind_vectors(std::size_t index, int stage, void* arena, Bindings& bindings) const {
  const auto& [layer, weights_offset, first_source, vectors] = placed_.at(index);
  auto* const start = static_cast<std::byte*>(arena);
  const Problem& p = state_of(layer.map->handle()).problem();
  const auto bind = [&](StepKey key, const void* address) {
    if (p.has(key) && !p.step(key)->by_item) bindings.bind({.step = key, .stage = stage}, address);
  };
  bind(StepKey::scale, start + vectors[0].offset);
  bind(StepKey::bias, start + vectors[0].offset + vector_bytes(p.written_k()));
  const auto [in_scale, in_shift] = vectors_before(index, arena);
  bind(StepKey::in_scale, in_scale);
  bind(StepKey::in_shift, in_shift);
  for (const Vectors& named : std::span(vectors).subspan(2))
    bind(p.find(layer.steps[named.steps[0]].tensor)->step.value(), start + named.offset);
}

void PackedBatch::run(std::size_t index, const Handle& handle, const void* weights, void* arena,
                      const Operands& operands, Stream stream) const {
  const Placed& first = placed_.at(index);
  const Handle::State& state = state_of(handle);
  const auto stages = static_cast<int>(state.problem().stages.size());
  Bindings bindings = bindings_of(state, operands);
  for (int i = 0; i < std::max(stages, 1); ++i) {
    if (!placed_.at(index + i).layer.map->serves(handle))
      throw InputError(
          fmt::format("cannot run '{}': the weights were packed for another kernel.", state.name));
    bind_vectors(index + i, stages == 0 ? 0 : i + 1, arena, bindings);
  }
  bindings.packed_weights =
      first.layer.map->packed_weights(weights, static_cast<std::byte*>(arena) + first.weights_offset);
  state.run(bindings, operands.workspace, stream);
}

PackedBatch::ScaleAndShift PackedBatch::vectors_before(std::size_t index, void* arena) const {
  const Vectors& pair = placed_.at(index).vectors[1];
  if (pair.channels == 0) return {};
  const std::byte* const start = static_cast<std::byte*>(arena) + pair.offset;
  return {reinterpret_cast<const float*>(start),
          reinterpret_cast<const float*>(start + vector_bytes(pair.channels))};
}

}  // namespace convtune
