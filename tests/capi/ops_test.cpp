// The operations, and the callbacks through which they allocate.
#include <algorithm>
#include <cmath>

#include "support.h"

namespace test {
namespace {

constexpr int kOnHost = WHOLEMEMORY_MA_HOST;

ALSO_ACROSS_HOSTS(rows_move_between_ranks_in_every_memory_and_dtype) {
  for_each_memory([](auto type, auto location) {
    // Each size of communicator takes two of the eight dtypes, which rotate with the memory.
    for (const int family : {1, 5}) {
      const auto dtype = static_cast<wholememory_dtype_t>(family + ((ranks + type) % 4));
      const auto other = static_cast<wholememory_dtype_t>(family + ((rank + location) % 4));
      const int kind = 1 + ((rank + type) % 3);
      Ints stored = series(36);
      const Shared table(describe(dtype, {9, 3}, 4), stored, type, location);
      const View view(table, {1, 1}, {-1, -1});
      const Local ids(describe(family == 1 ? kInt : kLong, {4}, 0, 1), {99, 7, -1, rank, 7}, kind);
      const Local out(describe(other, {4, 2}, 3, 1), Ints(12, 77), kind);
      OK(wholememory_gather(view, ids, out, nullptr, stream, rank - 1));
      CHECK(out.values() ==
            Ints{77, 33, 34, 77, 77, 77, 77, (4 * rank) + 5, (4 * rank) + 6, 77, 33, 34});

      // The last rank writes no row, unless it is the only one.
      const int writers = std::max(ranks - 1, 1);
      const int64_t count = rank < writers ? 3 : 0;
      const Local targets(describe(kLong, {count}), {7 - rank, -5, 7 - rank}, kind);
      const Local rows(describe(other, {count, 2}, 3, 1), series(9, 50 + (10 * rank)), kind);
      if (type < kDistributed) barrier();
      if (type >= kDistributed || count > 0)
        OK(wholememory_scatter(rows, targets, view, nullptr, stream, rank));
      for (int writer = 0; writer < writers; ++writer) {
        for (const int column : {1, 2})
          stored[(4 * (8 - writer)) + column] = 56 + (10 * writer) + column;
      }
      CHECK(table.holds(stored));
    }
  });
}

ON_ONE_RANK(plain_pointers_are_tables_too) {
  for (int kind = 1; kind <= 3; ++kind) {
    const Local table(kLong, {10, 11, 256 + 12}, kind);
    const Local ids(kInt, {2, 0});
    const Local column(describe(WHOLEMEMORY_DT_INT8, {2, 1}), {0, 0});
    OK(wholememory_gather(table, ids, column, nullptr, stream));
    CHECK(column.values() == Ints{12, 10});
    OK(wholememory_scatter(ids, ids, table, nullptr, stream));
    CHECK(table.values() == Ints{0, 11, 2});
    const Local none(kInt, {});
    OK(wholememory_gather(table, none, none, nullptr, stream));
    OK(wholememory_gather(none, none, none, nullptr, stream));
  }
}

ON_ONE_RANK(the_host_waits_for_what_the_stream_is_writing) {
  const Local table(kInt, {10, 11, 12}, kOnHost);
  const Local late(kInt, {2, 1});
  const Local ids(kInt, {0, 0}, WHOLEMEMORY_MA_PINNED);
  const Local out(kInt, {0, 0}, kOnHost);
  copy_later(ids.memory.ptr, late.memory.ptr, 8);
  OK(wholememory_gather(table, ids, out, nullptr, stream));
  CHECK(out.values() == Ints{12, 11});
}

ALSO_ACROSS_HOSTS(a_wrong_gather_or_scatter_fails_on_all_ranks_that_take_part) {
  const Shared table(describe(kInt, {4, 2}), series(8), kDistributed, WHOLEMEMORY_ML_DEVICE);
  const Local good_ids(kInt, {1});
  const Local good_rows(describe(kInt, {1, 2}), {50, 51});
  const auto both_fail = [&](int code, const char* text, wholememory_tensor_t ids,
                             wholememory_tensor_t rows) {
    trace(text);
    const bool odd = rank == ranks - 1;
    const Local skipped(kInt, {-1});
    if (odd || is_across_hosts) {
      check_code(
          wholememory_gather(table, odd ? ids : skipped, odd ? rows : good_rows, nullptr, stream),
          code, text, __FILE__, __LINE__);
    }
    check_code(
        wholememory_scatter(odd ? rows : good_rows, odd ? ids : skipped, table, nullptr, stream),
        code, text, __FILE__, __LINE__);
  };
  both_fail(WHOLEMEMORY_INVALID_INPUT, "got 4", Local(kLong, {4}), good_rows);
  both_fail(WHOLEMEMORY_INVALID_INPUT, "got NULL", nullptr, good_rows);
  both_fail(WHOLEMEMORY_INVALID_INPUT, "over NULL", good_ids, Local(describe(kInt, {1, 2}), {}));
  both_fail(WHOLEMEMORY_INVALID_INPUT, "width", good_ids, Local(describe(kInt, {1, 3}), {0, 0, 0}));
  both_fail(WHOLEMEMORY_INVALID_INPUT, "1-D", good_rows, good_rows);
  both_fail(WHOLEMEMORY_LOGIC_ERROR, "float32", good_ids, Local(describe(kFloat, {1, 2}), {0, 0}));
  both_fail(WHOLEMEMORY_LOGIC_ERROR, "int16", Local(WHOLEMEMORY_DT_INT16, {1}), good_rows);
  both_fail(WHOLEMEMORY_LOGIC_ERROR, "one row per index", Local(kInt, {1, 2}), good_rows);
  if (is_across_hosts) both_fail(WHOLEMEMORY_INVALID_INPUT, "on this host", good_ids, table);
  CHECK(table.holds(series(8)) && good_rows.values() == Ints{50, 51});
}

/// The default callbacks, with a record of their calls.
struct Recorder : wholememory_env_func_t {
  struct Group {
    std::string* calls;
    char name;
  };

