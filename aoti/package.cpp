#include "aoti/package.h"

#include "base/error.h"

namespace convtune::aoti {

// It holds the copies that it has made of constants. The caller holds the rest, and the arena.
class Package::Packed : public layers::Packed {
 public:
  Packed(std::shared_ptr<const Layout> of_group, Handles constants, const AtenTensor& input)
      : layers::Packed(std::move(of_group)) {
    for (const Layout::Source& source : layout().sources) {
      const AtenTensor given(constants[source.constant]);
      if (!given.memory().holds(source.elements, source.type) || !given.memory().is_beside(input.memory()))
        throw Error("a weight has not the type, size or device that the package was compiled for.");
      add_source(sources_.emplace_back(given.operand(source.channels_last, source.alignment)).data());
    }
  }

  AtenTensor fill_arena(const AtenTensor& input) {
    AtenTensor arena = input.bytes(arena_bytes());
    queue_packing(arena.data(), input.current_stream());
    return arena;
  }

 private:
  std::vector<AtenTensor> sources_;
};

Package::Package(const std::filesystem::path& folder) : manifest_(folder / "convtune.manifest") {
  groups_.reserve(manifest_.groups.size());
  for (const std::vector<LayerRecord>& records : manifest_.groups) {
    std::vector<layers::Constants> constants;
    for (const LayerRecord& record : records) {
      layers_.push_back(
          {record, groups_.size(), constants.size(), layers::Group(std::vector{record.constants}), {}});
      constants.push_back(record.constants);
    }
    groups_.push_back({layers::Group(std::move(constants)), {}});
  }
}

AtenTensor Package::pack(const Site& site, const AtenTensor& first_input, Handles constants) {
  Group& group = groups_.at(site.number);
  Round& round = group.rounds[std::this_thread::get_id()];
  round = {.expected = group.together.expected(first_input.memory().key(0))};
  AtenTensor token;
  if (auto layout = group.together.layout(*round.expected)) {
    const auto packed = std::make_shared<Packed>(std::move(layout), constants, first_input);
    token = packed->fill_arena(first_input).narrowed(0, 0, 1);
    round.packed = packed;
  } else {
    token = first_input.bytes(1);
  }
  round.token = token.data();
  return token;
}

const layers::Launch& Package::launch_for(const Site& site, const AtenTensor& input) {
  auto& [record, group, index, alone, launches] = layers_.at(site.number);
  const layers::TensorView& memory = input.memory();
  if (const auto known = launches.find(memory.key(0)); known != launches.end()) return known->second;
  Kernels& kernels =
      kernels_.try_emplace(memory.device_index, site.folder() / "convtune.db", manifest_.options, memory)
          .first->second;
  return launches.emplace(memory.key(0), kernels.load(record, input)).first->second;
}

AtenTensor Package::layer(const Site& site, const Call& call, const AtenTensor* buffer) {
  const auto& [x, sides, constants, token] = call;
  const layers::Launch& launch = launch_for(site, x);
  Layer& layer = layers_[site.number];
  Round& round = round_of(layer);
  if (round.token != token.data()) throw Error("the compiler has copied a layer's token.");
  round.expected->at(layer.index) = launch.map;

  const AtenTensor input = x.operand(launch.input);
  AtenTensor output = buffer != nullptr ? buffer->operand(launch.result) : x.empty(launch.result);
  const AtenTensor scratch =
      launch.scratch_bytes() > 0 ? x.bytes(launch.scratch_bytes() + workspace_alignment) : AtenTensor();
  layers::Launch::Tensors tensors{.input = input.data(),
                                  .result = output.data(),
                                  .scratch = layers::aligned_as_workspace(scratch.data())};
  std::array<AtenTensor, layers::most_residuals> residuals;
  for (std::size_t i = 0; i < launch.residuals.size(); ++i) {
    residuals.at(i) = AtenTensor(sides[i]).operand(launch.residuals[i].second);
    tensors.residuals[i] = residuals[i].data();
  }
  for (std::size_t i = 0; i < launch.item_vectors.step_count(); ++i) {
    const AtenTensor side(sides[launch.residuals.size() + i]);
    tensors.modulation[i] = launch.item_vectors.checked(i, side.memory(), x.memory());
  }
  if (launch.moments_bytes > 0)
    tensors.output_moments = (round.moments[layer.index] = x.bytes(launch.moments_bytes)).data();
  const std::optional<std::size_t>& maker = layer.record.maker;
  if (maker && round.moments.contains(*maker)) tensors.input_moments = round.moments[*maker].data();

  if (round.packed && round.packed->serves(layer.index, *launch.map)) {
    launch.run(*round.packed, layer.index, tensors, x.current_stream());
  } else {  // its group packs for it from the next call on
    Packed packed(layer.alone.layout({launch.map}), constants, x);
    const AtenTensor arena = packed.fill_arena(x);
    launch.run(packed, 0, tensors, x.current_stream());
  }
  // The compiler may have given the buffer other strides.
  if (buffer != nullptr && output.data() != buffer->data()) buffer->copy_from(output);
  return output;
}

AtenTensor Package::means(const AtenTensor& output, std::size_t layer) {
  const Layer& maker = layers_.at(layer);
  const std::span<const int64_t> size = output.memory().sizes.first(2);
  AtenTensor result = output.empty(layers::dense(size, false));
  result.copy_from(round_of(maker).moments.at(maker.index).as_floats(size[0], size[1]));
  return result;
}

}  // namespace convtune::aoti
