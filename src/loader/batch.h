#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "hopstore/loader.h"

namespace hopstore {

/// @throws std::invalid_argument or TypeError if the tables, the dtype or the device do not suit
/// the sampler.
void check_spec(const BatchSpec& spec);

/// The communicator of a graph or table that is sharded across hosts, if there is one.
[[nodiscard]] std::optional<Communicator> hosts_of(const BatchSpec& spec);

/// Whether making a batch leaves the CPU no hop to sample and nothing to gather.
[[nodiscard]] bool needs_only_gpu(const BatchSpec& spec);

/// A batch that is not handed over yet, and that remembers how old its rows are.
class DraftBatch {
 public:
  /// Samples and gathers, and is then complete. `spec` must be checked. It must outlive the result,
  /// as must `stream`, which is for a GPU.
  [[nodiscard]] static std::unique_ptr<DraftBatch> make(const BatchSpec& spec, const Seeds& seeds,
                                                        std::uint64_t seed, void* stream);

  DraftBatch(const DraftBatch&) = delete;
  DraftBatch& operator=(const DraftBatch&) = delete;
  virtual ~DraftBatch() = default;

  [[nodiscard]] std::int64_t nbytes() const;

  /// Whether a table across hosts was scattered to since. Only a new draft can mend that.
  [[nodiscard]] bool is_stale() const;

  /// Reads again the rows of each other table that was scattered to since, and gives up the batch.
  [[nodiscard]] virtual Batch finish(const Stream& stream) = 0;

 protected:
  static constexpr std::string_view kOp = "loader";

  struct Rows {
    enum class Kind : std::uint8_t { kNodes, kExpanded, kEdges, kMeans };

    const Table* table = nullptr;
    Kind kind = Kind::kNodes;
    std::size_t type = 0;  ///< Of node or of edge.
    std::uint64_t version = 0;
    Array values = {};

    [[nodiscard]] bool must_read_again() const;
  };

  /// Adds the time for which it lives to a total.
  class Timer {
   public:
    explicit Timer(double& seconds) : seconds_(seconds) {}
    Timer(const Timer&) = delete;
    Timer& operator=(const Timer&) = delete;
    ~Timer() { seconds_ += std::chrono::duration<double>(Clock::now() - start_).count(); }

   private:
    using Clock = std::chrono::steady_clock;

    double& seconds_;
    Clock::time_point start_ = Clock::now();
  };

  explicit DraftBatch(const BatchSpec& batch_spec);

  /// The part of the sample, as it is now, that names `rows`. For means, it is the edges' ends.
  [[nodiscard]] Array ids_of(const Rows& rows) const;

  /// The sample's nodes of the type that means come from.
  [[nodiscard]] const Array& sources_of(const Rows& rows) const;

  /// Of the values, once there is a sample.
  [[nodiscard]] Shape shape_of(const Rows& rows) const;
  [[nodiscard]] static DType dtype_of(const Rows& rows);

  /// Reads `rows.values` on the host, from `ids_of` and `sources_of` as int64 there.
  static void read_on_host(const Rows& rows, const Array& ids, const Array& sources,
                           const Stream& stream);

  void hand_over(const Rows& rows, Array values);

  const BatchSpec& spec;
  Batch batch;
  std::vector<Rows> all_rows;
};

[[nodiscard]] std::unique_ptr<DraftBatch> draft_for_cpu(const BatchSpec& spec, const Seeds& seeds,
                                                        std::uint64_t seed);
[[nodiscard]] std::unique_ptr<DraftBatch> draft_for_gpu(const BatchSpec& spec, const Seeds& seeds,
                                                        std::uint64_t seed, void* stream);

}  // namespace hopstore
