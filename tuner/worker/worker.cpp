// Both ends of the protocol between the tuner and a worker. Both are one build, so it needs no versions.
#include "tuner/worker/worker.h"

#include <fmt/core.h>

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "base/hash.h"
#include "base/print_stderr.h"
#include "base/process.h"
#include "device/nvtx.h"
#include "ops/spec.h"
#include "tuner/candidates/candidate.h"
#include "tuner/worker/worker_server.h"

namespace convtune {
namespace {

using Json = nlohmann::json;

Json json_of(const auto& value) { return value; }
Json json_of(const std::optional<double>& value) { return value ? Json(*value) : Json(); }
Json json_of(const Config& config) { return to_json(config); }

void read(const Json& json, auto& value) { json.get_to(value); }
void read(const Json& json, std::optional<double>& value) {
  value = json.is_null() ? std::nullopt : std::optional(json.get<double>());
}
void read(const Json& json, Config& config) { config = config_from_json(json.get<std::string>()); }

}  // namespace

static void to_json(Json& json, const Trial& trial) {
  std::apply([&](auto... field) { json = Json::array({json_of(trial.*field.member)...}); }, trial_fields);
}

static void from_json(const Json& json, Trial& trial) {
  std::size_t next = 0;
  std::apply([&](auto... field) { (read(json.at(next++), trial.*field.member), ...); }, trial_fields);
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DeviceInfo, name, compute_capability, sm_count, max_threads_per_sm,
                                   shared_bytes_per_block, shared_bytes_per_sm, l2_bytes, memory_bytes,
                                   clock_mhz)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(WorkerSetup, device, cache, timing, extra_files, idle_processes, sustain)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(WorkerGreeting, device, timer, warnings, disturbed)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BuiltCandidate, trial, plan, refusal)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PruneLimits, time_us, bare_us)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Measurement, trial, plan, unusable, out_of_memory)

namespace {

// Starting and a layer's reference are no candidate's doing, and may be slow on a busy machine.
constexpr double set_up_timeout_seconds = 3600;

// The worker died or hung during a call.
class WorkerLost : public DeviceError {
 public:
  WorkerLost(Status how, const std::string& message) : DeviceError(message), status(how) {}
  Status status;
};

// CBOR carries strings byte for byte, so Plans need no encoding.
std::string encode(const Json& json) {
  std::string bytes;
  Json::to_cbor(json, bytes);
  return bytes;
}

template <class... Arguments>
std::string request(const char* call, int slot, const Arguments&... arguments) {
  return encode(Json::array({call, slot, arguments...}));
}

template <class Result>
Result result_in(const std::string& reply) {
  return Json::from_cbor(reply.substr(1)).get<Result>();
}

Measurement failure(Status status, const Error& error) {
  return {{.status = status, .detail = error.what()}};
}

// The first byte of a reply.
constexpr char succeeded = '+', bad_input = 'i', out_of_memory = 'm', refused = 'b', device_lost = 'd';

Json dispatch(std::optional<WorkerServer>& server, const Json& message) {
  const std::string call = message.at(0);
  if (call == "open") return server.emplace(message.at(2).get<WorkerSetup>()).greeting();
  server->select(message.at(1));
  if (call == "still_loading") return server->still_loading();
  if (call == "verify") return server->verify(message.at(2));
  if (call == "measure") return server->measure(message.at(2), message.at(3));
  if (call == "compare") return server->compare(message.at(2));
  if (call == "floor") return server->floor_us().value_or(0);
  if (call == "configs") {
    const ConfigList list = server->configs(message.at(2), parse_spec(message.at(3).get<std::string>()));
    Json configs = Json::array();
    for (const Config& config : list.configs) configs.push_back(json_of(config));
    return std::pair(configs, list.essential);
  }
  if (call == "end_layer") server->end_layer();
  if (call == "preload") server->preload(message.at(2));
  if (call == "begin_layer") server->begin_layer(message.at(2), parse_spec(message.at(3).get<std::string>()));
  return nullptr;
}

}  // namespace

