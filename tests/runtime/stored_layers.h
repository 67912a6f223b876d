// A database of real Plans with made-up times, and layers to run them on.
#pragma once

#include <functional>
#include <random>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/hash.h"
#include "convtune/dispatcher.h"
#include "db/database.h"
#include "device/open_device.h"
#include "ops/convert.h"
#include "ops/spec.h"
#include "tests/support/host_reference.h"
#include "variants/registry.h"

namespace convtune::testing_runtime {

// The first config of a kernel, under any name.
struct Finalist {
  std::string variant;
  double time_us = 1;
  Sizing sizing = Sizing::generic;  // the default, since one compilation then serves every size
  std::function<void(Plan&)> alter = [](Plan&) {};
  std::string flaw;
  int verification = current_verification();
  std::string kernel = "naive";
  RowMultiples rows{};
};

class StoredLayers {
 public:
  explicit StoredLayers(const std::string& device_name = "host")
      : device_name_(device_name),
        device_(open_device(device_name)),
        database_(Database::open_for_writing(path())) {
    device_->bind_thread();
  }

  std::filesystem::path path() const { return folder_.path() / "tuned.db"; }
  Device& device() const { return *device_; }
  Gpu gpu() const {
    return {device_->info().name, device_->info().compute_capability, device_->info().sm_count};
  }

  void store(const std::string& spec, const std::vector<Finalist>& finalists) {
    store({spec, gpu()}, finalists);
  }

  void store(TuningKey key, const std::vector<Finalist>& finalists) {
    const Problem problem = parse_spec(key.spec);
    key.spec = to_spec(problem);
    Database::Conclusion conclusion{key};
    for (const Finalist& finalist : finalists) {
      const Target target{problem, device_->info(), finalist.sizing, finalist.rows};
      const Variant& kernel = find_variant(finalist.kernel);
      Plan plan = kernel.plan(target, kernel.configs(target, device_.get()).configs.at(0));
      compile_modules(plan, builtin_kernel_files());
      finalist.alter(plan);
      conclusion.finalists.push_back(
          {.id = random_id(),
           .key = key,
           .variant = finalist.variant,
           .config = {{"rows", int64_t{4}}},
           .size_generic = plan.size_generic,
           .hash = random_id(),
           .timer = "host",
           .time_us = finalist.time_us,
           .workspace_bytes = plan.workspace_bytes.evaluate(extent_values(problem)),
           .deterministic = plan.deterministic,
           .spreads_nan = plan.spreads_nan,
           .plan_hash = content_hash(conclusion.plans.emplace_back(serialize(plan))),
           .flaw = finalist.flaw,
           .verification = finalist.verification});
    }
    database_.conclude(conclusion);
  }

  Dispatcher open(DispatcherOptions options = {}) const {
    options.device = device_name_;
    options.host_kernel_files = &builtin_kernel_files();
    return Dispatcher(path(), options);
  }

 private:
  std::string device_name_;
  std::unique_ptr<Device> device_;
  TemporaryFolder folder_;
  Database database_;
};

// An f32 convolution with a bias, on small integers so that the right output is exact.
class TestLayer {
 public:
  TestLayer(Device& device, const std::string& spec, unsigned seed = 0)
      : device_(device), problem_(parse_spec(spec)) {
    std::mt19937 random(seed);
    const auto make = [&](std::vector<double>& values, int64_t count) {
      for (int64_t i = 0; i < count; ++i) values.push_back(static_cast<double>(random() % 7) - 3);
      Buffer buffer = device.allocate(count * 4);
      device.upload(buffer.get(), encode(DType::f32, values), device.stream());
      return buffer;
    };
    weights_ = make(values_["weights"], problem_.weight_elements());
    bias_ = make(values_["bias"], problem_.k);
    input_ = make(values_["input"], problem_.input_elements());
    output_ = device.allocate(problem_.output_elements() * 4);
    clear_output();
  }

  Weights weights() const { return {weights_.get()}; }

  Operands operands(const PackedWeights& packed) const {
    return {.input = input_.get(),
            .weights = &packed,
            .bias = reinterpret_cast<float*>(bias_.get()),
            .output = output_.get()};
  }

  void clear_output() const {
    device_.fill(output_.get(), 0, problem_.output_elements() * 4, device_.stream());
    device_.synchronize(device_.stream());
  }

  std::vector<double> output(Stream stream) const {
    return decode(DType::f32, device_.download(output_.get(), problem_.output_elements() * 4, stream));
  }

  std::vector<double> run(const Handle& handle, const PackedWeights& packed, Stream stream) const {
    handle.run(operands(packed), stream);
    return output(stream);
  }

  std::vector<double> expected() const { return expected_with_weights_of(*this); }

  std::vector<double> expected_with_weights_of(const TestLayer& other) const {
    HostOperands values = values_;
    values["weights"] = other.values_.at("weights");
    std::vector<double> result;
    for (const Expectation& expectation : reference(problem_, values)) result.push_back(expectation.value);
    return result;
  }

 private:
  Device& device_;
  Problem problem_;
  HostOperands values_;
  Buffer weights_, bias_, input_, output_;
};

// One family of layers.
inline std::string conv(int length, int batch = 1) {
  return to_spec(parse_spec("conv c=2 k=3 filter=3 pad=1 bias=1 n=" + std::to_string(batch) +
                            " in=" + std::to_string(length)));
}

}  // namespace convtune::testing_runtime
