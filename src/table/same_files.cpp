#include "table/same_files.h"

#include <filesystem>
#include <sstream>
#include <string>

namespace hopstore {
namespace {

std::string describe_copies(std::span<const RowFile> files) {
  const auto describe_one = [](const RowFile& file) {
    return std::filesystem::path(file.path).filename().string() + " with " +
           std::to_string(file.rows) + " rows";
  };
  if (files.size() < 2) return files.empty() ? "no files" : describe_one(files[0]);
  std::string all;
  for (const RowFile& file : files) all.append(describe_one(file)).push_back('\0');
  std::ostringstream text;
  text << all.c_str() << " and " << files.size() - 1 << " more (list " << std::hex
       << std::hash<std::string>{}(all) << ")";
  return text.str();
}

}  // namespace

void require_same_files(std::string_view op, const Communicator& comm,
                        std::span<const RowFile> files) {
  comm.require_same(op, "files",
                    comm.num_hosts() > 1 ? describe_copies(files) : describe_files(files));
}

}  // namespace hopstore
