#include "comm/mpi_world.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "comm/backoff.h"
#include "core/message.h"
#include "core/portable.h"
#include "hopstore/error.h"
#include "hopstore/hosts.h"

namespace hopstore::comm {
namespace {

constexpr std::string_view kMpiEnd = "MPI_Finalize";
constexpr int kNoteTag = 0;

// MPI's start and end may be slow, however short a timeout suits the calls between them.
constexpr Seconds kLeastMpiPatience{10};

}  // namespace

MpiWorld& MpiWorld::open(std::string_view op, const Launch& launch, Seconds timeout) {
  static std::recursive_mutex opening;  // A signal's handler may call from within a wait.
  static MpiWorld* world = nullptr;     // Never destroyed, as transports may outlive statics.
  const std::scoped_lock lock(opening);
  if (world == nullptr) world = new MpiWorld(op, launch, timeout);
  if (world->process_ != getpid()) {
    throw CommError(message(op, "Expected a call from the process that uses MPI, got one from ",
                            "its forked child."));
  }
  if (launch.launcher != Launcher::kNone && launch.size != world->size_) {
    throw CommError(message(op, "Expected MPI to have the launcher's ", launch.size, " ranks, got ",
                            world->size_, " from ", world->mpi_.path, ". Set HOPSTORE_MPI_LIBRARY ",
                            "to the library that belongs to the launcher."));
  }
  world->duplicate(op, timeout);
  return *world;
}

MpiWorld::MpiWorld(std::string_view op, const Launch& launch, Seconds timeout)
    : mpi_(op, launch.launcher),
      process_(getpid()),
      timeout_(std::max(timeout, kLeastMpiPatience)) {
  int flag = 0;
  mpi_.finalized(&flag);
  has_ended_ = flag != 0;
  require_running(op);
  mpi_.initialized(&flag);
  if (flag == 0) {
    const Watchdog watchdog(
        timeout_, message(op, "Expected every process of the job to start MPI ", "within ",
                          timeout_.count(), " s, but some did not."));
    mpi_.check(op, "MPI_Init_thread",
               mpi_.init_thread(nullptr, nullptr, Mpi::kThreadMultiple, &thread_level_));
    has_started_mpi_ = true;
  }
  mpi_.query_thread(&thread_level_);
  mpi_.comm_rank(mpi_.comm_world, &rank_);
  mpi_.comm_size(mpi_.comm_world, &size_);

  // MPI_Finalize first deletes the attributes of MPI_COMM_SELF, while all of MPI still works.
  const auto copy = [](MpiHandle, int, void*, void*, void*, int* keeps) { return *keeps = 0; };
  const auto erase = [](MpiHandle, int, void* world, void*) {
    static_cast<MpiWorld*>(world)->at_finalize();
    return 0;
  };
  int key = 0;
  mpi_.check(op, "MPI_Comm_create_keyval", mpi_.comm_create_keyval(copy, erase, &key, nullptr));
  mpi_.check(op, "MPI_Comm_set_attr", mpi_.comm_set_attr(mpi_.comm_self, key, this));
  on_exit([](int status, void* world) { static_cast<MpiWorld*>(world)->at_exit(status); }, this);
}

void MpiWorld::duplicate(std::string_view op, Seconds timeout) {
  for (Backoff backoff(timeout); backoff.pause();) {
    const std::scoped_lock lock(mutex_);
    require_running(op);
    if (is_open_) return;
    if (!duplication_) {
      mpi_.check(op, "MPI_Comm_idup",
                 mpi_.comm_idup(mpi_.comm_world, &comm_, &duplication_.emplace(0)));
    }
    if (!test(op, *duplication_)) continue;
    mpi_.comm_set_errhandler(comm_, mpi_.errors_return);
    listen(op);
    is_open_ = true;
    return;
  }
  throw CommError(message(op, "Expected each of MPI's ", size_, " processes to make its first ",
                          "communicator within the timeout of ", timeout.count(),
                          " s, but some did not. Later ones may be made by any of them."));
}

std::shared_ptr<MpiLine> MpiWorld::open_line(int rank, int size) {
  const std::scoped_lock lock(mutex_);
  // A tag is never used again, since messages to a closed line may still come.
  const MpiAddress own{rank_, ++last_tag_};
  return lines_[own.tag] = std::make_shared<MpiLine>(
             MpiLine{own, rank, std::vector<std::atomic<std::int64_t>>(size)});
}

void MpiWorld::set_ranks(MpiLine& line, std::vector<MpiAddress> ranks) {
  const std::scoped_lock lock(mutex_);
  for (const MpiAddress& address : ranks) acquaintances_.insert(address.process);
  line.ranks = std::move(ranks);
}

void MpiWorld::close_line(const MpiLine& line, std::string_view failure) noexcept {
  if (process_ != getpid()) return;
  const std::scoped_lock lock(mutex_);
  if (lines_.erase(line.own.tag) != 0) send_farewells(line, failure);
}

void MpiWorld::post(std::string_view op, MpiAddress to, MpiNote note) {
  const std::scoped_lock lock(mutex_);
  send_note(op, to, std::move(note));
}

std::vector<MpiNote> MpiWorld::take_notes(std::string_view op, MpiLine& line) {
  const std::scoped_lock lock(mutex_);
  pump(op);
  return std::exchange(line.notes, {});
}

std::vector<MpiNote> MpiWorld::take_calls(const Job& job) {
  const std::scoped_lock lock(mutex_);
  std::vector<MpiNote> taken;
  const auto matches = [&](const MpiNote& call) { return call.head.job == job; };
  std::ranges::copy_if(calls_, std::back_inserter(taken), matches);
  calls_.remove_if(matches);
  return taken;
}

void MpiWorld::start(std::string_view op, MpiRequest& request, std::span<std::byte> bytes,
                     int process, int tag) {
  const std::scoped_lock lock(mutex_);
  require_running(op);
  const auto count = static_cast<int>(bytes.size());
  MpiHandle* handle = &request.handle;
  if (request.is_receive) {
    mpi_.check(op, "MPI_Irecv",
               mpi_.irecv(bytes.data(), count, mpi_.byte, process, tag, comm_, handle));
  } else {
    mpi_.check(op, "MPI_Isend",
               mpi_.isend(bytes.data(), count, mpi_.byte, process, tag, comm_, handle));
  }
}

bool MpiWorld::is_done(std::string_view op, MpiRequest& request) {
  const std::scoped_lock lock(mutex_);
  require_running(op);
  return test(op, request.handle);
}

void MpiWorld::abandon(MpiRequest request) noexcept {
  const std::scoped_lock lock(mutex_);
  has_failed_ = true;
  if (request.handle != 0 && request.is_receive && !has_ended_) mpi_.cancel(&request.handle);
  unfinished_.push_back(std::move(request));
}

void MpiWorld::require_running(std::string_view op) const {
  if (!has_ended_) return;
  throw CommError(
      message(op, "Expected MPI to be running, got a call after MPI_Finalize or exit."));
}

bool MpiWorld::test(std::string_view op, MpiHandle& request) const {
  int flag = 0;
  const int code = mpi_.test(&request, &flag, mpi_.no_status);
  if (code != 0) request = 0;  // MPI may have freed it.
  mpi_.check(op, "a message of MPI", code);
  return flag != 0;
}

void MpiWorld::listen(std::string_view op) {
  listening_ = 0;
  mpi_.check(op, "MPI_Irecv",
             mpi_.irecv(arriving_.data(), static_cast<int>(arriving_.size()), mpi_.byte,
                        mpi_.any_source, kNoteTag, comm_, &listening_));
}

void MpiWorld::pump(std::string_view op) {
  require_running(op);
  if (listening_ == 0) listen(op);
  while (test(op, listening_)) {
    const auto head = load<MpiNote::Head>(arriving_.data());
    const int size = std::clamp(head.body_size, 0, MpiNote::kLongestBody);
    if (in_range(head.from.process, size_))
      deliver({head, std::string(arriving_.data() + sizeof(head), size)});
    listen(op);
  }
  unfinished_.remove_if([&](MpiRequest& request) {
    int flag = 0;
    if (request.handle != 0 && mpi_.test(&request.handle, &flag, mpi_.no_status) != 0)
      request.handle = 0;  // Nothing tells when MPI is done with its memory, so that is kept.
    return flag != 0;
  });
}

void MpiWorld::deliver(MpiNote note) {
  if (note.head.kind == MpiNote::Kind::kCall) {
    calls_.push_back(std::move(note));
  } else if (note.head.kind == MpiNote::Kind::kCrash) {
    crashed_ = note.head.from.process;
  } else if (const auto line = lines_.find(note.head.to_tag); line != lines_.end()) {
    line->second->notes.push_back(std::move(note));
  }
}

void MpiWorld::send_note(std::string_view op, MpiAddress to, MpiNote note) {
  require_running(op);
  note.head.from.process = rank_;
  note.head.to_tag = to.tag;
  note.head.body_size = static_cast<int>(
      std::min<std::size_t>(note.body.size(), static_cast<std::size_t>(MpiNote::kLongestBody)));
  const auto bytes =
      std::make_shared<std::string>(reinterpret_cast<const char*>(&note.head), sizeof(note.head));
  bytes->append(note.body, 0, note.head.body_size);
  MpiRequest& request = unfinished_.emplace_back(MpiRequest{0, bytes});
  mpi_.check(op, "MPI_Isend",
             mpi_.isend(bytes->data(), static_cast<int>(bytes->size()), mpi_.byte, to.process,
                        kNoteTag, comm_, &request.handle));
}

void MpiWorld::send_farewells(const MpiLine& line, std::string_view failure) noexcept {
  if (!is_thread_safe() && std::this_thread::get_id() != opener_) return;
  for (int rank = 0; rank < std::ssize(line.ranks); ++rank) {
    if (rank == line.rank) continue;
    try {
      const MpiNote::Head head{
          .kind = MpiNote::Kind::kFarewell, .rank = line.rank, .exchanges = line.exchanges[rank]};
      // A long note would wait for its receiver.
      send_note("close", line.ranks[rank], {head, std::string(failure.substr(0, 2000))});
    } catch (...) {  // NOLINT(bugprone-empty-catch): that rank then waits until its timeout.
    }
  }
}

void MpiWorld::at_exit(int status) noexcept {
  if (process_ != getpid()) return;
  leave(status);
  // A launcher ends the job when a process fails, which it could not do while that waits in MPI.
  if (!has_started_mpi_ || has_ended_) return;
  mpi_.finalize();
  ending_.reset();
}

void MpiWorld::at_finalize() noexcept {
  const bool is_own_call = has_started_mpi_ && exit_status_;
  leave(0);
  try {
    if (!has_ended_) await_others();
    if (is_own_call) {
      ending_.emplace(timeout_, message(kMpiEnd, "Expected MPI to end within ", timeout_.count(),
                                        " s, but it did not."));
    }
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    std::fflush(nullptr);
    mpi_.abort(mpi_.comm_world, 1);
  }
  const std::scoped_lock lock(mutex_);
  if (is_open_ && !has_ended_ && listening_ != 0) {
    int flag = 0;
    mpi_.cancel(&listening_);
    mpi_.test(&listening_, &flag, mpi_.no_status);
  }
  has_ended_ = true;
}

void MpiWorld::leave(int status) noexcept {
  if (exit_status_) return;
  exit_status_ = status;
  try {
    finish_epochs(status == 0);
  } catch (...) {  // NOLINT(bugprone-empty-catch): it was interrupted, and the farewells follow.
  }
  const std::scoped_lock lock(mutex_);
  const std::string failure =
      status == 0 ? "" : "Its process has exited with status " + std::to_string(status) + ".";
  for (const auto& [tag, line] : std::exchange(lines_, {})) send_farewells(*line, failure);
  if (status == 0) return;
  try {
    for (const int process : acquaintances_)
      send_note(kMpiEnd, {process}, {{.kind = MpiNote::Kind::kCrash}});
  } catch (...) {  // NOLINT(bugprone-empty-catch): the launcher may tell them.
  }
  has_ended_ = true;
}

/// MPI_Finalize would wait for all processes too, but for ever, and in some libraries flat out.
void MpiWorld::await_others() {
  std::unique_lock lock(mutex_);
  if (!is_open_) {
    if (!duplication_) return;
    throw CommError(message(kMpiEnd, "Expected every process to have made a communicator, but ",
                            "some have not."));
  }
  MpiHandle barrier = 0;
  mpi_.check(kMpiEnd, "MPI_Ibarrier", mpi_.ibarrier(comm_, &barrier));
  // One that works on alone may take any time, unless this one has given up on it before.
  Backoff backoff(has_failed_ ? timeout_ : Seconds(INFINITY));
  while (!test(kMpiEnd, barrier)) {
    pump(kMpiEnd);
    if (crashed_) {
      throw CommError(message(kMpiEnd, "Expected every process to end MPI, but process ", *crashed_,
                              " has exited with an error."));
    }
    lock.unlock();
    if (!backoff.pause()) {
      throw CommError(message(kMpiEnd, "Expected every process to end MPI within ",
                              timeout_.count(), " s after a failure, but some did not."));
    }
    lock.lock();
  }
  pump(kMpiEnd);
}

}  // namespace hopstore::comm
