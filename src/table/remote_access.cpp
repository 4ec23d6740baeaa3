#include "table/remote_access.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "comm/hosts.h"
#include "comm/internal.h"
#include "hopstore/buffer_pool.h"
#include "kernels/cpu/relabel.h"
#include "table/internal.h"
#include "table/remote_cache.h"
#include "table/routing.h"
#include "table/transfer.h"

namespace hopstore {
namespace {

using IdSpan = std::span<const std::int64_t>;

/// The ids in a message from `rank`, which must be in [begin, end), as places in `held`.
Array places_from(std::string_view op, int rank, const Array& bytes, std::int64_t begin,
                  std::int64_t end, std::int64_t shift) {
  const auto ids = values_from(op, rank, bytes, DType::kInt64).values<const std::int64_t>();
  require_sent_within(op, rank, ids, begin, end);
  Array places = allocate(op, {std::ssize(ids)}, DType::kInt64);
  std::ranges::transform(ids, places.values<std::int64_t>().begin(),
                         [=](std::int64_t id) { return id + shift; });
  return places;
}

Array rows_from(std::string_view op, int rank, const Array& bytes, const Table& like,
                std::int64_t count) {
  const Shape shape = shape_of_rows(like, count);
  const std::int64_t values = dense_bytes(op, shape, like.dtype()) / size_of(like.dtype());
  return {{values_from(op, rank, bytes, like.dtype(), values).data, like.dtype(), shape},
          bytes.owner};
}

/// One gather. Its rows come from the host's own, the cache and the answers, laid end to end.
class RemoteGather {
 public:
  RemoteGather(std::string_view op, const Spread& spread, const Communicator& comm,
               const Stream& stream)
      : op_(op),
        spread_(spread),
        comm_(comm),
        inside_(gpu::with_scratch_outputs(op, stream.handle)),
        on_gpus_(spread.travels_on_gpus && comm == spread.comm),
        parts_(spread.held.parts()) {}

  void run(const RemoteCache* cache, IdSpan ids, const ArrayView& out) {
    find_here(ids);
    const std::int64_t remote = std::ssize(far_);
    if (cache != nullptr) find_cached(*cache);
    HostsInternals::count_rows(comm_, remote, remote - std::ssize(far_));
    fetch();
    const Table all = Table::from_parts(parts_);
    all.gather_into(slots_, out, inside_, {.skip_negative = true});
    finish_work(op_, all, inside_);
  }

