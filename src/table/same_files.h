#pragma once

#include <span>
#include <string_view>

#include "hopstore/comm.h"
#include "hopstore/files.h"

namespace hopstore {

/// Collective. Hosts may keep their copies in different folders, so across hosts only the files'
/// own names and their rows are compared.
/// @throws std::invalid_argument on every rank, unless all list the same files.
void require_same_files(std::string_view op, const Communicator& comm,
                        std::span<const RowFile> files);

}  // namespace hopstore
