// convtune._core. Its types and their documentation are in convtune/_core.pyi.
#include <fmt/core.h>
#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "base/version.h"
#include "convtune/dispatcher.h"
#include "device/common/shared_library.h"
#include "device/cuda/cuda_device.h"
#include "device/cuda/driver.h"
#include "device/kernel_cache.h"
#include "device/open_device.h"
#include "ops/config.h"
#include "ops/spec.h"
#include "python/handles/arrays.h"
#include "python/handles/bound_handle.h"
#include "python/layers/bindings.h"
#include "python/layers/call_key.h"
#include "runtime/handle_state.h"

namespace convtune::python {
namespace {

namespace nb = nanobind;
using namespace nb::literals;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

// Python's objects end in any order, so each shares what it needs.
struct BoundDispatcher {
  Dispatcher dispatcher;
  std::shared_ptr<const Place> place;
};
struct BoundWeights {
  PackedWeights packed;
  BoundHandle packer;
};
struct BoundWorkspace {
  Workspace workspace;
  std::shared_ptr<const Place> place;
};

// The same context as a Dispatcher that this thread opens under this name.
std::shared_ptr<const Place> open_place(const std::string& name) {
  Place place{name == "cuda" ? open_current_cuda_device() : open_device(name)};
  if (!place.device->info().is_host()) {
    const ContextScope scope(place.device->context());
    CUDA_CALL(cuCtxGetDevice, &place.gpu);
  }
  return std::make_shared<Place>(std::move(place));
}

// Neither starts the driver, which a later fork would not survive, nor makes a context.
bool holds_gpu(int ordinal) {
  CUdevice device = 0;
  unsigned flags = 0;
  int active = 0;
  try {
    CUDA_CALL(cuDeviceGet, &device, ordinal);
    CUDA_CALL(cuDevicePrimaryCtxGetState, device, &flags, &active);
  } catch (const Error&) {
    return false;  // there is no driver or no such GPU, or the process has not started CUDA
  }
  return active != 0;
}

// Whether the GPU's compute mode admits only one process.
bool is_exclusive(int ordinal) {
  CUdevice device = 0;
  int mode = 0;
  try {
    CUDA_CALL(cuDeviceGet, &device, ordinal);
    CUDA_CALL(cuDeviceGetAttribute, &mode, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, device);
  } catch (const Error&) {
    return false;  // it is asked in order to explain another error, which must not be lost
  }
  return mode == CU_COMPUTEMODE_EXCLUSIVE_PROCESS;
}

Workspace take_workspace(const BoundHandle& self, nb::handle object, Arrays& arrays) {
  if (object.is_none()) return {};
  if (!nb::isinstance<BoundWorkspace>(object)) return arrays.workspace(object);
  const auto& given = nb::cast<const BoundWorkspace&>(object);
  if (given.place->gpu != self.place->gpu) {
    throw InputError(fmt::format("the workspace is on {}, but the handle is on {}. Allocate one with it.",
                                 given.place->name(), self.place->name()));
  }
  return given.workspace;
}

void run(const BoundHandle& self, nb::handle input, nb::handle output, const BoundWeights* weights,
         nb::handle workspace, Address stream, const nb::kwargs& named) {
  Arrays arrays(self.problem, *self.place);
  const Workspace scratch = take_workspace(self, workspace, arrays);
  Operands operands{.input = arrays.tensor("input", input),
                    .weights = weights != nullptr ? &weights->packed : nullptr,
                    .output = arrays.tensor("output", output),
                    .workspace = &scratch};
  for (const auto [key, array] : named) {
    const auto name = nb::cast<std::string_view>(key);
    operands.named.push_back({name, arrays.tensor(name, array)});
  }
  const auto released = release_gil_to_run(self);
  self.handle.run(operands, at(stream));
}

BoundWeights pack(const BoundHandle& self, nb::handle weights, Address stream) {
  Arrays arrays(self.problem, *self.place);
  const Weights source = arrays.weights(weights);
  const nb::gil_scoped_release released;
  return {self.handle.pack(source, at(stream)), self};
}

BoundWeights pack_stages(const BoundHandle& self, const std::vector<nb::object>& stages, Address stream) {
  Arrays arrays(self.problem, *self.place);
  const std::vector<Weights> sources = arrays.weights_of_stages(stages);
  const nb::gil_scoped_release released;
  return {self.handle.pack_stages(sources, at(stream)), self};
}

void refill_stages(BoundWeights& self, const std::vector<nb::object>& stages, Address stream) {
  Arrays arrays(self.packer.problem, *self.packer.place);
  self.packed.refill_stages(arrays.weights_of_stages(stages), at(stream));
}

nb::tuple as_tuple(const std::vector<int64_t>& shape) { return nb::tuple(nb::cast(shape)); }

// The library's messages name the fields of its C++ interface, and may quote bytes that are not UTF-8.
nb::object python_message(std::string_view text) {
  nb::object message = nb::bytes(text.data(), text.size()).attr("decode")("utf-8", "backslashreplace");
  for (const char* prefix : {"Operands::", "ResolveOptions::", "DispatcherOptions::"}) {
    message = message.attr("replace")(prefix, "");
  }
  return message.attr("replace")("Handle::", "Handle.").attr("replace")(" null", " None");
}

// An error is matched against the classes in the reverse of the order in which they were bound.
template <class CppError>
nb::object bind_error(nb::module_& module, const char* name, nb::handle bases) {
  nb::object type =
      nb::steal(PyErr_NewException(fmt::format("convtune.{}", name).c_str(), bases.ptr(), nullptr));
  module.attr(name) = type;
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* python_type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const CppError& error) {
          PyErr_SetObject(static_cast<PyObject*>(python_type), python_message(error.what()).ptr());
        }
      },
      type.inc_ref().ptr());
  return type;
}

