// A gather across hosts. Its rows come from the host's own, the cache and the answers of other
// hosts, laid end to end.
//
// All ids go to their owners at once. The rows come back in steps, each for one stretch of the
// output, which bounds the memory for packing them. If no row is wanted twice, as in a batch, all
// steps also arrive in one buffer.
#include <algorithm>
#include <utility>
#include <vector>

#include "comm/hosts.h"
#include "core/message.h"
#include "hopstore/buffer_pool.h"
#include "hopstore/error.h"
#include "kernels/cpu/move_rows.h"
#include "kernels/cpu/relabel.h"
#include "table/internal.h"
#include "table/remote_access.h"
#include "table/remote_cache.h"
#include "table/routing.h"
#include "table/transfer.h"

namespace hopstore {
namespace {

// Each step makes the ranks wait for each other, which costs more than staying in the cache saves.
constexpr std::int64_t kStretchBytes = 64 << 20;

/// The rows that travel between two ranks, for each step: their places in `held`, or the room for
/// them.
struct Shipment {
  std::vector<Array> steps = {};

  void add(const Array& rows, std::int64_t begin, std::int64_t end) {
    steps.push_back(begin == end ? Array() : Array(rows.rows(begin, end), rows.owner));
  }

  /// It has no data if there are none.
  [[nodiscard]] Array in_step(std::size_t step) const {
    return step < steps.size() ? steps[step] : Array();
  }
};

class RemoteGather {
 public:
  RemoteGather(std::string_view op, const Spread& spread, const Communicator& comm,
               const Stream& stream)
      : op_(op),
        spread_(spread),
        comm_(comm),
        inside_(gpu::with_scratch_outputs(op, stream.handle)),
        home_(spread.held.placement().device),
        on_gpus_(spread.travels_on_gpus && comm == spread.comm),
        row_bytes_(dense_bytes(op, shape_of_rows(spread.held, 1), spread.held.dtype())),
        parts_(spread.held.parts()),
        incoming_(comm.size()),
        outgoing_(comm.size()) {}

  void run(const RemoteCache* cache, std::span<const std::int64_t> ids, const ArrayView& out) {
    const std::int64_t count = std::ssize(ids);
    const bool uses_gpu = home_.is_gpu() || out.device.is_gpu();
    stretch_ = uses_gpu || row_bytes_ == 0 ? count + 1 : ceil_div(kStretchBytes, row_bytes_);
    find_here(ids);
    const std::int64_t remote = std::ssize(far_);
    if (cache != nullptr) find_cached(*cache);
    HostsInternals::count_rows(comm_, remote, remote - std::ssize(far_));
    const std::vector<Array> questions = HostsInternals::trade(comm_, spread_.call(op_), ask());
    auto steps = static_cast<std::size_t>(ceil_div(count, stretch_));
    for (int rank = 0; rank < comm_.size(); ++rank) {
      outgoing_[rank] = read_question(rank, questions[rank]);
      steps = std::max(steps, outgoing_[rank].steps.size());
    }
    const Table all = Table::from_parts(parts_);
    const auto place = [&](std::int64_t begin) {
      const std::int64_t end = std::min(begin + stretch_, count);
      const ArrayView slots = slots_.rows(begin, end);
      if (uses_gpu || has_negative_)
        return all.gather_into(slots, out.rows(begin, end), inside_, {.skip_negative = true});
      cpu::gather(all.view(), parts_[0].rows, slots.values<const std::int64_t>(),
                  out.rows(begin, end));
    };
    HostsInternals::stream(comm_, op_, [&] {
      for (std::size_t step = 0; step < steps; ++step) {
        const std::int64_t begin = static_cast<std::int64_t>(step) * stretch_;
        ship(step);
        if (begin < count && !uses_gpu) place(begin);
      }
    });
    if (!uses_gpu) return;
    place(0);
    finish_work(op_, all, inside_);
  }