 private:
  void find_here(IdSpan ids) {
    slots_ = allocate(op_, {std::ssize(ids)}, DType::kInt64);
    lists_ = allocate(op_, {2, std::ssize(ids)}, DType::kInt64);
    std::int64_t* slots = slots_.values<std::int64_t>().data();
    std::int64_t* far = lists_.values<std::int64_t>().data();
    std::int64_t* wanted_at = far + ids.size();
    const IdSpan bounds = spread_.bounds;
    const Run* runs = spread_.runs.data();
    std::size_t count = 0;
    for (std::int64_t i = 0; i < std::ssize(ids); ++i) {  // No branch, since none can be foreseen.
      const std::int64_t id = ids[i];
      const Run& run = runs[range_of(bounds, id)];
      slots[i] = id < 0 ? -1 : id + run.shift;
      far[count] = id;
      wanted_at[count] = i;
      count += static_cast<std::size_t>(!run.is_here) & static_cast<std::size_t>(id >= 0);
    }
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

  void fetch() {
    cpu::Relabeller distinct(allocate(op_, {0}, DType::kInt64), spread_.bounds.back());
    if (!far_.empty()) {
      distinct.start(far_);
      distinct.advance(std::ssize(far_));
      distinct.finish();
    }
    const Routing routing(op_, distinct.result().values<const std::int64_t>(), spread_.bounds);
    std::vector<Array> questions(comm_.size());
    for (std::size_t run = 0; run < spread_.runs.size(); ++run)
      questions[spread_.server_of(run)] = routing.part(routing.sorted(), run);

    const std::int64_t first = num_slots();
    const auto slots = slots_.values<std::int64_t>();
    const IdSpan places = routing.places();
    for (std::size_t i = 0; i < far_.size(); ++i) slots[wanted_at_[i]] = first + places[far_[i]];

    const std::vector<Array> answers =
        answer(HostsInternals::trade(comm_, spread_.call(op_), questions));
    for (const Array& rows : on_gpus_ ? trade_on_gpus(routing, answers) : trade(routing, answers))
      parts_.push_back({Region::borrow(rows.owner, false, {rows.device}), rows});
  }

  [[nodiscard]] std::vector<Array> answer(const std::vector<Array>& questions) const {
    const std::size_t run = spread_.own_run();
    std::vector<Array> answers(questions.size());
    for (int rank = 0; rank < comm_.size(); ++rank) {
      const Array places = places_from(op_, rank, questions[rank], spread_.bounds[run],
                                       spread_.bounds[run + 1], spread_.runs[run].shift);
      if (places.size() == 0) continue;
      answers[rank] = new_rows(places.size());
      spread_.held.gather_into(places, answers[rank], inside_);
    }
    return answers;
  }

  [[nodiscard]] std::vector<Array> trade(const Routing& routing,
                                         const std::vector<Array>& answers) const {
    const std::vector<Array> arrived = HostsInternals::trade(comm_, op_, answers);
    const Device home = spread_.held.placement().device;
    std::vector<Array> all;
    for (std::size_t run = 0; run < spread_.runs.size(); ++run) {
      const int rank = spread_.server_of(run);
      const Array rows = rows_from(op_, rank, arrived[rank], spread_.held, routing.count(run));
      if (rows.shape[0] > 0)
        all.push_back(home.is_gpu() ? copy_to(op_, rows, home, inside_) : rows);
    }
    return all;
  }

  [[nodiscard]] std::vector<Array> trade_on_gpus(const Routing& routing,
                                                 const std::vector<Array>& answers) const {
    std::vector<Array> arrived(comm_.size());
    std::vector<Array> all;
    for (std::size_t run = 0; run < spread_.runs.size(); ++run) {
      if (routing.count(run) == 0) continue;
      arrived[spread_.server_of(run)] = all.emplace_back(new_rows(routing.count(run)));
    }
    finish_work(op_, spread_.held, inside_);
    HostsInternals::trade_on_gpus(comm_, op_, answers, arrived);
    return all;
  }

  [[nodiscard]] Array new_rows(std::int64_t count) const {
    const Table& held = spread_.held;
    const Shape shape = shape_of_rows(held, count);
    if (!on_gpus_) return allocate(op_, shape, held.dtype());
    return gpu::Queue(op_, held.placement().device, inside_).scratch(shape, held.dtype());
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
  bool on_gpus_;
  std::vector<Table::Part> parts_;
  Array slots_;  // Where each id's row is among the parts.
  Array lists_;
  std::span<std::int64_t> far_;        // The ids whose rows are not found yet.
  std::int64_t* wanted_at_ = nullptr;  // The position of each.
};

}  // namespace

void gather_remote(std::string_view op, const Spread& spread, const RemoteCache* cache, IdSpan ids,
                   const ArrayView& out, const Stream& stream) {
  across_hosts(spread.comm, op, [&](const Communicator& comm) {
    RemoteGather(op, spread, comm, stream).run(cache, ids, out);
  });
}

void gather_remote(std::string_view op, const Table& table, IdSpan ids, const ArrayView& out,
                   const Stream& stream) {
  const Spread& spread = *TableInternals::spread(table);
  const auto cache = spread.base == nullptr ? spread.current_cache() : nullptr;
  gather_remote(op, spread, cache.get(), ids, out, stream);
}

void scatter_remote(std::string_view op, const Table& table, IdSpan ids, const ArrayView& rows,
                    const Stream& stream, const AccessOptions& options) {
  const Spread& spread = *TableInternals::spread(table);
  const Owners& owners = table.owners();
  across_hosts(spread.comm, op, [&](const Communicator& comm) {
    // This converts the rows and refuses what does not fit, before any rank writes.
    const Routing routing(op, ids, owners.offsets);
    const Array sorted = allocate(op, shape_of_rows(table, routing.size()), table.dtype());
    Table::borrow(sorted).scatter(routing.places(), rows, stream, {true, options.wrap_integers});
    finish_work(op, spread.held, stream);

    const auto sent_ids =
        HostsInternals::trade(comm, spread.call(op), routing.parts(routing.sorted()));
    const auto sent_rows = HostsInternals::trade(comm, op, routing.parts(sorted));
    const std::int64_t shift = spread.runs[spread.own_run()].shift;
    const auto cache = spread.current_cache();
    std::vector<std::int64_t> stale;
    for (int rank = 0; rank < comm.size(); ++rank) {
      const Array places =
          places_from(op, rank, sent_ids[rank], owners.begin(), owners.end(), shift);
      if (places.size() == 0) continue;
      spread.held.scatter(places, rows_from(op, rank, sent_rows[rank], table, places.size()),
                          stream);
      if (cache == nullptr) continue;
      for (const std::int64_t place : places.values<const std::int64_t>()) {
        const std::int64_t id = place - shift + spread.first_row;
        if (cache->is_copied(id)) stale.push_back(id);
      }
    }
    if (cache != nullptr) cache->refresh(op, spread.base ? *spread.base : spread, stale, stream);
  });
}

void in_equal_steps(std::string_view op, const Communicator& comm, std::int64_t count,
                    std::int64_t step,
                    const std::function<void(std::int64_t, std::int64_t)>& visit) {
  across_hosts(comm, op, [&](const Communicator& used) {
    const std::int64_t steps = std::ranges::max(gather_values(used, op, ceil_div(count, step)));
    for (std::int64_t i = 0; i < steps; ++i)
      visit(std::min(i * step, count), std::min((i + 1) * step, count));
  });
}

}  // namespace hopstore
