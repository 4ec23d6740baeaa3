// Embeddings, their optimizers and their caches. The formulas are tested from Python.
#include <array>
#include <cstring>

#include "support.h"

namespace test {
namespace {

struct Learned {
  wholememory_embedding_t embedding = nullptr;

  Learned(wholememory_dtype_t dtype, const Ints& shape, wholememory_memory_type_t type,
          wholememory_memory_location_t location,
          wholememory_embedding_cache_policy_t policy = nullptr, int round_robin = 0) {
    Description description = describe(dtype, shape);
    OK(wholememory_create_embedding(&embedding, &description, world, type, location, policy,
                                    nullptr, -1, round_robin));
  }
  Learned(const Learned&) = delete;
  ~Learned() { OK(wholememory_destroy_embedding(embedding)); }
  operator wholememory_embedding_t() const { return embedding; }  // NOLINT(google-explicit-*)

  [[nodiscard]] Ints gather(const Ints& ids, int64_t dim) const {
    const auto count = static_cast<int64_t>(ids.size());
    const Local out(describe(kFloat, {count, dim}), Ints(count * dim, 77));
    OK(wholememory_embedding_gather(embedding, Local(kLong, ids), out, true, nullptr,
                                    reinterpret_cast<int64_t>(stream)));
    return out.values();
  }