void bind_errors(nb::module_& module) {
  const nb::object error = bind_error<Error>(module, "Error", PyExc_RuntimeError);
  bind_error<InputError>(module, "InputError", nb::make_tuple(error, nb::handle(PyExc_ValueError)));
  bind_error<DeviceError>(module, "DeviceError", error);
  bind_error<OutOfMemory>(module, "OutOfMemory", error);
}

const char* match_name(const Choice& choice) {
  constexpr std::array names{"winner", "runner_up", "other_size", "other_gpu", "heuristic"};
  return names.at(static_cast<std::size_t>(choice.match));
}

void bind_records(nb::module_& module) {
  nb::class_<Choice>(module, "Choice")
      .def_prop_ro("match", match_name)
      .def_ro("verified", &Choice::verified)
      .def_ro("variant", &Choice::variant)
      .def_prop_ro("config", [](const Choice& self) { return parse_config(self.config); })
      .def_ro("tuned_spec", &Choice::tuned_spec)
      .def_ro("tuned_gpu", &Choice::tuned_gpu)
      .def_ro("tuned_time_us", &Choice::tuned_time_us)
      .def_ro("reason", &Choice::reason)
      .def_ro("skipped", &Choice::skipped)
      .def("__repr__", [](const Choice& self) {
        return fmt::format("<Choice {}({}): {}>", self.variant, self.config, self.reason);
      });
  nb::class_<Miss>(module, "Miss")
      .def_ro("spec", &Miss::spec)
      .def_ro("reason", &Miss::reason)
      .def("__repr__",
           [](const Miss& self) { return fmt::format("<Miss '{}': {}>", self.spec, self.reason); });
}

void bind_memory(nb::module_& module) {
  nb::class_<BoundWorkspace>(module, "Workspace").def_prop_ro("bytes", [](const BoundWorkspace& self) {
    return self.workspace.bytes();
  });
  nb::class_<BoundWeights>(module, "PackedWeights")
      .def(
          "refill",
          [](BoundWeights& self, nb::handle weights, Address stream) {
            Arrays arrays(self.packer.problem, *self.packer.place);
            self.packed.refill(arrays.weights(weights), at(stream));
          },
          "weights"_a, nb::kw_only(), "stream"_a = 0)
      .def("refill_stages", refill_stages, "stages"_a, nb::kw_only(), "stream"_a = 0);
}

