#pragma once

namespace hopstore {

/// Two arrays of one size, of which `current` holds the data.
template <typename Word>
struct Buffers {
  Word* current;
  Word* spare;
};

}  // namespace hopstore
