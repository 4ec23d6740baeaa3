// An aggregation across hosts. The ids fall into groups by where their rows are: on this host, in
// its cache, or with one run of another host's ranks. Each group is reduced by itself, and then the
// groups' results are. A run reduces its group itself where the results take fewer bytes than the
// distinct rows would, and else it sends those.
#include <algorithm>
#include <cstring>
#include <numeric>
#include <vector>

#include "comm/hosts.h"
#include "core/message.h"
#include "hopstore/buffer_pool.h"
#include "hopstore/error.h"
#include "kernels/cpu/aggregate.h"
#include "kernels/cpu/relabel.h"
#include "table/aggregate.h"
#include "table/internal.h"
#include "table/remote_access.h"
#include "table/remote_cache.h"
#include "table/routing.h"
#include "table/transfer.h"

namespace hopstore {
namespace {

/// Some of the ids, in their order, as segments of which none is empty.
struct IdGroup {
  std::span<std::int64_t> ids;
  std::span<std::int64_t> offsets;
  std::span<std::int64_t> owners;  // The caller's segment that each is a part of.
  std::byte* weights = nullptr;
  std::int64_t num_ids = 0;
  std::int64_t count = 0;
  Array memory = {};
  Array results = {};
};

class RemoteAggregate {
 public:
  RemoteAggregate(std::string_view op, const Table& table, const Communicator& comm,
                  const Segments& segments, const ArrayView& out, const Stream& stream)
      : op_(op),
        table_(table),
        spread_(*TableInternals::spread(table)),
        cache_(spread_.base == nullptr ? spread_.current_cache() : nullptr),
        comm_(comm),
        segments_(segments),
        out_(out),
        stream_(stream),
        partial_(segments.reduce == Reduce::kMax ? Reduce::kMax : Reduce::kSum),
        weight_bytes_(segments.weights != nullptr ? size_of(out.dtype) : 0),
        groups_(spread_.runs.size() + 2) {}

  void run() {
    divide();
    IdGroup& cached = groups_.back();
    reduce(groups_[here()], spread_.held);
    if (cache_ != nullptr) reduce(cached, cache_->rows());
    HostsInternals::count_rows(comm_, cached.num_ids, cached.num_ids);

    std::vector<Array> questions(comm_.size());
    std::vector<IdGroup*> fetching;
    std::vector<std::int64_t> fetched;
    for (std::size_t run = 0; run < spread_.runs.size(); ++run) {
      if (groups_[run].count == 0) continue;
      if (number_if_rows_are_less(groups_[run], fetched)) {
        fetching.push_back(&groups_[run]);
      } else {
        questions[spread_.server_of(run)] = question_of(groups_[run]);
        HostsInternals::count_rows(comm_, groups_[run].num_ids, 0);
      }
    }
    const Array rows = allocate(op_, shape_of_rows(table_, std::ssize(fetched)), table_.dtype());
    gather_remote(op_, spread_, nullptr, fetched, rows, stream_);
    for (IdGroup* group : fetching) reduce(*group, Table::borrow(rows));
    ask(questions);
    combine();
  }

 private:
  [[nodiscard]] std::size_t here() const { return spread_.runs.size(); }