void bind_handle(nb::module_& module) {
  using Self = const BoundHandle&;
  nb::class_<BoundHandle>(module, "Handle")
      .def_prop_ro("spec", [](Self self) { return self.handle.spec(); })
      .def_prop_ro("device", [](Self self) { return self.place->name(); })
      .def_prop_ro("choice", [](Self self) { return self.handle.choice(); })
      .def_prop_ro("_has_pin", [](Self self) { return state_of(self.handle).has_pin; })
      .def_prop_ro("input_shape", [](Self self) { return as_tuple(self.handle.input_shape()); })
      .def_prop_ro("weight_shape", [](Self self) { return as_tuple(self.handle.weight_shape()); })
      .def_prop_ro("output_shape", [](Self self) { return as_tuple(self.handle.output_shape()); })
      .def_prop_ro("workspace_bytes", [](Self self) { return self.handle.workspace_bytes(); })
      .def("allocate_workspace",
           [](Self self) {
             return BoundWorkspace{self.handle.allocate_workspace(), self.place};
           })
      .def("pack", pack, "weights"_a, nb::kw_only(), "stream"_a = 0)
      .def("pack_stages", pack_stages, "stages"_a, nb::kw_only(), "stream"_a = 0)
      .def(
          "accepts",
          [](Self self, const BoundWeights& weights) { return self.handle.accepts(weights.packed); },
          "weights"_a)
      .def("run", run, "input"_a, "output"_a, "weights"_a = nb::none(), nb::kw_only(),
           "workspace"_a = nb::none(), "stream"_a = 0, "operands"_a)
      .def("__repr__", [](Self self) {
        return fmt::format("<Handle '{}' on {}: {}>", self.handle.spec(), self.place->name(),
                           self.handle.choice().variant);
      });
}

void open_dispatcher(BoundDispatcher* self, const std::filesystem::path& db, const std::string& device,
                     const std::string& cache, bool strict, const std::optional<std::string>& variant,
                     std::optional<std::size_t> max_workspace_bytes, bool deterministic, bool strict_nan,
                     bool nvtx, const std::vector<std::filesystem::path>& host_user_kernels, bool overlap,
                     bool training) {
  new (self) BoundDispatcher{Dispatcher(db, {.device = device,
                                             .cache = cache,
                                             .strict = strict,
                                             .variant = variant.value_or(""),
                                             .max_workspace_bytes = max_workspace_bytes,
                                             .deterministic = deterministic,
                                             .strict_nan = strict_nan,
                                             .nvtx = nvtx,
                                             .host_kernel_files = &builtin_kernel_files(),
                                             .host_user_kernels = host_user_kernels,
                                             .overlap = overlap,
                                             .training = training}),
                             open_place(device)};
}

void bind_dispatcher(nb::module_& module) {
  using Self = const BoundDispatcher&;
  nb::class_<BoundDispatcher>(module, "Dispatcher")
      .def("__init__", open_dispatcher, "db"_a, nb::kw_only(), "device"_a = "cuda", "cache"_a = "cold",
           "strict"_a = false, "variant"_a = nb::none(), "max_workspace_bytes"_a = nb::none(),
           "deterministic"_a = false, "strict_nan"_a = false, "nvtx"_a = false,
           "host_user_kernels"_a = nb::tuple(), "overlap"_a = true, "training"_a = false, WithoutGil())
      .def_prop_ro("device", [](Self self) { return self.place->name(); })
      .def(
          "resolve",
          [](Self self, std::string_view spec, std::string_view name, std::size_t alignment) {
            const Handle handle = self.dispatcher.resolve(spec, {name, alignment});
            return BoundHandle{handle, parse_spec(handle.spec()), self.place};
          },
          "spec"_a, nb::kw_only(), "name"_a = "", "alignment"_a = ResolveOptions().alignment, WithoutGil())
      .def(
          "misses", [](Self self) { return self.dispatcher.misses(); }, WithoutGil())
      .def(
          "write_misses",
          [](Self self, const std::filesystem::path& path) { self.dispatcher.write_misses(path); }, "path"_a,
          WithoutGil());
}

}  // namespace

NB_MODULE(_core, module) {       // NOLINT(performance-unnecessary-value-param): nanobind's signature
  nb::set_leak_warnings(false);  // PyTorch keeps a model's handles past the interpreter's end
  module.attr("version") = version();
  bind_errors(module);
  bind_records(module);
  bind_memory(module);
  bind_handle(module);
  bind_dispatcher(module);
  bind_layers(module);
  module.def(
      "canonical_spec", [](std::string_view spec) { return to_spec(parse_spec(spec)); }, "spec"_a);
  module.def(
      "spec_for",
      [](std::string_view spec, const nb::kwargs& arrays) {
        return to_spec(with_views_of(parse_spec(spec), arrays));
      },
      "spec"_a, "arrays"_a);
  module.def("cache_folder", kernel_cache_folder);
  module.def("call_key", call_key, "arguments"_a);
  module.def("cuda_ordinal", cuda_ordinal, "device"_a);
  module.def("is_exclusive", is_exclusive, "ordinal"_a);
  module.def("holds_gpu", holds_gpu, "ordinal"_a);
  module.def("prefer_library_folder", prefer_library_folder, "folder"_a);
}

}  // namespace convtune::python