  [[nodiscard]] int apply(const Ints& ids, const Ints& gradients, int64_t dim) const {
    const Local rows(describe(kFloat, {static_cast<int64_t>(gradients.size()) / dim, dim}),
                     gradients);
    return wholememory_embedding_gather_gradient_apply(embedding, Local(kInt, ids), rows, true, 1,
                                                       nullptr, reinterpret_cast<int64_t>(stream));
  }
};

wholememory_embedding_optimizer_t optimizer_of(wholememory_optimizer_type_t type) {
  wholememory_embedding_optimizer_t optimizer = nullptr;
  OK(wholememory_create_embedding_optimizer(&optimizer, type));
  return optimizer;
}

wholememory_embedding_cache_policy_t policy_of(wholememory_access_type_t access) {
  wholememory_embedding_cache_policy_t policy = nullptr;
  OK(wholememory_create_embedding_cache_policy(&policy, world, kDistributed, WHOLEMEMORY_ML_DEVICE,
                                               access, 0.5F));
  return policy;
}

ALSO_ACROSS_HOSTS(owners_apply_the_sum_of_all_ranks_gradients) {
  const auto sgd = optimizer_of(WHOLEMEMORY_OPT_SGD);
  const auto policy = policy_of(WHOLEMEMORY_AT_READWRITE);
  const int64_t tensors = get_wholememory_tensor_count();
  for_each_memory([&](auto type, auto location) {
    const auto dtype = std::array{kFloat, WHOLEMEMORY_DT_HALF, WHOLEMEMORY_DT_BF16}[type % 3];
    const Learned table(dtype, {11, 3}, type, location, type == kDistributed ? policy : nullptr,
                        2 * (location - 1));
    OK(wholememory_embedding_set_optimizer(table, sgd));
    const Description stored = *wholememory_tensor_get_tensor_description(
        wholememory_embedding_get_embedding_tensor(table));
    CHECK(stored.sizes[1] == 3 && stored.strides[0] == (dtype == kFloat ? 4 : 8));
    CHECK(table.gather(series(11), 3) == Ints(33, 0));

    // The last of several ranks has none.
    const int writers = std::max(ranks - 1, 1);
    for (int step = 1; step <= 2; ++step) {
      OK(rank < writers
             ? table.apply({10, -1, 2 + rank, 10}, {-1, -2, -3, 9, 9, 9, -5, 0, 0, -1, -1, -1}, 3)
             : table.apply({}, {}, 3));
      const int64_t times = int64_t{step} * writers;
      CHECK(table.gather({10, -1, 2, 0}, 3) ==
            Ints{2 * times, 3 * times, 4 * times, 77, 77, 77, 5L * step, 0, 0, 0, 0, 0});
    }
    OK(wholememory_embedding_writeback_cache(table, 0));
    OK(wholememory_embedding_drop_all_cache(table, 0));
  });
  CHECK(get_wholememory_tensor_count() == tensors);
  wholememory_destroy_embedding_optimizer(sgd);
  OK(wholememory_destroy_embedding_cache_policy(policy));
}

ALSO_ACROSS_HOSTS(round_robin_deals_blocks_and_a_cache_follows_a_scatter) {
  const auto policy = policy_of(WHOLEMEMORY_AT_READONLY);
  const Learned table(kFloat, {4 * ranks - 1, 1}, kDistributed, kHost, policy, 2);
  const wholememory_tensor_t stored = wholememory_embedding_get_embedding_tensor(table);
  const int64_t rows = wholememory_tensor_get_tensor_description(stored)->sizes[0];
  CHECK(rows == (ranks == 1 ? 3 : 4 * ranks));
  for (const int64_t first : {0, 100}) {
    const Local values(describe(kFloat, {rows, 1}), series(rows, first));
    OK(wholememory_scatter(values, Local(kLong, series(rows)), stored, nullptr, stream));
    Ints wanted;
    for (int id = 0; id < (4 * ranks) - 1; ++id)
      wanted.push_back(first + (4L * (id / 2 % ranks)) + (2L * (id / 2 / ranks)) + (id % 2));
    for (int turn = 0; turn < 2; ++turn) CHECK(table.gather(series(4L * ranks - 1), 1) == wanted);
  }
  const auto sgd = optimizer_of(WHOLEMEMORY_OPT_SGD);
  FAILS(INVALID_INPUT, "read-write", wholememory_embedding_set_optimizer(table, sgd));
  wholememory_destroy_embedding_optimizer(sgd);
  OK(wholememory_destroy_embedding_cache_policy(policy));
}

ALSO_ACROSS_HOSTS(adam_keeps_its_state_in_tensors_and_reads_its_parameters_at_each_step) {
  const auto adam = optimizer_of(WHOLEMEMORY_OPT_LAZY_ADAM);
  const Learned table(kFloat, {5, 2}, kDistributed, kHost);
  CHECK(wholememory_embedding_get_optimizer_state_names(table)[0] == nullptr);
  FAILS(INVALID_INPUT, "with an optimizer", table.apply({}, {}, 2));
  OK(wholememory_embedding_set_optimizer(table, adam));
  FAILS(NOT_SUPPORTED, "without an optimizer", wholememory_embedding_set_optimizer(table, adam));
  const char* const* names = wholememory_embedding_get_optimizer_state_names(table);
  CHECK(std::string(names[0]) + names[1] + names[2] == "mvbeta12t" && names[3] == nullptr);

  float zero = 0;
  OK(wholememory_optimizer_set_parameter(adam, "beta1", &zero));
  OK(wholememory_optimizer_set_parameter(adam, "beta2", &zero));
  FAILS(INVALID_INPUT, "got 'alpha'", wholememory_optimizer_set_parameter(adam, "alpha", &zero));
  wholememory_destroy_embedding_optimizer(adam);
  FAILS(INVALID_INPUT, "got 5", table.apply({4, rank == 0 ? 5 : 0}, {1, 1, 1, 1}, 2));
  FAILS(INVALID_INPUT, "a gradient for each id", table.apply({4}, {1, 1, 1}, 3));
  OK(table.apply({4}, {2, -3}, 2));
  CHECK(table.gather({3, 4}, 2) == Ints{0, 0, -1, 1});
  const int64_t all = ranks;
  const std::array wanted{Ints{0, 0, 2 * all, -3 * all}, Ints{0, 0, 4 * all * all, 9 * all * all},
                          Ints{1, 1, 0, 0}};
  for (int i = 0; i < 3; ++i) {
    const Local out(describe(kFloat, {2, 2}), Ints(4, 77));
    OK(wholememory_gather(wholememory_embedding_get_optimizer_state(table, names[i]),
                          Local(kInt, {3, 4}), out, nullptr, stream));
    CHECK(out.values() == wanted[i]);
  }
  CHECK(wholememory_embedding_get_optimizer_state(table, "w") == nullptr);
  CHECK(take_log().find("got 'w'") != std::string::npos);
}

ON_ALL_SIZES(wrong_embeddings_policies_and_optimizers_are_refused) {
  wholememory_embedding_optimizer_t optimizer = nullptr;
  FAILS(NOT_IMPLEMENTED, "got 0",
        wholememory_create_embedding_optimizer(&optimizer, WHOLEMEMORY_OPT_NONE));
  optimizer = optimizer_of(WHOLEMEMORY_OPT_ADAGRAD);
  FAILS(NOT_IMPLEMENTED, "int32",
        wholememory_embedding_set_optimizer(Learned(kInt, {4, 1}, kContinuous, kHost), optimizer));
  wholememory_destroy_embedding_optimizer(optimizer);

  wholememory_embedding_cache_policy_t policy = nullptr;
  FAILS(INVALID_VALUE, "1/512",
        wholememory_create_embedding_cache_policy(&policy, world, kContinuous, kHost,
                                                  WHOLEMEMORY_AT_READONLY, 0.001F));
  OK(wholememory_create_embedding_cache_policy(&policy, world, kContinuous, kHost,
                                               WHOLEMEMORY_AT_READONLY, 1));
  wholememory_embedding_t embedding = nullptr;
  Description description = describe(kFloat, {4, 2});
  FAILS(INVALID_INPUT, "on the GPU",
        wholememory_create_embedding(&embedding, &description, world, kContinuous, kHost, policy));
  OK(wholememory_destroy_embedding_cache_policy(policy));
  description = rank == 0 ? describe(kFloat, {4}) : description;
  FAILS(INVALID_INPUT, "2-D",
        wholememory_create_embedding(&embedding, &description, world, kContinuous, kHost, nullptr));
  CHECK(embedding == nullptr);
  FAILS(INVALID_INPUT, "NULL", wholememory_destroy_embedding(nullptr));

  // A communicator takes its embeddings with it.
  wholememory_comm_t own = nullptr;
  const int64_t tensors = get_wholememory_tensor_count();
  description = describe(kFloat, {4, 2});
  OK(wholememory_split_communicator(&own, world, 0, 0));
  OK(wholememory_create_embedding(&embedding, &description, own, kContinuous, kHost, nullptr));
  OK(wholememory_destroy_communicator(own));
  CHECK(get_wholememory_tensor_count() == tensors);
  FAILS(INVALID_INPUT, "destroyed", wholememory_destroy_embedding(embedding));
}

}  // namespace
}  // namespace test
