#include "tuner/testbed.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <span>

#include "base/tell.h"
#include "base/text.h"
#include "ops/convert.h"
#include "ops/spec.h"
#include "tuner/testbed_args.h"
#include "variants/registry.h"

namespace convtune {

const FileSet& verifier_kernel_files();

namespace {

struct Tensor {
  Buffer buffer;  // null if the layer has no such operand
  int64_t count = 0;
  DType dtype = DType::f32;

  int64_t bytes() const { return count * size_of(dtype); }
  const float* floats() const { return reinterpret_cast<const float*>(buffer.get()); }
};

struct Pass {
  Tensor input, add, weights, bias, scale, slopes, residual;
  Buffer expected;
  unsigned long long checksum = 0;  // of the operands
  unsigned long long seal = 0;      // of their guard bands too, and of the expected outputs
};

struct Guarded {
  std::string_view name;
  std::byte* data;
  int64_t bytes;
};

using Bytes = std::span<const std::byte>;

// Each with `margin` bytes on either side.
std::vector<Bytes> operands_of(const Pass& pass, int64_t margin) {
  std::vector<Bytes> ranges;
  for (const Tensor* tensor :
       {&pass.input, &pass.add, &pass.weights, &pass.bias, &pass.scale, &pass.slopes, &pass.residual}) {
    if (tensor->buffer) ranges.emplace_back(tensor->buffer.get() - margin, tensor->bytes() + 2 * margin);
  }
  return ranges;
}

std::string testbed_binary(const Problem& p, const std::string& target) {
  FileSet files = builtin_kernel_files();
  files.insert(verifier_kernel_files().begin(), verifier_kernel_files().end());
  const DType stored = p.dtype == DType::tf32 ? DType::f32 : p.dtype;
  const KernelSource source{
      "tuner/testbed.cu",
      {{"layer.dtype", static_cast<int>(stored)}, {"layer.plain_input", p.has_plain_input() ? 1 : 0}}};
  return compile(make_job(source, files, target));
}

Geometry geometry_of(const Problem& p) {
  Geometry g{p.op, p.layout, p.out_layout, p.n, p.c, p.k, p.groups};
  for (int a = 0; a < 3; ++a) {
    const Axis& axis = p.axes[a];
    g.in[a] = axis.in, g.out[a] = axis.out, g.filter[a] = axis.filter;
    g.stride[a] = axis.stride, g.dilation[a] = axis.dilation, g.pad[a] = axis.pad;
  }
  return g;
}

std::string coordinates_of(int64_t offset, const std::vector<int64_t>& shape) {
  std::vector<std::string> parts(shape.size());
  for (auto axis = shape.size(); axis-- > 0; offset /= shape[axis])
    parts[axis] = std::to_string(offset % shape[axis]);
  return "[" + join(parts, ", ") + "]";
}

template <class T>
std::vector<T> download_array(Device& device, const std::byte* source, int64_t count) {
  std::vector<T> values(count);
  const std::string bytes = device.download(source, count * sizeof(T), device.stream());
  std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

// Sizes at which a size-generic Plan is checked too: the smallest, small odd ones, and larger than its own.
std::vector<Problem> other_sizes(const Problem& p) {
  std::array<int64_t, 3> least{1, 1, 1}, odd{1, 1, 1}, larger{1, 1, 1};
  for (int a = 3 - p.rank; a < 3; ++a) {
    const Axis& axis = p.axes[a];
    const int64_t shortfall = p.is_transposed() ? 1 + axis.pad + axis.pad_after - axis.out_pad - axis.span()
                                                : axis.span() - axis.pad - axis.pad_after;
    least[a] = std::max<int64_t>(1, p.is_transposed() ? 1 + ceil_div(shortfall, axis.stride) : shortfall);
    odd[a] = (least[a] + std::min<int64_t>(axis.in / 2, 36) + 2 * a) | 1;
    larger[a] = axis.in + 1 + a + axis.in / 8;
  }
  return {resized(p, 1, least), resized(p, 3, odd), resized(p, p.n == 1 ? 1 : p.n + 1, larger)};
}

// That size, or the next wider one that the Plan serves: it may need aligned rows.
std::optional<Problem> with_served_rows(const Executable& executable, const Problem& size) {
  const Problem& p = executable.problem();
  constexpr int64_t largest_row_multiple = 8;
  for (int64_t extra = 0; extra < largest_row_multiple * p.w().stride; ++extra) {
    const Problem longer = resized(p, size.n, {size.d().in, size.h().in, size.w().in + extra});
    if (serves(executable.plan(), longer)) return longer;
  }
  return std::nullopt;
}

}  // namespace

struct Testbed::State {
  Device& device;
  Problem problem;
  Stream stream = device.stream();
  std::unique_ptr<Module> module = device.load(testbed_binary(problem, device.info().target()));
  const Kernel& compare_kernel = module->kernel("testbed_compare");
  const Kernel& checksum_kernel = module->kernel("testbed_checksum");
  Tensor output = allocate(problem.output_elements(), problem.out_dtype);
  Buffer verdict = device.allocate(sizeof(Verdict));
  Pass exact = make_pass(true), random = make_pass(false);

