#pragma once

#include "hopstore/array.h"
#include "hopstore/table_view.h"
#include "kernels/aggregate.h"

namespace hopstore::cpu {

/// Fills the dense `out`, of float32 or float64, in parallel. `layout` is as for `gather`.
void aggregate(const TableView& table, const ArrayView& layout, const Segments& segments,
               const ArrayView& out);

}  // namespace hopstore::cpu
