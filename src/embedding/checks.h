#pragma once

#include <string_view>

#include "hopstore/embedding.h"

namespace hopstore {

/// @throws TypeError or std::invalid_argument unless `table` is as hopstore/embedding.h says, and
/// holds floats of at most 32 bits in dense, aligned and writable rows.
void require_learnable(std::string_view op, const Communicator& comm, const Table& table);

}  // namespace hopstore
