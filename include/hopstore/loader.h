#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "hopstore/array.h"
#include "hopstore/comm.h"
#include "hopstore/sampler.h"
#include "hopstore/table.h"

namespace hopstore {

/// A table with a row for each node, or each edge id, of one type.
struct TypedTable {
  Table table;
  std::size_t type = 0;
  /// For one node table of a type: a batch then has only the rows of the nodes that it expands, and
  /// for each edge type that comes from this type, the means of its sampled sources' rows.
  bool is_fused = false;
};

/// What a batch is made of.
struct BatchSpec {
  Sampler sampler;
  std::vector<TypedTable> node_tables = {};
  std::vector<TypedTable> edge_tables = {};
  DType index_dtype = DType::kInt64;  ///< Of the sample's arrays but edge ids: int32 or int64.
  /// Where batches go. For a GPU, it samples if it can read the graphs, and else the CPU does. For
  /// the CPU, the graphs and tables must be in host memory.
  Device device = {};
};

struct Batch {
  TypedSample sample;
  std::vector<Array> node_rows;  ///< Of each node table, the rows of its type's sampled nodes.
  std::vector<Array> edge_rows;  ///< Likewise.
  /// For each fused table and each edge type that comes from its type, in that order: a row of
  /// `aggregate_dtype` for each destination that was expanded.
  std::vector<Array> means;
  double sample_seconds = 0;
  double gather_seconds = 0;
  double copy_seconds = 0;  ///< Between the host and a GPU.
};

/// The sampling seed of one batch of a run, so that any batch can be made without those before it.
[[nodiscard]] std::uint64_t batch_seed(std::uint64_t seed, std::uint64_t epoch,
                                       std::uint64_t batch);

/// [count] int64: the numbers below `count` in the random order that `seed` and `epoch` fix.
[[nodiscard]] Array epoch_order(std::int64_t count, std::uint64_t seed, std::uint64_t epoch);

/// Samples from `seeds` and gathers, at once and with the thread pool's help. Thread-safe.
[[nodiscard]] Batch make_batch(const BatchSpec& spec, const Seeds& seeds, std::uint64_t seed,
                               const Stream& stream = {});

struct PipelineOptions {
  /// Each makes whole batches. 0 means `num_threads()`, at most 16, or 2 if a GPU does all the
  /// work.
  int threads = 0;
  int depth = 0;  ///< Batches in flight until `full()`. 0 means `threads` plus 2.
  std::vector<std::vector<int>> cores = {};  ///< If given, thread `i` runs on `cores[i % size]`.
};

/// Adds up the traffic of pipelines, whose threads go on serving other ranks once they have
/// stopped. Copies share the counts, and any thread may use them.
class TrafficMeter {
 public:
  void add(const Traffic& traffic) const;
  [[nodiscard]] Traffic total() const;

 private:
  struct Counts {
    std::atomic<std::int64_t> bytes_sent{0};
    std::atomic<std::int64_t> remote_rows{0};
    std::atomic<std::int64_t> cached_rows{0};
  };

  std::shared_ptr<Counts> counts_ = std::make_shared<Counts>();
};

/// Makes batches ahead of their consumer, on threads of its own, and hands them over in order.
///
/// One thread at a time may use a pipeline. Its threads start as work arrives, never release the
/// last reference to a table, and do not follow a fork: in the child it can only be stopped.
///
/// For a GPU each thread works on a stream of its own, so the graph and the pinned tables must be
/// complete beforehand. Tables that are wholly on the GPU are read in `next`, on its stream.
///
/// With a graph or table across hosts, making a pipeline is collective, and nothing else is: ranks
/// may submit different numbers of batches, and stop at any time. It then has one thread, with
/// connections of its own and the thread pool's help. That goes on answering the other ranks until
/// all have stopped, and holds the tables so long. An error on one rank ends the pipeline on all.
class Pipeline {
 public:
  explicit Pipeline(BatchSpec spec, const PipelineOptions& options = {});
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;
  ~Pipeline();

  /// Drops the pending batches, also half-made ones, and waits for the threads to end.
  /// The destructor does the same. Nothing can be submitted afterwards.
  void stop();

  /// Queues a batch and returns at once. Copies `seeds`, which must be on the host.
  /// @throws std::out_of_range if a seed is not a node.
  void submit(const Seeds& seeds, std::uint64_t seed);

  [[nodiscard]] bool spans_hosts() const;

  /// So far, also for the batches of other ranks.
  [[nodiscard]] Traffic traffic() const;

  /// Adds that to `meter`, and all that follows, also once this pipeline is gone.
  void count_in(const TrafficMeter& meter);

  /// The batches that were submitted and not yet taken.
  [[nodiscard]] std::int64_t pending() const;

  /// Whether to take a batch before submitting more: `depth` are pending, or as many as a quarter
  /// of the free memory holds, or an eighth of a GPU's.
  [[nodiscard]] bool full() const;

  /// Waits at most `timeout` for the oldest pending batch, and returns whether it is ready.
  [[nodiscard]] bool wait(std::chrono::nanoseconds timeout) const;

  /// Takes the oldest pending batch, equal to what `make_batch` would give now: rows that were read
  /// before a scatter to their table are read again. Rethrows what making it threw. A batch on a
  /// GPU comes from the allocator of `stream`, which is waited for only to read rows again.
  /// @throws std::logic_error if none is pending.
  [[nodiscard]] Batch next(const Stream& stream = {});

 private:
  struct State;
  [[nodiscard]] State& state() const;

  std::unique_ptr<State> state_;
};

}  // namespace hopstore