  template <class Args>
  void launch(const Kernel& kernel, int64_t elements, const Args& args) {
    const int64_t blocks =
        std::min<int64_t>(ceil_div(elements, testbed_threads), 64 * device.info().sm_count);
    kernel.launch({.grid = {static_cast<unsigned>(blocks), 1, 1}, .block = {testbed_threads, 1, 1}}, &args,
                  stream);
  }

  void poison(std::byte* data, int64_t bytes) {
    device.fill(data - guard_bytes, poison_byte, bytes + 2 * guard_bytes, stream);
  }

  Buffer poisoned_buffer(int64_t bytes) {
    Buffer buffer = device.allocate(bytes, guard_bytes);
    poison(buffer.get(), bytes);
    return buffer;
  }

  Tensor allocate(int64_t count, DType dtype) {
    return {poisoned_buffer(count * size_of(dtype)), count, dtype};
  }

  // Exact data takes `levels` values; random data is uniform, with the same variance as signs would have.
  Pass make_pass(bool exact_data) {
    const Problem& p = problem;
    unsigned seed = exact_data ? 0 : 8;
    const auto draw = [&](bool wanted, int64_t count, DType dtype, double magnitude, int levels) {
      ++seed;
      if (!wanted) return Tensor{};
      Tensor tensor = allocate(count, dtype);
      const auto amplitude = static_cast<float>(exact_data ? magnitude : magnitude * std::sqrt(3.0));
      launch(module->kernel("testbed_fill"), count,
             FillArgs{tensor.buffer.get(), count, dtype, exact_data ? levels : 0, amplitude, seed});
      return tensor;
    };
    // With terms of about 1 / sqrt(L), sums are near 1, where no activation is flat.
    const double term = std::exp2(-std::min(std::round(std::log2(terms_per_output(p)) / 2), 14.0));
    const double input = p.has_weights() ? 1 : term;
    Pass pass{.input = draw(true, p.input_elements(), p.dtype, input, 2),
              .add = draw(p.add, p.input_elements(), p.dtype, input / 2, 2),
              .weights = draw(p.has_weights(), p.weight_elements(), p.dtype, term, 2),
              .bias = draw(p.bias, p.k, DType::f32, 1, 17),
              .scale = draw(p.scale, p.k, DType::f32, 1, 2),
              .slopes = draw(p.has_slopes(), p.k, DType::f32, 0.5, 9),
              .residual = draw(p.residual, p.output_elements(), p.out_dtype, 1, 9),
              .expected = device.allocate(p.output_elements() * sizeof(Expectation))};
    launch(module->kernel("testbed_reference"), p.output_elements(),
           ReferenceArgs{pass.input.buffer.get(), pass.add.buffer.get(), pass.weights.buffer.get(),
                         pass.residual.buffer.get(), pass.bias.floats(), pass.scale.floats(),
                         pass.slopes.floats(), reinterpret_cast<Expectation*>(pass.expected.get()),
                         geometry_of(p), bound_rules(p, exact_data), p.in_act.kind, p.in_act.slope,
                         p.act.slope});
    pass.checksum = checksum_of(operands_of(pass, 0));
    pass.seal = seal_of(pass);
    return pass;
  }

