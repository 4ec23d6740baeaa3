#include "hopstore/system.h"

#include <fstream>

#include "core/machine.h"
#include "hopstore/region.h"
#include "memory/pages.h"

namespace hopstore {
namespace {

bool private_huge_pages() {
  std::string modes;
  std::getline(std::ifstream("/sys/kernel/mm/transparent_hugepage/enabled"), modes);
  return huge_pages_wanted() && !modes.empty() && modes.find("[never]") == std::string::npos;
}

bool shared_huge_pages() {
  try {
    return collapse_to_huge_pages(Region::create_shared("system_info", kHugePage)->data(),
                                  kHugePage);
  } catch (const std::exception&) {  // As under a small `ulimit -f`.
    return false;
  }
}

}  // namespace

SystemInfo system_info() {
  return {
      .version = HOPSTORE_VERSION,
      .compiler = HOPSTORE_COMPILER,
      .vector_unit = use_avx2() ? "avx2" : "portable",
      .usable_cores = usable_cores(),
      .available_bytes = available_memory(),
      .private_huge_pages = private_huge_pages(),
      .shared_huge_pages = shared_huge_pages(),
  };
}

}  // namespace hopstore
