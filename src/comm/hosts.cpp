#include "comm/hosts.h"

#include <algorithm>
#include <map>
#include <stdexcept>
#include <string>
#include <utility>

#include "comm/engines.h"
#include "comm/internal.h"
#include "comm/state.h"
#include "core/message.h"
#include "core/portable.h"
#include "hopstore/error.h"

namespace hopstore {
namespace {

thread_local const Communicator* current_step = nullptr;

std::atomic<int> next_channel{1};

std::shared_ptr<Transport> on_channel(Transport& whole, std::string_view op,
                                      const std::vector<int>& members, int channel,
                                      Seconds timeout) {
  for (int seen = next_channel; seen <= channel;)
    next_channel.compare_exchange_weak(seen, channel + 1);
  return whole.split(op, members, channel, timeout);
}

}  // namespace

std::string Transport::host() const {
  return host_name();
}

Communicator Communicator::over(std::shared_ptr<Transport> transport, Seconds timeout) {
  constexpr std::string_view kOp = "Communicator";
  if (transport == nullptr) {
    throw std::invalid_argument(message(kOp, "Expected a transport, got none."));
  }
  Communicator comm;
  State& state = *comm.state_;
  state.describe(transport->rank(), transport->size(), timeout);
  state.post.emplace(std::move(transport));
  state.attendance = std::make_shared<comm::Attendance>();

  const std::vector<UniqueId> ids = gather_values(comm, kOp, UniqueId::create());
  const std::vector<std::string> places = comm.all_gather(state.transport().host(), kOp);
  std::map<std::string, int> numbers;
  for (int rank = 0; rank < state.size; ++rank)
    state.hosts[rank] = numbers.try_emplace(places[rank], numbers.size()).first->second;

  const auto first = state.hosts.begin();
  const int host = state.hosts[state.rank];
  Communicator neighbours = made_together(comm, kOp, [&] {
    return CommInternals::meet(ids[first_on_host(comm)],
                               static_cast<int>(std::count(first, first + state.rank, host)),
                               static_cast<int>(std::ranges::count(state.hosts, host)), timeout);
  });
  if (numbers.size() == 1) return neighbours;
  state.neighbours = neighbours;
  return comm;
}

void across_hosts(const Communicator& comm, std::string_view op,
                  const std::function<void(const Communicator&)>& step) {
  if (current_step != nullptr) {
    if (current_step->rank() == comm.rank() && current_step->hosts() == comm.hosts()) {
      return step(*current_step);
    }
    throw std::invalid_argument(message(op, "Expected all that is sharded across hosts to be on ",
                                        "the same ranks, got two communicators that differ."));
  }
  const auto leave = [](const Communicator* /*comm*/) { current_step = nullptr; };
  const std::unique_ptr<const Communicator, decltype(leave)> inside(current_step = &comm);
  comm.together(op, [&] { step(comm); });
}

bool is_across_hosts() {
  return current_step != nullptr;
}

int first_on_host(const Communicator& comm) {
  const std::vector<int>& hosts = comm.hosts();
  return static_cast<int>(std::ranges::find(hosts, hosts[comm.rank()]) - hosts.begin());
}

Array values_from(std::string_view op, int rank, const Array& bytes, DType dtype,
                  std::optional<std::int64_t> count) {
  const std::int64_t size = bytes.data == nullptr ? 0 : bytes.nbytes();
  const std::int64_t values = count.value_or(size / size_of(dtype));
  if (size != values * size_of(dtype)) {
    throw CommError(message(op, "Expected rank ", rank, " to send ", values, " values of ", dtype,
                            ", got ", size, " bytes."));
  }
  return {{bytes.data, dtype, {values}}, bytes.owner};
}

void require_sent_within(std::string_view op, int rank, std::span<const std::int64_t> ids,
                         std::int64_t begin, std::int64_t end) {
  const auto is_stray = [=](std::int64_t id) { return id < begin || id >= end; };
  bool has_stray = false;
  for (const std::int64_t id : ids) has_stray |= is_stray(id);
  if (!has_stray) return;
  throw CommError(message(op, "Expected rank ", rank, " to send ids in [", begin, ", ", end,
                          "), got ", *std::ranges::find_if(ids, is_stray), "."));
}

std::vector<Array> HostsInternals::trade(const Communicator& comm, std::string_view op,
                                         std::span<const Array> parts) {
  const bool takes_blocks = comm.state_->post.has_value();
  std::vector<comm::Letter> letters;
  for (const Array& part : parts) {
    const std::string_view bytes(reinterpret_cast<const char*>(part.data),
                                 part.data == nullptr ? 0 : part.nbytes());
    letters.push_back(takes_blocks ? comm::Letter{.op = op, .block = &part}
                                   : comm::Letter{.op = op, .bytes = bytes});
  }
  std::vector<Array> blocks;
  for (comm::Parcel& parcel : comm.state_->round(op, letters)) {
    if (!takes_blocks) {
      const auto bytes = std::make_shared<std::string>(std::move(parcel.bytes));
      parcel.block = {{bytes->data(), DType::kUInt8, {std::ssize(*bytes)}}, bytes};
    }
    blocks.push_back(std::move(parcel.block));
  }
  return blocks;
}

bool HostsInternals::connect_gpus(const Communicator& comm, std::string_view op, Device gpu) {
  Communicator::State& state = *comm.state_;
  if (!state.gpu) {
    state.gpus = comm::connect_gpus(op, comm, gpu);
    state.gpu = gpu;
  }
  const char is_able = state.gpus != nullptr && state.gpu == gpu ? 1 : 0;
  return std::ranges::min(gather_values(comm, op, is_able)) > 0;
}

void HostsInternals::stream(const Communicator& comm, std::string_view op,
                            const std::function<void()>& steps) {
  comm.barrier(op);  // A rank that has failed before says so here.
  try {
    steps();
  } catch (const std::exception& error) {
    abandon(comm, error.what());
    throw;
  }
}

void HostsInternals::ship(const Communicator& comm, std::string_view op,
                          std::span<const Array> sends, std::span<const Array> receives,
                          bool on_gpus) {
  const auto has_data = [](const Array& array) { return array.data != nullptr; };
  if (std::ranges::none_of(sends, has_data) && std::ranges::none_of(receives, has_data)) return;
  Communicator::State& state = *comm.state_;
  state.connected(op, [&] {
    (on_gpus ? *state.gpus : state.transport()).exchange(op, sends, receives, state.timeout);
  });
  for (const Array& sent : sends) state.bytes_sent += sent.data == nullptr ? 0 : sent.nbytes();
}

Communicator HostsInternals::open_lane(const Communicator& comm, std::string_view op) {
  Communicator::State& state = *comm.state_;
  if (state.post && !state.post->transport().is_thread_safe()) {
    throw Unsupported(message(op, "Expected an engine that serves several threads, got ",
                              comm.engine(), ", which here does not. Start MPI with ",
                              "MPI_THREAD_MULTIPLE, or make each batch with make_batch."));
  }
  std::string idle;
  {
    const std::scoped_lock lock(state.lanes_mutex);
    for (const auto& lane : state.lanes) idle += lane.use_count() == 1 && lane->is_open ? 'y' : 'n';
  }
  const std::vector<std::string> all = comm.all_gather(idle, op);
  Communicator lane;
  for (std::size_t i = 0; i < idle.size(); ++i) {
    const auto is_idle = [&](const std::string& own) { return i < own.size() && own[i] == 'y'; };
    const std::scoped_lock lock(state.lanes_mutex);
    if (!std::ranges::all_of(all, is_idle) || i >= state.lanes.size()) continue;
    lane.state_ = state.lanes[i];
    return lane;
  }
  const int channel = std::ranges::max(gather_values(comm, op, free_channel()));
  std::vector<int> everyone(state.size);
  for (int rank = 0; rank < state.size; ++rank) everyone[rank] = rank;
  Communicator::State& made = *lane.state_;
  made.describe(state.rank, state.size, state.timeout);
  made.hosts = state.hosts;
  made.is_lane = true;
  made.attendance = state.attendance;
  state.connected(op, [&] {
    made.post.emplace(on_channel(state.transport(), op, everyone, channel, state.timeout));
  });
  const std::scoped_lock lock(state.lanes_mutex);
  state.lanes.push_back(lane.state_);
  return lane;
}

comm::Attendance& HostsInternals::attendance(const Communicator& lane) {
  return *lane.state_->attendance;
}

void HostsInternals::abandon(const Communicator& comm, std::string_view reason) noexcept {
  try {
    comm.state_->connected("close", [&] { throw CommError(std::string(reason)); });
  } catch (...) {  // NOLINT(bugprone-empty-catch): it has ended, now or before.
  }
}

void HostsInternals::count_rows(const Communicator& comm, std::int64_t remote,
                                std::int64_t cached) {
  comm.state_->remote_rows += remote;
  comm.state_->cached_rows += cached;
}

Communicator HostsInternals::split(const Communicator& comm, std::string_view op,
                                   const std::vector<int>& members, const UniqueId& id,
                                   int channel) {
  Communicator::State& state = *comm.state_;
  const auto is_here = [&](int rank) { return state.hosts[rank] == state.hosts[state.rank]; };
  if (std::ranges::all_of(members, is_here)) {
    const auto place = std::ranges::find(members, state.rank) - members.begin();
    return CommInternals::meet(id, static_cast<int>(place), static_cast<int>(members.size()),
                               state.timeout);
  }
  std::shared_ptr<Transport> part;
  state.connected(
      op, [&] { part = on_channel(state.transport(), op, members, channel, state.timeout); });
  return Communicator::over(std::move(part), state.timeout);
}

int HostsInternals::free_channel() {
  return next_channel;
}

}  // namespace hopstore