 private:
  void find_here(std::span<const std::int64_t> ids) {
    slots_ = allocate(op_, {std::ssize(ids)}, DType::kInt64);
    lists_ = allocate(op_, {2, std::ssize(ids)}, DType::kInt64);
    std::int64_t* slots = slots_.values<std::int64_t>().data();
    std::int64_t* far = lists_.values<std::int64_t>().data();
    std::int64_t* wanted_at = far + ids.size();
    const std::span<const std::int64_t> bounds = spread_.bounds;
    const Run* runs = spread_.runs.data();
    std::size_t count = 0;
    std::int64_t bits = 0;
    for (std::int64_t i = 0; i < std::ssize(ids); ++i) {  // No branch, since none can be foreseen.
      const std::int64_t id = ids[i];
      const Run& run = runs[range_of(bounds, id)];
      slots[i] = id < 0 ? -1 : id + run.shift;
      bits |= id;
      far[count] = id;
      wanted_at[count] = i;
      count += static_cast<std::size_t>(!run.is_here) & static_cast<std::size_t>(id >= 0);
    }
    has_negative_ = bits < 0;
    far_ = {far, count};
    wanted_at_ = wanted_at;
  }

  void find_cached(const RemoteCache& cache) {
    const std::int64_t first = num_slots();
    const Array found = cache.find(op_, far_);
    const auto places = found.values<const std::int64_t>();
    const auto slots = slots_.values<std::int64_t>();
    std::size_t count = 0;
    for (std::size_t i = 0; i < far_.size(); ++i) {
      slots[wanted_at_[i]] = first + places[i];
      far_[count] = far_[i];
      wanted_at_[count] = wanted_at_[i];
      count += places[i] < 0 ? 1 : 0;
    }
    far_ = far_.first(count);
    parts_.push_back(cache.rows().parts()[0]);
  }

  /// Returns a question for each rank: its number of steps, their ends, and its distinct ids.
  [[nodiscard]] std::vector<Array> ask() {
    cpu::Relabeller distinct(allocate(op_, {0}, DType::kInt64), spread_.bounds.back());
    if (!far_.empty()) {
      distinct.start(far_);
      distinct.advance(std::ssize(far_));
      distinct.finish();
    }
    const Routing routing(op_, distinct.result().values<const std::int64_t>(), spread_.bounds);
    const std::int64_t first = num_slots();
    const auto slots = slots_.values<std::int64_t>();
    const bool has_repeats = routing.size() < std::ssize(far_);
    const std::vector<std::int64_t> needed = rows_by_step(has_repeats);
    const Array numbers = routing.arranged([](std::int64_t i) { return i; });
    const Array arriving =
        new_rows(has_repeats ? routing.size() : std::min(routing.size(), stretch_), home_);
    parts_.push_back({Region::borrow(arriving.owner, false, {home_}), arriving});
    if (has_repeats) {
      const auto places = routing.places();
      for (std::size_t i = 0; i < far_.size(); ++i) slots[wanted_at_[i]] = first + places[far_[i]];
    }

    std::vector<Array> questions(comm_.size());
    std::vector<std::int64_t> filled(needed.size());  // Of the buffer, in each step.
    for (std::size_t run = 0; run < spread_.runs.size(); ++run) {
      if (routing.count(run) == 0) continue;
      const int server = spread_.server_of(run);
      questions[server] =
          allocate(op_, {1 + std::ssize(needed) + routing.count(run)}, DType::kInt64);
      auto next = questions[server].values<std::int64_t>().begin();
      *next++ = std::ssize(needed);
      const auto own = routing.part(numbers, run).values<const std::int64_t>();
      std::int64_t begin = 0;
      for (std::size_t step = 0; step < needed.size(); ++step) {
        const std::int64_t end = std::ranges::lower_bound(own, needed[step]) - own.begin();
        const std::int64_t shift = has_repeats ? routing.start(run) : filled[step] - begin;
        incoming_[server].add(arriving, begin + shift, end + shift);
        for (std::int64_t j = begin; j < end && !has_repeats; ++j)
          slots[wanted_at_[own[j]]] = first + j + shift;
        filled[step] += end - begin;
        *next++ = begin = end;
      }
      std::ranges::copy(routing.part(routing.sorted(), run).values<const std::int64_t>(), next);
    }
    return questions;
  }

  /// How many distinct rows the stretches up to each one need. Those are the first ones, as `far_`
  /// now numbers them in order of first appearance.
  [[nodiscard]] std::vector<std::int64_t> rows_by_step(bool has_repeats) const {
    const std::span wanted_at(wanted_at_, far_.size());
    std::vector<std::int64_t> needed;
    for (std::int64_t i = 0, seen = 0; i < std::ssize(far_); needed.push_back(seen)) {
      const std::int64_t limit = (std::ssize(needed) + 1) * stretch_;
      const std::int64_t end = std::ranges::lower_bound(wanted_at, limit) - wanted_at.begin();
      if (!has_repeats) i = seen = end;
      for (; i < end; ++i) seen = std::max(seen, far_[i] + 1);
    }
    return needed;
  }

