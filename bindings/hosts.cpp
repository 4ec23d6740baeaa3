// Tables and graphs across hosts.
#include "hopstore/hosts.h"

#include "bindings.h"
#include "graph/spread.h"

namespace hopstore::bindings {

void bind_hosts(nb::module_& module) {
  module.def("hosts_of", nb::overload_cast<const Table&>(&hosts_of), "table"_a);
  module.def(
      "cache_remote_rows",
      [](const Table& table, const Array& order, std::int64_t count, const Stream& stream) {
        cache_remote_rows(table, order, count, stream);
      },
      "table"_a, "order"_a, "count"_a, "stream"_a, WithoutGil());
  module.def("bytes_per_cached_row", &bytes_per_cached_row, "table"_a);
  module.def("num_cached_rows", &num_cached_rows, "table"_a);
  module.def("has_remote_cache", &has_remote_cache, "table"_a);
  module.def("likeliest_remote_rows", &likeliest_remote_rows, "table"_a, "graphs"_a, "count"_a,
             WithoutGil());
  module.def(
      "finish_epochs",
      [](bool serve, std::optional<double> patience) {
        finish_epochs(serve, patience ? std::optional(Seconds(*patience)) : std::nullopt);
      },
      "serve"_a, "patience"_a.none() = nb::none(), WithoutGil());

  module.def("weighted_across_hosts", &weighted_across_hosts, "op"_a, "name"_a, "graph"_a,
             "weights"_a, "stream"_a, WithoutGil());
  module.def("timed_across_hosts", &timed_across_hosts, "op"_a, "name"_a, "graph"_a, "times"_a,
             "of_sources"_a, "stream"_a, WithoutGil());
  module.def("enlarged_across_hosts", &enlarged_across_hosts, "op"_a, "graph"_a, "num_sources"_a,
             "num_nodes"_a, WithoutGil());
}

}  // namespace hopstore::bindings