int serve_worker() {
  const Channel parent = Channel::to_parent();
  const NvtxRange range("worker");
  std::optional<WorkerServer> server;
  while (const auto message = parent.receive()) {
    try {
      parent.send(succeeded + encode(dispatch(server, Json::from_cbor(*message))));
    } catch (const DeviceError& error) {
      parent.send(device_lost + std::string(error.what()));
      std::_Exit(1);  // destructors would call into a context that is gone
    } catch (const InputError& error) {
      parent.send(bad_input + std::string(error.what()));
    } catch (const OutOfMemory& error) {
      parent.send(out_of_memory + std::string(error.what()));
    } catch (const BuildError& error) {
      parent.send(refused + std::string(error.what()));
    }
  }
  return 0;
}

struct Worker::Process {
  std::vector<std::string> server;
  WorkerSetup setup;
  std::mutex mutex;
  std::unique_ptr<ChildProcess> child;
  WorkerGreeting greeting;
  int starts = 0;
  int starting_slot = 0;
};

Worker::Worker(std::vector<std::string> server, WorkerSetup setup, double timeout_seconds)
    : process_(new Process{std::move(server), std::move(setup)}), timeout_seconds_(timeout_seconds) {
  start();
  greeting_ = process_->greeting;
}

Worker::Worker(Worker& other, int slot)
    : process_(other.process_),
      slot_(slot),
      timeout_seconds_(other.timeout_seconds_),
      greeting_(other.greeting_) {}

Worker::~Worker() {
  // A process is killed when the thread that started it ends, perhaps amid another end's call.
  const std::lock_guard lock(process_->mutex);
  if (process_->starting_slot == slot_) process_->child.reset();
}

void Worker::start() {
  process_->child = std::make_unique<ChildProcess>(process_->server);
  ++process_->starts;
  process_->starting_slot = slot_;
  process_->greeting =
      result_in<WorkerGreeting>(exchange(request("open", slot_, process_->setup), set_up_timeout_seconds));
}

void Worker::catch_up() {
  const bool fresh = !process_->child;
  try {
    if (fresh) start();
  } catch (const Error& error) {
    process_->child.reset();
    throw DeviceGone(fmt::format("the device {} no longer opens: {}", process_->setup.device, error.what()));
  }
  if (known_start_ == process_->starts) return;
  greeting_ = process_->greeting;
  try {
    if (!layer_request_.empty()) exchange(layer_request_, set_up_timeout_seconds);
    known_start_ = process_->starts;
  } catch (const WorkerLost& lost) {
    if (fresh) throw DeviceError(lost.what());  // no candidate's doing
    catch_up();
  }
}

std::unique_lock<std::mutex> Worker::take_turn() {
  std::unique_lock turn(process_->mutex);
  catch_up();
  return turn;
}

std::string Worker::exchange(const std::string& message, double timeout_seconds) {
  const Channel& channel = process_->child->channel();
  const bool late = channel.send(message) && !channel.wait_readable(timeout_seconds);
  const auto reply = late ? std::nullopt : channel.receive();
  if (!reply || reply->front() == device_lost) {
    std::string end = std::exchange(process_->child, nullptr)->finish();
    if (late)
      throw WorkerLost(Status::timeout,
                       fmt::format("no result within {} s; --retune with a larger --timeout tries again",
                                   timeout_seconds));
    if (greeting_.device.is_host() && (end.starts_with("Illegal") || end.starts_with("Trace"))) {
      end += " (a misaligned access, an array index out of range, or a trap)";
    }
    throw WorkerLost(Status::crashed, reply ? reply->substr(1) : "the worker died: " + end);
  }
  if (reply->front() == bad_input) throw InputError(reply->substr(1));
  if (reply->front() == out_of_memory) throw OutOfMemory(reply->substr(1));
  if (reply->front() == refused) throw BuildError(reply->substr(1));
  return *reply;
}

// A process also dies of an earlier candidate's stray writes, of a Plan that loads in the background, of a
// failing GPU, and of being killed. Only in a fresh one is the request alone.
std::string Worker::insist(const std::string& message, double timeout_seconds) {
  try {
    return exchange(message, timeout_seconds);
  } catch (const WorkerLost& lost) {
    if (lost.status == Status::timeout) throw;
    catch_up();
    std::string reply = exchange(message, timeout_seconds);
    print_stderr("warning: a crash did not recur in a fresh worker, so no candidate is blamed: {}\n",
                 lost.what());
    return reply;
  }
}

