#include "runtime/packing/packed_batch.h"

#include <fmt/core.h>

#include <algorithm>

#include "runtime/context_scope.h"

namespace convtune {
namespace {

constexpr std::size_t most_layers = 4096;  // so that PackJob::first_step can count their steps

int64_t vector_pitch(const Problem& problem) { return round_up(problem.k, 4); }

bool has_vectors(const Problem& problem) { return problem.count(Like::output_channels) > 0; }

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
  for (const Layer& layer : layers) {
    if (layer.steps.size() > most_vector_steps) {
      throw InputError(
          fmt::format("a layer has at most {} steps, not {}.", most_vector_steps, layer.steps.size()));
    }
    const Problem& problem = state_of(layer.map->handle()).problem();
    const int64_t vector_bytes = has_vectors(problem) ? 3 * vector_pitch(problem) * size_of(DType::f32) : 0;
    placed_.push_back({layer, arena_bytes_, arena_bytes_ + layer.map->packed_bytes()});
    arena_bytes_ += layer.map->packed_bytes() + round_up(vector_bytes, 256);
    source_count_ += 1 + std::ranges::count_if(layer.steps, [](auto& step) { return step.type.has_value(); });
  }
}

void PackedBatch::pack(std::span<const void* const> sources, void* arena, Stream stream) const {
  if (sources.size() != source_count_) {
    throw InputError(fmt::format("the batch packs {} tensors, not {}.", source_count_, sources.size()));
  }
  check_aligned("the arena", arena);
  auto* const start = static_cast<std::byte*>(arena);
  const Handle::State& first = state_of(placed_[0].layer.map->handle());
  const ContextScope scope(first.context);
  std::vector<PackJob> jobs;
  std::vector<VectorStep> steps;
  jobs.reserve(placed_.size());
  steps.reserve(sources.size());
  auto source = sources.begin();
  for (const auto& [layer, weights_offset, vectors_offset] : placed_) {
    check_aligned("the weights", *source);
    PackJob& job = jobs.emplace_back(layer.map->start(*source++, start + weights_offset, stream));
    const Problem& problem = state_of(layer.map->handle()).problem();
    job.vectors = reinterpret_cast<float*>(start + vectors_offset);
    job.channels = has_vectors(problem) ? problem.k : 0;
    job.first_step = steps.size();
    job.steps = layer.steps.size();
    for (const ChannelStep& step : layer.steps) {
      steps.push_back({.values = step.type ? *source++ : nullptr,
                       .number = step.number,
                       .op = step.op,
                       .type = static_cast<unsigned char>(step.type.value_or(DType::f32)),
                       .stride = static_cast<unsigned char>(step.per_channel)});
    }
  }
  placed_[0].layer.map->kernels().launch(jobs, steps, first.overlap, stream);
}

void PackedBatch::run(std::size_t index, const Handle& handle, const void* weights, void* arena,
                      Operands operands, Stream stream) const {
  const auto& [layer, weights_offset, vectors_offset] = placed_.at(index);
  const Handle::State& state = state_of(handle);
  if (!layer.map->serves(handle)) {
    throw InputError(fmt::format("cannot run '{}': the weights were packed for another kernel.", state.name));
  }
  auto* const start = static_cast<std::byte*>(arena);
  const Problem& problem = state.problem();
  const auto vector = [&, first = reinterpret_cast<float*>(start + vectors_offset)](bool needed, int number) {
    return needed ? first + number * vector_pitch(problem) : nullptr;
  };
  operands.scale = vector(problem.has(StepKey::scale), 0);
  operands.bias = vector(problem.has(StepKey::bias), 1);
  operands.slopes = vector(problem.find("slopes") != nullptr, 2);
  state.run(operands, layer.map->kind() == PackingMap::Kind::identity ? weights : start + weights_offset,
            stream);
}

}  // namespace convtune