  [[nodiscard]] Shipment read_question(int rank, const Array& bytes) const {
    const auto words = values_from(op_, rank, bytes, DType::kInt64).values<const std::int64_t>();
    if (words.empty()) return {};
    require_sent_within(op_, rank, words.first(1), 1, std::ssize(words));
    const auto ends = words.subspan(1, words[0]);
    const auto ids = words.subspan(1 + ends.size());
    if (ends.front() < 0 || !std::ranges::is_sorted(ends) || ends.back() != std::ssize(ids)) {
      throw CommError(message(op_, "Expected rank ", rank, " to ask for its ", ids.size(),
                              " rows in steps that rise to that, got others."));
    }
    const std::size_t run = spread_.own_run();
    const Array places = places_from(op_, rank, ids, spread_.bounds[run], spread_.bounds[run + 1],
                                     spread_.runs[run].shift);
    Shipment shipment;
    for (std::int64_t begin = 0; const std::int64_t end : ends)
      shipment.add(places, std::exchange(begin, end), end);
    return shipment;
  }

  void ship(std::size_t step) const {
    if (row_bytes_ == 0) return;
    const Device wire = on_gpus_ ? home_ : Device::cpu();
    std::vector<Array> sends(comm_.size());
    std::vector<Array> receives(comm_.size());
    for (int rank = 0; rank < comm_.size(); ++rank) {
      if (const Array places = outgoing_[rank].in_step(step); places.data != nullptr) {
        sends[rank] = new_rows(places.size(), wire);
        spread_.held.gather_into(places, sends[rank], inside_);
      }
      if (const Array room = incoming_[rank].in_step(step); room.data != nullptr)
        receives[rank] = wire == home_ ? room : new_rows(room.shape[0], wire);
    }
    if (on_gpus_) finish_work(op_, spread_.held, inside_);
    HostsInternals::ship(comm_, op_, sends, receives, on_gpus_);
    for (int rank = 0; rank < comm_.size() && wire != home_; ++rank) {
      if (receives[rank].data != nullptr)
        transfer(op_, receives[rank], incoming_[rank].in_step(step), inside_);
    }
  }

  [[nodiscard]] Array new_rows(std::int64_t count, Device device) const {
    const Shape shape = shape_of_rows(spread_.held, count);
    if (!device.is_gpu()) return allocate(op_, shape, spread_.held.dtype());
    return gpu::Queue(op_, device, inside_).scratch(shape, spread_.held.dtype());
  }

  [[nodiscard]] std::int64_t num_slots() const {
    std::int64_t count = 0;
    for (const Table::Part& part : parts_) count += part.rows.shape[0];
    return count;
  }

  std::string_view op_;
  const Spread& spread_;
  const Communicator& comm_;
  Stream inside_;
  Device home_;
  bool on_gpus_;
  bool has_negative_ = false;
  std::int64_t row_bytes_;
  std::int64_t stretch_ = 1;  // Rows of the output for each step.
  std::vector<Table::Part> parts_;
  std::vector<Shipment> incoming_;
  std::vector<Shipment> outgoing_;
  Array slots_;  // Where each id's row is among the parts.
  Array lists_;
  std::span<std::int64_t> far_;        // The ids whose rows are not found yet.
  std::int64_t* wanted_at_ = nullptr;  // The position of each.
};

}  // namespace

void gather_remote(std::string_view op, const Spread& spread, const RemoteCache* cache,
                   std::span<const std::int64_t> ids, const ArrayView& out, const Stream& stream) {
  across_hosts(spread.comm, op, [&](const Communicator& comm) {
    RemoteGather(op, spread, comm, stream).run(cache, ids, out);
  });
}

void gather_remote(std::string_view op, const Table& table, std::span<const std::int64_t> ids,
                   const ArrayView& out, const Stream& stream) {
  const Spread& spread = *TableInternals::spread(table);
  const auto cache = spread.base == nullptr ? spread.current_cache() : nullptr;
  gather_remote(op, spread, cache.get(), ids, out, stream);
}

}  // namespace hopstore