TuningKey Worker::key_of(const Problem& problem) const {
  return {to_spec(problem), gpu_of(greeting_.device), std::string(name_of(process_->setup.cache))};
}

Measurement Worker::identified(Measurement result, const BuiltCandidate& built) const {
  Trial& trial = result.trial;
  trial.id = random_id();
  trial.key = key_;
  trial.variant = built.trial.variant;
  trial.config = built.trial.config;
  trial.size_generic = built.trial.size_generic;
  trial.hash = built.trial.hash;
  trial.timer = greeting_.timer;
  return result;
}

Measurement Worker::measurement_of(const BuiltCandidate& built, const std::string& message) {
  const auto turn = take_turn();
  try {
    return identified(result_in<Measurement>(insist(message, timeout_seconds_)), built);
  } catch (const WorkerLost& lost) {
    return identified(failure(lost.status, lost), built);
  } catch (const BuildError& error) {
    return identified(failure(Status::build_failed, error), built);
  }
}

void Worker::begin_layer(const std::string& name, const Problem& problem) {
  layer_request_.clear();
  const auto turn = take_turn();
  const std::string message = request("begin_layer", slot_, name, to_spec(problem));
  insist(message, set_up_timeout_seconds);
  layer_request_ = message;
  key_ = key_of(problem);
}

void Worker::end_layer() {
  layer_request_.clear();
  const std::lock_guard lock(process_->mutex);
  try {
    if (process_->child) exchange(request("end_layer", slot_), set_up_timeout_seconds);
  } catch (const WorkerLost&) {  // that frees it too
  }
}

ConfigList Worker::configs(const std::string& variant, const Problem& problem) {
  const auto turn = take_turn();
  const auto reply = insist(request("configs", slot_, variant, to_spec(problem)), set_up_timeout_seconds);
  const auto [configs, essential] = result_in<std::pair<Json, int>>(reply);
  ConfigList list{.essential = essential};
  for (const Json& config : configs) read(config, list.configs.emplace_back());
  return list;
}

// A library that crashes while it loads in the background takes the worker along. Nobody is blamed here: the
// replacement loads each Plan when its turn comes, and then the culprit crashes alone.
void Worker::preload(const BuiltCandidate& built) {
  const auto turn = take_turn();
  try {
    exchange(request("preload", slot_, built), timeout_seconds_);
  } catch (const WorkerLost&) {
  }
}

std::vector<std::string> Worker::still_loading() {
  const auto turn = take_turn();
  try {
    return result_in<std::vector<std::string>>(exchange(request("still_loading", slot_), timeout_seconds_));
  } catch (const WorkerLost&) {
    return {};
  }
}

Measurement Worker::verify(const BuiltCandidate& built) {
  return measurement_of(built, request("verify", slot_, built));
}

Measurement Worker::measure(const BuiltCandidate& built, const PruneLimits& limits) {
  return measurement_of(built, request("measure", slot_, built, limits));
}

std::vector<Measurement> Worker::compare(const std::vector<BuiltCandidate>& candidates) {
  auto turn = take_turn();
  try {
    const double timeout = timeout_seconds_ * static_cast<double>(candidates.size());
    auto results =
        result_in<std::vector<Measurement>>(insist(request("compare", slot_, candidates), timeout));
    for (std::size_t i = 0; i < results.size(); ++i)
      results[i] = identified(std::move(results[i]), candidates[i]);
    return results;
  } catch (const WorkerLost& lost) {
    if (candidates.size() == 1) return {identified(failure(lost.status, lost), candidates[0])};
  } catch (const BuildError& error) {
    if (candidates.size() == 1) return {identified(failure(Status::build_failed, error), candidates[0])};
  }
  turn.unlock();
  // One of them is at fault, and alone each shows whether it is.
  std::vector<Measurement> results;
  results.reserve(candidates.size());
  for (const BuiltCandidate& built : candidates) results.push_back(compare({built})[0]);
  return results;
}

std::optional<double> Worker::floor_us() {
  const auto turn = take_turn();
  const auto floor = result_in<double>(insist(request("floor", slot_), set_up_timeout_seconds));
  return floor > 0 ? std::optional(floor) : std::nullopt;
}

}  // namespace convtune