  /// Those of this host and of the cache then hold places in their tables.
  void divide() {
    const std::span ids(segments_.ids, segments_.offsets[segments_.count]);
    const Array found = cache_ != nullptr ? cache_->find(op_, ids) : Array();
    const std::int64_t* in_cache = gpu::first(found);
    const Array memory = allocate(op_, {std::ssize(ids)}, DType::kUInt16);
    const auto group_of = memory.values<std::uint16_t>();
    std::vector<std::int64_t> shifts(groups_.size());
    std::vector<std::int64_t> sizes(groups_.size());
    for (std::size_t i = 0; i < ids.size(); ++i) {
      const std::size_t run = range_of(spread_.bounds, ids[i]);
      const bool is_cached = in_cache != nullptr && in_cache[i] >= 0;
      ++sizes[group_of[i] = is_cached ? here() + 1 : run];
    }
    // A host's own runs are one group.
    std::vector<IdGroup*> targets(groups_.size(), &groups_.back());
    for (std::size_t run = 0; run < here(); ++run) {
      const bool is_here = spread_.runs[run].is_here;
      targets[run] = &groups_[is_here ? here() : run];
      shifts[run] = is_here ? spread_.runs[run].shift : 0;
      if (is_here) sizes[here()] += std::exchange(sizes[run], 0);
    }
    for (std::size_t i = 0; i < groups_.size(); ++i) make_room(groups_[i], sizes[i]);

    for (std::int64_t segment = 0; segment < segments_.count; ++segment) {
      for (std::int64_t i = segments_.offsets[segment]; i < segments_.offsets[segment + 1]; ++i) {
        const std::size_t number = group_of[i];
        IdGroup& group = *targets[number];
        group.count += static_cast<int>(group.owners[group.count] != segment);
        group.owners[group.count] = segment;
        if (weight_bytes_ > 0) {
          std::memcpy(group.weights + (group.num_ids * weight_bytes_),
                      segments_.weights + (i * weight_bytes_), weight_bytes_);
        }
        group.ids[group.num_ids++] = number > here() ? in_cache[i] : ids[i] + shifts[number];
        group.offsets[group.count] = group.num_ids;
      }
    }
    for (IdGroup& group : groups_) group.owners = group.owners.subspan(1, group.count);
  }

  void make_room(IdGroup& group, std::int64_t size) const {
    const std::int64_t most = std::min(size, segments_.count) + 1;
    group.memory =
        allocate(op_, {(2 * most) + ((weight_bytes_ > 0 ? 2 : 1) * size)}, DType::kInt64);
    const auto words = group.memory.values<std::int64_t>();
    group.offsets = words.first(most);
    group.owners = words.subspan(most, most);
    group.ids = words.subspan(2 * most, size);
    if (weight_bytes_ > 0) group.weights = group.memory.data + (8 * ((2 * most) + size));
    group.offsets[0] = 0;
    group.owners[0] = -1;  // Until `divide` ends, so that the first id starts a segment.
  }

  [[nodiscard]] Array reduced(const Table& source, const Segments& segments) const {
    Array results = allocate(op_, shape_of_rows(table_, segments.count), out_.dtype);
    aggregate_checked(op_, source, segments, results, stream_);
    return results;
  }

  void reduce(IdGroup& group, const Table& source) const {
    group.results = reduced(
        source, {group.ids.data(), group.offsets.data(), group.weights, group.count, partial_});
  }

  /// If so, it adds the distinct ids to `fetched`, and the group then holds places in that.
  bool number_if_rows_are_less(IdGroup& group, std::vector<std::int64_t>& fetched) const {
    const Array numbers = copy_to(op_, group.ids, Device::cpu(), {});
    cpu::Relabeller distinct(allocate(op_, {0}, DType::kInt64), table_.num_rows());
    distinct.start(numbers.values<std::int64_t>());
    distinct.advance(group.num_ids);
    distinct.finish();
    const auto bytes_of = [&](std::int64_t count, DType dtype) {
      return dense_bytes(op_, shape_of_rows(table_, count), dtype) + (8 * count);
    };
    if (bytes_of(distinct.size(), table_.dtype()) >
        bytes_of(group.count, out_.dtype) + (group.num_ids * (8 + weight_bytes_)))
      return false;
    std::ranges::transform(numbers.values<const std::int64_t>(), group.ids.begin(),
                           [&](std::int64_t number) { return std::ssize(fetched) + number; });
    fetched.insert(fetched.end(), distinct.nodes(), distinct.nodes() + distinct.size());
    HostsInternals::count_rows(comm_, group.num_ids - distinct.size(),
                               0);  // The gather has the rest.
    return true;
  }

  /// Whether it wants a maximum, its number of segments, their offsets, the ids and any weights.
  [[nodiscard]] Array question_of(const IdGroup& group) const {
    const std::int64_t weight_words = ceil_div(group.num_ids * weight_bytes_, 8);
    Array question = allocate(op_, {3 + group.count + group.num_ids + weight_words}, DType::kInt64);
    const auto words = question.values<std::int64_t>();
    words.back() = 0;
    words[0] = partial_ == Reduce::kMax ? 1 : 0;
    words[1] = group.count;
    std::int64_t* next = std::copy_n(group.offsets.data(), group.count + 1, &words[2]);
    next = std::ranges::copy(group.ids, next).out;
    if (weight_bytes_ > 0) std::memcpy(next, group.weights, group.num_ids * weight_bytes_);
    return question;
  }

