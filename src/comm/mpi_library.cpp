#include "comm/mpi_library.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <sstream>
#include <vector>

#include "comm/library.h"
#include "core/message.h"
#include "hopstore/error.h"

namespace hopstore::comm {
namespace {

constexpr std::size_t kLongestMpiText = 8192;

/// Where the libraries of the first mpiexec on the PATH are, as in a conda environment, or "".
std::string folder_of_mpiexec() {
  std::istringstream folders(environment("PATH"));
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (folder.starts_with('/') && access((folder + "/mpiexec").c_str(), X_OK) == 0)
      return folder + "/../lib/";
  }
  return "";
}

Library::Search mpi_search(Launcher launcher) {
  // A library of the other family would not hear the launcher. Slurm's PMIx serves either.
  const std::vector<std::string> all{"libmpi.so.40", "libmpi.so.12", "libmpich.so.12"};
  const std::vector names(all.begin() + (launcher == Launcher::kPmi ? 1 : 0),
                          launcher == Launcher::kOpenMpi ? all.begin() + 1 : all.end());
  std::vector<std::string> files;
  if (const std::string folder = folder_of_mpiexec(); !folder.empty()) {
    for (const std::string& name : names) {
      if (access((folder + name).c_str(), R_OK) == 0) files.push_back(folder + name);
    }
  }
  files.insert(files.end(), names.begin(), names.end());
  files.emplace_back("libmpi.so");
  // Open MPI's plugins look for its symbols globally.
  return {"MPI", "HOPSTORE_MPI_LIBRARY", "PMPI_Init_thread", all, files, true};
}

/// The first line of MPI's text, with single spaces.
std::string headline(const std::string& text) {
  std::istringstream words(text.substr(0, text.find('\n')));
  std::string line;
  for (std::string word; words >> word;) line.append(line.empty() ? "" : " ") += word;
  return line;
}

}  // namespace

Mpi::Mpi(std::string_view op, Launcher launcher) {
  const Library library(op, mpi_search(launcher));
  path = library.path();
  int (*get_version)(char* text, int* length) = nullptr;
  library.bind(op, get_version, "MPI_Get_library_version");
  std::array<char, kLongestMpiText + 1> text{};
  int length = 0;
  get_version(text.data(), &length);
  const std::string whole = text.data();
  version = headline(whole.substr(0, whole.find(',')));

  const auto mentions = [&](const char* name) { return whole.find(name) != std::string::npos; };
  if (library.find("ompi_mpi_comm_world") != nullptr) {
    const auto object = [&](const char* name) {
      return reinterpret_cast<MpiHandle>(library.variable(name));
    };
    comm_world = object("ompi_mpi_comm_world");
    comm_self = object("ompi_mpi_comm_self");
    byte = object("ompi_mpi_byte");
    errors_return = object("ompi_mpi_errors_return");
    any_source = -1;
  } else if (std::ranges::any_of(std::array{"MPICH", "MVAPICH", "Intel(R) MPI"}, mentions) &&
             path.find("mpi_abi") == std::string::npos) {
    comm_world = 0x44000000;
    comm_self = 0x44000001;
    byte = 0x4c00010d;
    errors_return = 0x54000001;
    no_status = 1;
    any_source = -2;
  } else {
    throw Unsupported(message(op, "Expected an MPI with the ABI of Open MPI or of MPICH, got ",
                              version, " in ", path, "."));
  }

  library.bind(op, initialized, "MPI_Initialized");
  library.bind(op, finalized, "MPI_Finalized");
  library.bind(op, init_thread, "MPI_Init_thread");
  library.bind(op, query_thread, "MPI_Query_thread");
  library.bind(op, finalize, "MPI_Finalize");
  library.bind(op, abort, "MPI_Abort");
  library.bind(op, error_string, "MPI_Error_string");
  library.bind(op, comm_rank, "MPI_Comm_rank");
  library.bind(op, comm_size, "MPI_Comm_size");
  library.bind(op, comm_idup, "MPI_Comm_idup");
  library.bind(op, comm_set_errhandler, "MPI_Comm_set_errhandler");
  library.bind(op, comm_create_keyval, "MPI_Comm_create_keyval");
  library.bind(op, comm_set_attr, "MPI_Comm_set_attr");
  library.bind(op, isend, "MPI_Isend");
  library.bind(op, irecv, "MPI_Irecv");
  library.bind(op, ibarrier, "MPI_Ibarrier");
  library.bind(op, test, "MPI_Test");
  library.bind(op, cancel, "MPI_Cancel");
}

void Mpi::check(std::string_view op, const char* name, int code) const {
  if (code == 0) return;
  std::array<char, kLongestMpiText + 1> text{};
  int length = 0;
  error_string(code, text.data(), &length);
  throw CommError(message(op, "Expected ", name, " to succeed, got: ", headline(text.data())));
}

}  // namespace hopstore::comm