  unsigned long long checksum_of(const std::vector<Bytes>& ranges) {
    auto* total = reinterpret_cast<unsigned long long*>(verdict.get());
    device.fill(total, 0, sizeof *total, stream);
    for (const Bytes range : ranges) {
      const ChecksumArgs args{reinterpret_cast<const unsigned short*>(range.data()), std::ssize(range) / 2,
                              total};
      launch(checksum_kernel, ceil_div(args.count, 8), args);
    }
    return download_array<unsigned long long>(device, verdict.get(), 1)[0];
  }

  unsigned long long seal_of(const Pass& pass) {
    std::vector<Bytes> ranges = operands_of(pass, guard_bytes);
    ranges.emplace_back(pass.expected.get(), output.count * sizeof(Expectation));
    return checksum_of(ranges);
  }

  // Returns whether a kernel had written to the test data.
  bool repair() {
    if (seal_of(exact) == exact.seal && seal_of(random) == random.seal) return false;
    exact = {};
    random = {};
    exact = make_pass(true);
    random = make_pass(false);
    return true;
  }

  Prepared reserve(const Executable& executable) {
    return {poisoned_buffer(executable.plan().packed_weight_bytes),
            poisoned_buffer(executable.workspace_bytes())};
  }

  void bind(const Executable& executable, const Pass& pass, Prepared& own) const {
    executable.pack_weights({pass.weights.buffer.get(), problem.dtype, WeightLayout::rsck},
                            own.packed_weights.get(), stream);
    own.bindings = {pass.input.buffer.get(),    pass.add.buffer.get(), own.packed_weights.get(),
                    pass.bias.floats(),         pass.scale.floats(),   pass.slopes.floats(),
                    pass.residual.buffer.get(), output.buffer.get(),   own.workspace.get()};
  }

  std::vector<Guarded> guarded_buffers(const Executable& executable, const Pass& pass,
                                       const Prepared& own) const {
    std::vector<Guarded> buffers{
        {"packed weights", own.packed_weights.get(), executable.plan().packed_weight_bytes},
        {"workspace", own.workspace.get(), executable.workspace_bytes()}};
    for (const auto& [name, tensor] : {std::pair{"output", &output},
                                       {"input", &pass.input},
                                       {"added input", &pass.add},
                                       {"weights", &pass.weights},
                                       {"bias", &pass.bias},
                                       {"scale", &pass.scale},
                                       {"slopes", &pass.slopes},
                                       {"residual", &pass.residual}}) {
      if (tensor->buffer) buffers.push_back({name, tensor->buffer.get(), tensor->bytes()});
    }
    return buffers;
  }

  Verdict compare(const Pass& pass, const Numerics& numerics, const std::vector<Guarded>& buffers) {
    CompareArgs args{output.buffer.get(), reinterpret_cast<const Expectation*>(pass.expected.get()),
                     output.count, output.dtype, numerics};
    for (const Guarded& buffer : buffers) {
      for (const std::byte* band : {buffer.data - guard_bytes, buffer.data + buffer.bytes}) {
        args.guards[args.guard_count++] = reinterpret_cast<const unsigned char*>(band);
      }
    }
    args.verdict = reinterpret_cast<Verdict*>(verdict.get());
    device.fill(verdict.get(), 0xff, sizeof(Verdict), stream);
    device.fill(verdict.get(), 0, sizeof(Verdict::wrong_outputs), stream);
    launch(compare_kernel, std::max<int64_t>(output.count, guard_bytes), args);
    return download_array<Verdict>(device, verdict.get(), 1)[0];
  }