  [[nodiscard]] Array answer_to(int rank, const Array& bytes) const {
    const auto words = values_from(op_, rank, bytes, DType::kInt64).values<const std::int64_t>();
    if (words.empty()) return {};
    const auto require = [&](bool holds) {
      if (holds) return;
      throw CommError(message(op_, "Expected rank ", rank, " to send segments that rise to its ",
                              "number of ids, got others in ", words.size(), " words."));
    };
    require(words.size() > 2 && in_range(words[1], std::ssize(words) - 2));
    const auto offsets = words.subspan(2, words[1] + 1);
    const auto rest = words.subspan(2 + offsets.size());
    require(offsets[0] == 0 && std::ranges::is_sorted(offsets) &&
            offsets.back() <= std::ssize(rest));
    const auto weights = rest.subspan(offsets.back());
    require(weights.empty() ||
            std::ssize(weights) == ceil_div(offsets.back() * size_of(out_.dtype), 8));
    const std::size_t run = spread_.own_run();
    const Array places = places_from(op_, rank, rest.first(offsets.back()), spread_.bounds[run],
                                     spread_.bounds[run + 1], spread_.runs[run].shift);
    return reduced(spread_.held, {gpu::first(places), offsets.data(),
                                  weights.empty() ? nullptr : std::as_bytes(weights).data(),
                                  words[1], words[0] != 0 ? Reduce::kMax : Reduce::kSum});
  }

  void ask(const std::vector<Array>& questions) {
    std::vector<Array> answers = HostsInternals::trade(comm_, op_, questions);
    for (int rank = 0; rank < comm_.size(); ++rank) answers[rank] = answer_to(rank, answers[rank]);
    answers = HostsInternals::trade(comm_, op_, answers);
    for (std::size_t run = 0; run < spread_.runs.size(); ++run) {
      const int server = spread_.server_of(run);
      if (questions[server].data == nullptr) continue;
      const Shape shape = shape_of_rows(table_, groups_[run].count);
      const Array values = values_from(op_, server, answers[server], out_.dtype,
                                       dense_bytes(op_, shape, DType::kUInt8));
      groups_[run].results = {{values.data, out_.dtype, shape}, values.owner};
    }
  }

  void combine() const {
    std::vector<std::int64_t> offsets(segments_.count + 2);
    std::vector<Segment> parts;
    std::int64_t total = 0;
    for (const IdGroup& group : groups_) {
      for (const std::int64_t segment : group.owners) ++offsets[segment + 2];
      if (group.count > 0) parts.push_back({group.results.data, total, out_.strides[0]});
      total += group.count;
    }
    std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
    const Array memory = allocate(op_, {total}, DType::kInt64);
    const auto slots = memory.values<std::int64_t>();
    for (std::int64_t slot = 0; const IdGroup& group : groups_) {
      for (const std::int64_t segment : group.owners) slots[offsets[segment + 1]++] = slot++;
    }
    Segments last{slots.data(), offsets.data(), nullptr, segments_.count, segments_.reduce};
    last.counted = segments_.offsets;
    cpu::aggregate({parts.data(), static_cast<int>(parts.size()), nullptr, total}, out_, last,
                   out_);
  }

  std::string_view op_;
  const Table& table_;
  const Spread& spread_;
  std::shared_ptr<const RemoteCache> cache_;
  const Communicator& comm_;
  const Segments& segments_;
  const ArrayView& out_;
  const Stream& stream_;
  Reduce partial_;
  std::int64_t weight_bytes_;
  std::vector<IdGroup> groups_;  // For each run, this host, and its cache.
};

}  // namespace

void aggregate_remote(std::string_view op, const Table& table, const Segments& segments,
                      const ArrayView& out, const Stream& stream) {
  across_hosts(TableInternals::spread(table)->comm, op, [&](const Communicator& comm) {
    RemoteAggregate(op, table, comm, segments, out, stream).run();
  });
}

}  // namespace hopstore