  std::string calls;
  Group scratch{&calls, 't'};
  Group outputs{&calls, 'o'};

  static const wholememory_temp_memory_func_t& note(void* global, const std::string& call) {
    const auto* group = static_cast<Group*>(global);
    *group->calls += group->name + ("." + call + " ");
    return wholememory::get_default_env_func()->temporary_fns;
  }

  static void* allocate(Description* desc, wholememory_memory_allocation_type_t type, void* context,
                        void* global) {
    return note(global, "malloc" + std::to_string(type)).malloc_fn(desc, type, context, nullptr);
  }

  static void release(void* context, void* global) {
    note(global, "free").free_fn(context, nullptr);
  }

  Recorder() : wholememory_env_func_t{} {
    temporary_fns = {[](void** context, void* global) {
                       note(global, "create").create_memory_context_fn(context, nullptr);
                     },
                     [](void* context, void* global) {
                       note(global, "destroy").destroy_memory_context_fn(context, nullptr);
                     },
                     allocate, release, &scratch};
    output_fns = {allocate, release, &outputs};
  }
};

void* no_memory(Description* /*desc*/, wholememory_memory_allocation_type_t /*type*/,
                void* /*context*/, void* /*global*/) {
  return nullptr;
}

ON_ONE_RANK(the_env_test_uses_each_callback_in_order) {
  for (int number = 1; number <= 8; ++number) {
    const auto dtype = static_cast<wholememory_dtype_t>(number);
    const Local input(dtype, {10, 20});
    const Local fixed(describe(dtype, {3, 2}, 3, 1), Ints(9, 7));
    Recorder env;
    std::vector<Output> outputs(3);
    OK(wholememory_env_test_op(input, fixed, &outputs[0], &outputs[2], &outputs[1], 3, &env,
                               stream));
    CHECK(env.calls == "t.create t.malloc1 o.malloc1 o.malloc3 o.malloc2 t.free t.destroy ");
    CHECK(fixed.values() == Ints{7, 10, 20, 7, 11, 21, 7, 12, 22});
    for (int kind = 1; kind <= 3; ++kind) {
      const Output& output = outputs[kind - 1];
      CHECK(output.desc.dim == 2 && output.desc.sizes[1] == 2 && output.desc.strides[0] == 3 &&
            output.desc.storage_offset == 0);
      CHECK(output.allocation_type == kind && kind_of(output.ptr) == (gpus > 0 ? kind : kOnHost));
      const auto* last_row =
          static_cast<char*>(output.ptr) + (6 * wholememory_dtype_get_element_size(dtype));
      CHECK(read(output.ptr, dtype, 2) == Ints{10, 20} && read(last_row, dtype, 2) == Ints{12, 22});
    }
  }
  const Local input(kInt, {1});
  const Local fixed(describe(kInt, {1, 1}), {0});
  Output output;
  Recorder env;
  const auto run = [&](wholememory_tensor_t from, int64_t count) {
    return wholememory_env_test_op(from, fixed, nullptr, nullptr, &output, count, &env, stream);
  };
  FAILS(INVALID_INPUT, "(2, 1)", run(input, 2));
  FAILS(INVALID_INPUT, "int64", run(Local(kLong, {1}), 1));
  env.output_fns.malloc_fn = no_memory;
  FAILS(OUT_OF_MEMORY, "malloc_fn", run(input, 1));
  env.output_fns.malloc_fn = [](auto...) -> void* { throw 1; };  // NOLINT(bugprone-std-*)
  FAILS(UNKNOW_ERROR, "callback", run(input, 1));
  CHECK(env.calls == "t.create t.malloc1 t.free t.destroy t.create t.malloc1 t.free t.destroy ");
  env.temporary_fns.free_fn = nullptr;
  FAILS(INVALID_INPUT, "free_fn", run(input, 1));
}

ON_ONE_RANK(the_cached_env_reuses_memory_of_the_same_kind) {
  const auto& functions = wholememory::get_cached_env_func()->output_fns;
  Description desc = describe(kInt, {100});
  wholememory::default_memory_context_t context{};
  const auto cycle = [&](wholememory_memory_allocation_type_t type) {
    void* data = functions.malloc_fn(&desc, type, &context, nullptr);
    CHECK(data != nullptr && data == context.ptr && kind_of(data) == (gpus > 0 ? type : kOnHost));
    write(data, kInt, series(100));
    functions.free_fn(&context, nullptr);
    return data;
  };
  void* first = cycle(WHOLEMEMORY_MA_DEVICE);
  const Local uncached(kInt, series(128));
  CHECK(uncached.memory.ptr != first && (cycle(WHOLEMEMORY_MA_PINNED) != first || gpus == 0));
  CHECK(cycle(WHOLEMEMORY_MA_DEVICE) == first && context.ptr == nullptr);
  wholememory::drop_cached_env_func_cache();
  context.ptr = first;
  functions.free_fn(&context, nullptr);
  CHECK(take_log().find("freed") != std::string::npos);
  CHECK(functions.malloc_fn(&desc, WHOLEMEMORY_MA_NONE, &context, nullptr) == nullptr);
  CHECK(functions.malloc_fn(nullptr, WHOLEMEMORY_MA_HOST, &context, nullptr) == nullptr);
  CHECK(functions.malloc_fn(&desc, WHOLEMEMORY_MA_HOST, nullptr, nullptr) == nullptr);
}

ON_ONE_RANK(random_numbers_are_wholegraphs) {
  const std::vector<Ints> ints{{565663470, 1096742736, 357083581},
                               {361257055, 1510115443, 1723134838}};
  const Ints longs{4710474183811225326, 6485896443378292831};
  const std::vector<double> floats{-1.2037407, -1.3407638,  -0.8022240,
                                   -0.7274463, -0.04842734, -0.03560914};
  for (const int i : {0, 1}) {
    const Local narrow(kInt, Ints(3), kOnHost);
    const Local wide(describe(kLong, {1}, 0, 1), Ints(2), kOnHost);
    const Local real(kFloat, Ints(3), kOnHost);
    OK(generate_random_positive_int_cpu(42, 54 * i, narrow));
    OK(generate_random_positive_int_cpu(42, 54 * i, wide));
    OK(generate_exponential_distribution_negative_float_cpu(42, 54 * i, real));
    CHECK(narrow.values() == ints[i] && wide.values() == Ints{0, longs[i]});
    for (int k = 0; k < 3; ++k)
      CHECK(std::abs((static_cast<float*>(real.memory.ptr)[k] / floats[(3 * i) + k]) - 1) < 1e-6);
    FAILS(INVALID_INPUT, "float32", generate_random_positive_int_cpu(0, 0, real));
    FAILS(INVALID_INPUT, "int32",
          generate_exponential_distribution_negative_float_cpu(0, 0, narrow));
  }
  OK(generate_random_positive_int_cpu(-1, -1, Local(kInt, {})));
  if (gpus > 0)
    FAILS(INVALID_INPUT, "host", generate_random_positive_int_cpu(0, 0, Local(kInt, {0})));
}

ALSO_ACROSS_HOSTS(samples_are_wholegraphs_in_every_memory) {
  constexpr int64_t kFar = int64_t{1} << 40;  // No narrower than the columns, whatever the centres.
  Ints weights(103);
  weights[4] = weights[60] = 5;
  for_each_memory([&](auto type, auto location) {
    // Node 0 has 100 edges and node 1 has two. The views skip an entry.
    const Shared all_row_ptr(describe(kLong, {4}), {-7, 0, 100, 102}, type, location);
    const Shared all_columns(describe(kLong, {103}), series(103, kFar - 1), type, location);
    const Shared all_weights(describe(ranks % 2 == 0 ? kFloat : WHOLEMEMORY_DT_DOUBLE, {103}),
                             weights, kDistributed, location);
    if (rank != ranks - 1 && !is_across_hosts) return;  // Sampling is then not collective.
    const View row_ptr(all_row_ptr, {1}, {-1});
    const View columns(all_columns, {1}, {-1});
    const int kind = 1 + ((ranks + type) % 3);
    const Local offsets(kInt, Ints(4), kind);
    Recorder env;
    std::vector<Output> out(5);
    OK(wholegraph_csr_unweighted_sample_without_replacement(
        row_ptr, columns, Local(kInt, {0, 0, 1}, kind), 5, offsets, &out[0], &out[1], &out[2], 42,
        &env, stream));
    Ints edges{70, 92, 68, 27, 7, 56, 60, 61, 34, 62, 100, 101};
    CHECK(offsets.values() == Ints{0, 5, 10, 12} && out[2].values() == edges);
    CHECK(out[1].values() == Ints{0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 2, 2});
    for (int64_t& edge : edges) edge += kFar;
    CHECK(out[0].values() == edges && out[1].desc.dtype == kInt && out[2].desc.dtype == kLong);
    CHECK(env.calls == "o.malloc1 o.malloc1 o.malloc1 ");

    OK(wholegraph_csr_weighted_sample_without_replacement(
        row_ptr, columns, View(all_weights, {1}, {-1}), Local(kLong, {1, 0, 1}, kind), 2, offsets,
        &out[3], nullptr, &out[4], 42, &env, stream));
    edges = out[4].values();
    std::sort(edges.begin() + 2, edges.begin() + 4);
    CHECK(edges == Ints{100, 101, 3, 59, 100, 101} && out[3].values()[1] == kFar + 101 &&
          env.calls.size() == 50);
  });
}

ON_ONE_RANK(samplers_check_their_arguments_and_take_empty_ones) {
  const Local row_ptr(kLong, {0, 3});
  const Local columns(kInt, {5, 6, 7});
  const Local center(kInt, {0});
  const Local two(kInt, {9, 9});
  Recorder env;
  Output out;
  const auto sample = [&](wholememory_tensor_t rows, wholememory_tensor_t centers,
                          wholememory_tensor_t offsets, void* context) {
    return wholegraph_csr_unweighted_sample_without_replacement(
        rows, columns, centers, 0, offsets, context, nullptr, nullptr, 1, &env, stream);
  };
  const auto weigh = [&](wholememory_tensor_t weights) {
    return wholegraph_csr_weighted_sample_without_replacement(
        row_ptr, columns, weights, center, 1, two, &out, nullptr, nullptr, 1, &env, stream);
  };
  FAILS(LOGIC_ERROR, "row pointer", sample(two, center, two, &out));
  FAILS(LOGIC_ERROR, "offsets", sample(row_ptr, center, row_ptr, &out));
  FAILS(INVALID_INPUT, "2 entries", sample(row_ptr, center, columns, &out));
  FAILS(INVALID_INPUT, "got 1", sample(row_ptr, Local(kInt, {1}), two, &out));
  FAILS(INVALID_INPUT, "got -1", sample(row_ptr, Local(kInt, {-1}), two, &out));
  FAILS(INVALID_INPUT, "1-D", sample(row_ptr, Local(describe(kInt, {1, 1}), {0}), two, &out));
  FAILS(INVALID_INPUT, "one weight", weigh(Local(kFloat, {1, 1})));
  FAILS(INVALID_VALUE, "got -2", weigh(Local(kFloat, {1, -2, 1})));
  CHECK(env.calls.empty() && two.values() == Ints{9, 9});
  OK(sample(row_ptr, center, two, &out));
  CHECK(out.values() == Ints{5, 6, 7} && out.desc.dtype == kInt);

  const Local one(kInt, {9});
  Output empty;
  OK(sample(row_ptr, Local(kInt, {}), one, &empty));
  CHECK(one.values() == Ints{0} && empty.values().empty() && env.calls == "o.malloc1 o.malloc1 ");
  env.output_fns.malloc_fn = no_memory;
  OK(sample(row_ptr, Local(kInt, {}), one, &empty));
  FAILS(OUT_OF_MEMORY, "got NULL", sample(row_ptr, center, two, &out));
}

ON_ONE_RANK(append_unique_and_self_loops) {
  for (int kind = 1; kind <= 3; ++kind) {
    for (const auto dtype : {kInt, kLong}) {
      const Local targets(dtype, {8, 3}, kind);
      const Local neighbors(dtype, {5, 3, -1, 5}, kind);
      const Local mapping(kInt, Ints(4), kind);
      const Local absent(Description{{}, {}, 0, 0, kInt}, {});
      const Local none(dtype, {});
      Recorder env;
      std::vector<Output> out(4);
      OK(graph_append_unique(targets, neighbors, &out[0], mapping, &env, stream));
      CHECK(out[0].values() == Ints{8, 3, 5, -1} && out[0].desc.dtype == dtype &&
            mapping.values() == Ints{2, 1, 3, 2});
      OK(graph_append_unique(none, neighbors, &out[1], absent, &env, stream));
      OK(graph_append_unique(targets, none, &out[2], nullptr, &env, stream));
      OK(graph_append_unique(none, none, &out[3], Local(kInt, {}), &env, stream));
      CHECK(out[1].values() == Ints{5, 3, -1} && out[2].values() == Ints{8, 3} &&
            out[3].values().empty());
      FAILS(INVALID_INPUT, "2 entries",
            graph_append_unique(targets, targets, &out[0], mapping, &env, stream));
      FAILS(INVALID_INPUT, "int32",
            graph_append_unique(targets, targets, &out[0], Local(kLong, {0, 0}), &env, stream));
      FAILS(LOGIC_ERROR, "like the targets",
            graph_append_unique(targets, Local(dtype == kInt ? kLong : kInt, {1}), &out[0], nullptr,
                                &env, stream));
      CHECK(env.calls == "o.malloc1 o.malloc1 o.malloc1 o.malloc1 ");

      const Local row_ptr(dtype, {0, 0, 2}, kind);
      const Local new_row_ptr(dtype, Ints(3), kind);
      const Local new_columns(dtype, Ints(4), kind);
      OK(csr_add_self_loop(row_ptr, targets, new_row_ptr, new_columns, stream));
      CHECK(new_row_ptr.values() == Ints{0, 1, 4} && new_columns.values() == Ints{0, 1, 8, 3});
      FAILS(INVALID_INPUT, "3 and 4 entries",
            csr_add_self_loop(row_ptr, targets, new_row_ptr, new_row_ptr, stream));
      OK(csr_add_self_loop(Local(dtype, {0}, kind), none, Local(dtype, {5}, kind), none, stream));
    }
  }
}

}  // namespace
}  // namespace test
