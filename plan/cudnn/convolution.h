// What the rest of the project sees of cuDNN.
#pragma once

#include <compare>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "device/common/shared_library.h"
#include "plan/library_call.h"

namespace convtune::cudnn {

// One graph for cuDNN: a wgrad, or a conv or deconv with whatever epilogue the Problem has fused in.
struct Convolution {
  Problem problem;
  // What cuDNN is told. With one channel both layouts are the same memory, yet its engines tell them apart.
  Layout input_layout = Layout::nhwc;
  Layout output_layout = Layout::nhwc;              // of a wgrad, that of its gradient
  WeightLayout weight_layout = WeightLayout::krsc;  // of the packed weights: kcrs or krsc
  // The precompiled fused engines want the bias in the output's type. With this set, the call reads such a
  // copy from the start of its workspace, where an earlier step must have put it.
  bool rounded_bias = false;
  // Likewise its scale and then its bias, each in vector_bytes(): a quantised layer's, with the scales of its
  // tensors multiplied in.
  bool folded_scales = false;
};

// Of a value in f32 for each output channel, padded so that what follows in a workspace stays aligned.
inline int64_t vector_bytes(const Problem& p) {
  return round_up(p.k * size_of(DType::f32), workspace_alignment);
}

struct EngineConfig {
  int64_t engine = 0;
  std::map<std::string, int64_t> knobs;  // by cuDNN's names, in lower case

  // NOLINTNEXTLINE(modernize-use-nullptr): version 14 sees a pointer in the comparison with 0.
  auto operator<=>(const EngineConfig&) const = default;
};

// What cuDNN has for one graph, less the engines that are too imprecise for the layer's type.
struct EngineList {
  struct Entry {
    EngineConfig config;
    bool compiles = false;  // at run time, which takes a second or more
  };
  // Best first: heuristic A's configs, what B and FALLBACK add, then one for each engine that all three omit.
  std::vector<Entry> ranked;
  // The leading engines' best configs, each with one knob changed.
  std::vector<EngineConfig> variations;
};

const SharedLibrary& library();
std::string version();

// Why no graph expresses the convolution itself; nothing if one does.
std::optional<std::string> obstacle(const Problem& problem);
bool can_fuse_epilogue(const Problem& problem);

EngineList list_engines(const Convolution& convolution, const Device& device);

// Offers the choices of heuristic A and then of FALLBACK, among the precompiled engines, until one is
// accepted. Nothing checks their results, so Winograd and FFT engines, which are less accurate than a plain
// sum, are left out. Throws BuildError if cuDNN refuses the graph.
void offer_heuristic_choices(const Convolution& convolution, const Device& device,
                             const std::function<bool(const EngineConfig&)>& accepts);

LibraryStep make_step(const Convolution& convolution, const EngineConfig& config);
std::unique_ptr<LibraryCall> load_call(const std::string& record, const Device& device);
// Whether that would wait for cuDNN to compile the engine.
bool compiles_on_loading(const std::string& record, const Device& device);

}  // namespace convtune::cudnn
