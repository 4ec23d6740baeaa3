// Tests of the C API in forked ranks. They use nothing but that API and CUDA's, so the same code
// runs on the CPU, on the simulator and on a GPU.
#pragma once

#include <wholememory/embedding.h>
#include <wholememory/graph_op.h>
#include <wholememory/wholegraph_op.h>
#include <wholememory/wholememory_op.h>

#include <string>
#include <vector>
#include <wholememory/env_func_ptrs.hpp>

namespace test {

// main.cpp

struct Case {
  const char* name = nullptr;
  void (*body)() = nullptr;
  int least_ranks = 0;
  int most_ranks = 0;
  bool is_alone = false;  ///< It gets processes of its own, in which CUDA has not started.
  bool suits_hosts = false;
};

bool add_case(const Case& test) noexcept;

inline int rank = 0;
inline int ranks = 1;
inline std::string hosts;  ///< A character for each rank's host.
inline bool is_across_hosts = false;
inline wholememory_comm_t world = nullptr;
inline wholememory_unique_id_t world_id;
inline const char* folder = nullptr;  ///< That all ranks share.

/// Ends the rank, unless `holds`.
void check(bool holds, const char* what, const char* file, int line);

/// The same unless `code` is `expected` and the call logged `text`, or nothing for a null one.
void check_code(int code, int expected, const char* text, const char* file, int line);

/// What the library has logged since the last call.
std::string take_log();

/// Names what a loop is at, for a failure's report.
void trace(const std::string& text);

// gpu.cpp, which does without CUDA where there is no GPU.

/// Gives this rank a GPU and a `stream`, if there is one.
void start_gpu();
inline int gpus = 0;
inline void* stream = nullptr;

/// Between any two kinds of memory, in the stream's order. Waits.
void copy(void* to, const void* from, size_t bytes);

/// Queues the same, and does not wait.
void copy_later(void* to, const void* from, size_t bytes);

/// Which `wholememory_memory_allocation_type_t` an address has.
int kind_of(const void* data);

/// The name of a GPU according to `get_device_prop`, or null.
const char* gpu_name(int device);

}  // namespace test

#define CASE(name, ...)                                                                    \
  void name();                                                                             \
  [[maybe_unused]] const bool name##_added = test::add_case({#name, (name), __VA_ARGS__}); \
  void name()
#define ON_ONE_RANK(name) CASE(name, 1, 1, false)
#define ON_ALL_SIZES(name) CASE(name, 1, 4, false)
#define ALSO_ACROSS_HOSTS(name) CASE(name, 1, 4, false, true)
#define ALONE(name, ranks) CASE(name, ranks, ranks, true)

#define CHECK(...) test::check(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)
#define OK(...) test::check_code((__VA_ARGS__), 0, "", __FILE__, __LINE__)
#define FAILS(code, text, ...) \
  test::check_code((__VA_ARGS__), WHOLEMEMORY_##code, text, __FILE__, __LINE__)

namespace test {

using Description = wholememory_tensor_description_t;
using Ints = std::vector<int64_t>;
using Sizes = std::vector<size_t>;

inline constexpr auto kInt = WHOLEMEMORY_DT_INT;
inline constexpr auto kLong = WHOLEMEMORY_DT_INT64;
inline constexpr auto kFloat = WHOLEMEMORY_DT_FLOAT;
inline constexpr auto kContinuous = WHOLEMEMORY_MT_CONTINUOUS;
inline constexpr auto kDistributed = WHOLEMEMORY_MT_DISTRIBUTED;
inline constexpr auto kHost = WHOLEMEMORY_ML_HOST;

// support.cpp

/// Calls `body` with each memory type that the ranks can have, at each location.
template <typename Body>
void for_each_memory(const Body& body) {
  for (int type = is_across_hosts ? 3 : 1; type <= 4; ++type) {
    for (int location = 1; location <= 2; ++location) {
      trace("type " + std::to_string(type) + ", location " + std::to_string(location));
      body(static_cast<wholememory_memory_type_t>(type),
           static_cast<wholememory_memory_location_t>(location));
    }
  }
}

/// 1-D or 2-D, and dense unless there is a `stride`.
Description describe(wholememory_dtype_t dtype, const Ints& shape, int64_t stride = 0,
                     int64_t offset = 0);

bool same_layout(const Description& a, const Description& b);

/// Integers to and from elements in any kind of memory. Floats of 16 bits hold 0 to 255 here.
void write(void* to, wholememory_dtype_t dtype, const Ints& values);
Ints read(const void* from, wholememory_dtype_t dtype, size_t count);

/// `count` numbers from `first` on.
Ints series(int64_t count, int64_t first = 0);

void barrier();

/// Destroys a tensor.
struct Owned {
  wholememory_tensor_t tensor = nullptr;

  Owned() = default;
  Owned(const Owned&) = delete;
  ~Owned();
  operator wholememory_tensor_t() const { return tensor; }  // NOLINT(google-explicit-constructor)
  [[nodiscard]] Description& description() const;
};

/// A context of the default callbacks, which frees what it gets.
struct Output : wholememory::default_memory_context_t {
  Output() : wholememory::default_memory_context_t{} {}
  Output(const Output&) = delete;
  ~Output();
  [[nodiscard]] Ints values() const;
};

/// A tensor over a pointer. `values` are all of its storage, padding included.
struct Local : Owned {
  Output memory;

  Local(Description description, const Ints& values, int kind = WHOLEMEMORY_MA_DEVICE);
  Local(wholememory_dtype_t dtype, const Ints& values, int kind = WHOLEMEMORY_MA_DEVICE);
  [[nodiscard]] Ints values() const { return memory.values(); }
};

/// Collective. A tensor over a handle, whose storage is `values` if there are any.
struct Shared : Owned {
  Shared(Description description, const Ints& values, wholememory_memory_type_t type = kContinuous,
         wholememory_memory_location_t location = kHost, size_t* partition = nullptr);

  /// Collective. Whether this rank's part is that of `values`.
  [[nodiscard]] bool holds(const Ints& values) const;
};

struct View : Owned {
  View(wholememory_tensor_t whole, Ints starts, Ints ends);
};

}  // namespace test
