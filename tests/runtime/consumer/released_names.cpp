// The library's names, as released. A program that uses them must still compile, and may give a struct's
// fields by position, so new ones go at the end.

#include <convtune/dispatcher.h>

#include <algorithm>
#include <cstdio>
#include <functional>
#include <tuple>
#include <type_traits>

namespace {

using namespace convtune;
using std::size_t;
using std::string;
using Path = std::filesystem::path;
using Shape = std::vector<std::int64_t>;
using Files = std::map<string, string, std::less<>>;

template <class Base, class... Derived>
constexpr bool is_base_of_all = (std::is_base_of_v<Base, Derived> && ...);
static_assert(is_base_of_all<std::runtime_error, Error>);
static_assert(is_base_of_all<Error, InputError, DeviceError, OutOfMemory, BuildError>);
static_assert(is_base_of_all<BuildError, UnusablePlan>);

template <class... Enum>
constexpr bool count_from_zero(Enum... values) {
  int next = 0;
  return ((static_cast<int>(values) == next++) && ...);
}
static_assert(count_from_zero(Choice::Match::winner, Choice::Match::runner_up, Choice::Match::other_size,
                              Choice::Match::other_gpu, Choice::Match::heuristic));
static_assert(count_from_zero(Weights::Type::f32, Weights::Type::f16, Weights::Type::bf16));
static_assert(count_from_zero(Weights::Layout::kcrs, Weights::Layout::krsc, Weights::Layout::rsck));

static_assert(std::is_copy_constructible_v<Handle> && std::is_copy_assignable_v<Handle>);
static_assert(std::is_copy_constructible_v<Workspace> && std::is_copy_assignable_v<Workspace>);

// It is compiled and linked, but never called.
[[gnu::used]] void call_every_function(const Path& path, std::string_view spec, void* stream) {
  Dispatcher dispatcher(path);
  dispatcher = Dispatcher(path, {.strict = true});
  const Dispatcher moved(std::move(dispatcher));
  const std::tuple<Handle, std::vector<Miss>> found{moved.resolve(spec), moved.misses()};
  moved.write_misses(path);

  const Handle handle = moved.resolve(spec, {.alignment = 4});
  const std::tuple<const string&, const Choice&, Shape, Shape, Shape, size_t, const Files&> facts{
      handle.spec(),         handle.choice(),          handle.input_shape(),  handle.weight_shape(),
      handle.output_shape(), handle.workspace_bytes(), builtin_kernel_files()};
  Workspace workspace;
  workspace = handle.allocate_workspace();
  workspace = Workspace(workspace.data(), workspace.bytes());
  PackedWeights empty;
  empty = handle.pack(Weights{}, stream);
  PackedWeights packed(std::move(empty));
  packed.refill(Weights{}, stream);
  if (handle.accepts(packed)) handle.run(Operands{}, stream);
}

// Programs give fields by position, and designated initialisers must follow their order too.
template <class... Types, class... Fields>
bool in_order(const Fields&... fields) {
  static_assert(std::is_same_v<std::tuple<Types...>, std::tuple<Fields...>>);
  const std::initializer_list<const void*> addresses{&fields...};
  return std::adjacent_find(addresses.begin(), addresses.end(), std::greater<>()) == addresses.end();
}

bool options_are_kept() {
  const DispatcherOptions o;
  const ResolveOptions r;
  return in_order<string, string, bool, string, std::optional<size_t>, bool, bool, bool, const Files*,
                  std::vector<Path>>(o.device, o.cache, o.strict, o.variant, o.max_workspace_bytes,
                                     o.deterministic, o.strict_nan, o.nvtx, o.host_kernel_files,
                                     o.host_user_kernels) &&
         o.device == "cuda" && o.cache == "cold" && !o.strict && o.variant.empty() &&
         !o.max_workspace_bytes && !o.deterministic && !o.strict_nan && !o.nvtx &&
         in_order<std::string_view, size_t>(r.name, r.alignment) && r.name.empty() && r.alignment == 16;
}

bool operands_are_kept() {
  const Operands o;
  const Weights w;
  return in_order<const void*, const void*, const PackedWeights*, const float*, const float*, const void*,
                  const float*, void*, const Workspace*>(o.input, o.add, o.weights, o.scale, o.bias,
                                                         o.residual, o.slopes, o.output, o.workspace) &&
         in_order<const void*, Weights::Type, Weights::Layout>(w.data, w.type, w.layout) &&
         w.type == Weights::Type::f32 && w.layout == Weights::Layout::kcrs;
}

bool records_are_kept() {
  const Choice c;
  const Miss m;
  return in_order<Choice::Match, bool, string, string, string, string, double, string, std::vector<string>>(
             c.match, c.verified, c.variant, c.config, c.tuned_spec, c.tuned_gpu, c.tuned_time_us, c.reason,
             c.skipped) &&
         in_order<string, string>(m.spec, m.reason);
}

}  // namespace

int main() {
  if (options_are_kept() && operands_are_kept() && records_are_kept()) return 0;
  std::fputs("a released struct has other defaults, or its fields in another order\n", stderr);
  return 1;
}