  std::string describe_wrong_outputs(const Pass& pass, const Verdict& found, const Numerics& numerics) {
    const auto offset = static_cast<int64_t>(found.first_wrong);
    const int size = size_of(output.dtype);
    const double actual =
        decode(output.dtype, device.download(output.buffer.get() + offset * size, size, stream))[0];
    const auto expected =
        download_array<Expectation>(device, pass.expected.get() + offset * sizeof(Expectation), 1)[0];
    return fmt::format(
        "{} of {} outputs are wrong on {} data; the first, at {} in {} order, is {:.9g}{} but should be "
        "{:.9g} within {:.2g}",
        found.wrong_outputs, output.count, &pass == &exact ? "exact" : "random",
        coordinates_of(offset, output_shape(problem)), name_of(problem.out_layout), actual,
        std::isnan(actual) ? " (never written, or made from memory that was not)" : "", expected.value,
        tolerance_for(expected, numerics, output.dtype));
  }

  std::optional<std::string> check(const Executable& executable, const Pass& pass, Prepared& own,
                                   const std::function<void()>& run) {
    poison(output.buffer.get(), output.bytes());
    poison(own.workspace.get(), executable.workspace_bytes());
    bind(executable, pass, own);
    run();
    const auto buffers = guarded_buffers(executable, pass, own);
    const Verdict found = compare(pass, executable.plan().numerics, buffers);
    if (found.first_broken_guard != verdict_none) {
      return fmt::format("it writes {} of the {}",
                         found.first_broken_guard % 2 == 0 ? "before the start" : "past the end",
                         buffers[found.first_broken_guard / 2].name);
    }
    if (checksum_of(operands_of(pass, 0)) != pass.checksum) return "it changes the input or another operand";
    if (found.wrong_outputs > 0) return describe_wrong_outputs(pass, found, executable.plan().numerics);
    return std::nullopt;
  }
};

Testbed::Testbed(Device& device, const Problem& problem) : state_(new State{device, problem}) {}

Testbed::~Testbed() = default;

double Testbed::estimated_bytes(const Problem& problem) {
  const double expected_bytes = static_cast<double>(problem.output_elements()) * sizeof(Expectation);
  const double one_pass = static_cast<double>(compulsory_bytes(problem)) + expected_bytes;
  return 2 * one_pass;
}

std::optional<std::string> Testbed::find_fault(const Executable& executable, const Screen& screen) {
  Prepared own = state_->reserve(executable);
  const auto work = [&](Stream stream) { executable.run(own.bindings, stream); };
  const std::function<void()> run = [&] { work(state_->stream); };
  bool deserving = true;
  auto fault =
      state_->check(executable, state_->exact, own, screen ? [&] { deserving = screen(work); } : run);
  if (!fault && deserving) fault = state_->check(executable, state_->random, own, run);
  if (!fault || !state_->repair()) return fault;

  // Any earlier kernel on the device may have spoiled the data, even one of another layer.
  fault = state_->check(executable, state_->exact, own, run);
  if (!fault) fault = state_->check(executable, state_->random, own, run);
  if (fault) {
    state_->repair();
  } else {
    tell("warning: the test data of '{}' is made anew: an unknown kernel wrote to it.\n",
         to_spec(state_->problem));
  }
  return fault;
}

Testbed::Prepared Testbed::prepare(const Executable& executable) {
  Prepared own = state_->reserve(executable);
  state_->bind(executable, state_->random, own);
  return own;
}

Testbed::Contents Testbed::contents(bool exact_data) {
  const Pass& pass = exact_data ? state_->exact : state_->random;
  const auto values = [&](const Tensor& tensor) {
    if (!tensor.buffer) return std::vector<double>();
    return decode(tensor.dtype, state_->device.download(tensor.buffer.get(), tensor.bytes(), state_->stream));
  };
  return {{values(pass.input), values(pass.add), values(pass.weights), values(pass.bias), values(pass.scale),
           values(pass.slopes), values(pass.residual)},
          download_array<Expectation>(state_->device, pass.expected.get(), state_->output.count)};
}

std::optional<std::string> find_fault_at_other_sizes(Device& device, const Executable& executable) {
  for (const Problem& size : other_sizes(executable.problem())) {
    const std::optional<Problem> other = with_served_rows(executable, size);
    if (!other) continue;  // beyond the range of its indices
    const auto fault = Testbed(device, *other).find_fault(Executable(executable, *other));
    if (fault) return fmt::format("as '{}', {}", to_spec(*other), *fault);
  }
  return std::nullopt;
}

}  // namespace convtune
