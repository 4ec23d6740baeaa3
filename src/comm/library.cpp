#include "comm/library.h"

#include <dlfcn.h>

#include <cstdlib>

#include "core/message.h"
#include "hopstore/error.h"

namespace hopstore::comm {
namespace {

std::string file_holding(const void* address) {
  Dl_info info{};
  return dladdr(address, &info) != 0 && info.dli_fname != nullptr ? info.dli_fname : "";
}

void* already_loaded(const Library::Search& search) {
  if (const void* symbol = dlsym(RTLD_DEFAULT, search.symbol)) {
    void* handle = dlopen(file_holding(symbol).c_str(), RTLD_NOW | RTLD_NOLOAD);
    return handle != nullptr ? handle : dlopen(nullptr, RTLD_NOW);  // It is in the program itself.
  }
  for (const std::string& name : search.loaded) {
    if (void* handle = dlopen(name.c_str(), RTLD_NOW | RTLD_NOLOAD)) return handle;
  }
  return nullptr;
}

}  // namespace

std::string environment(const char* name) {
  const char* text = std::getenv(name);
  return text == nullptr ? "" : text;
}

Library::Library(std::string_view op, const Search& search) {
  const std::string named = environment(search.variable);
  if (named == "none") {
    throw Unsupported(message(op, "Expected ", search.engine, ", got ", search.variable, "=none."));
  }
  if (named.empty()) handle_ = already_loaded(search);
  std::string failures;
  for (const std::string& file : named.empty() ? search.files : std::vector{named}) {
    if (handle_ != nullptr) break;
    handle_ = dlopen(file.c_str(), RTLD_NOW | (search.is_global ? RTLD_GLOBAL : RTLD_LOCAL));
    path_ = file;
    if (handle_ != nullptr) break;
    const std::string why = dlerror();
    const bool is_absent = why.starts_with(file + ": cannot open shared object file");
    failures.append(failures.empty() ? "" : ", ") += is_absent ? file : why;
  }
  if (handle_ == nullptr) {
    throw Unsupported(message(op, "Expected a library of ", search.engine, ", got none (tried ",
                              failures, "). ", search.variable, " names one."));
  }
  path_ = file_holding(require(op, search.symbol));
}

void* Library::find(const char* name) const {
  return dlsym(handle_, name);
}

void* Library::variable(const char* name) const {
  void* first = dlsym(RTLD_DEFAULT, name);
  return first != nullptr ? first : find(name);
}

void* Library::require(std::string_view op, const char* name) const {
  if (void* symbol = find(name)) return symbol;
  throw Unsupported(
      message(op, "Expected a library that has ", name, ", got ", path_, ", which does not."));
}

}  // namespace hopstore::comm
