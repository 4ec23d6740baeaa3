#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace hopstore::comm {

/// An engine's shared library, which is never unloaded.
class Library {
 public:
  struct Search {
    const char* engine;               ///< For errors.
    const char* variable;             ///< If set, it names the file and nothing else is tried.
    const char* symbol;               ///< One that tells that the process has the library.
    std::vector<std::string> loaded;  ///< Names under which it may have it privately.
    std::vector<std::string> files;   ///< What to load otherwise, best first.
    bool is_global = false;           ///< Whether libraries that are loaded later see it.
  };

  /// @throws Unsupported that says what was tried.
  Library(std::string_view op, const Search& search);

  [[nodiscard]] const std::string& path() const { return path_; }

  /// Null if there is none.
  [[nodiscard]] void* find(const char* name) const;

  /// The variable that the library itself uses, which is the program's copy if that has one.
  [[nodiscard]] void* variable(const char* name) const;

  /// @throws Unsupported if there is none.
  template <typename Function>
  void bind(std::string_view op, Function*& function, const char* name) const {
    function = reinterpret_cast<Function*>(require(op, name));
  }

 private:
  [[nodiscard]] void* require(std::string_view op, const char* name) const;

  void* handle_ = nullptr;
  std::string path_;
};

/// The value of an environment variable, or "".
[[nodiscard]] std::string environment(const char* name);

}  // namespace hopstore::comm
