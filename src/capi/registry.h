#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "capi/guard.h"

namespace hopstore::capi {

/// Counts the objects of all kinds, so that one kind's name is never another's.
inline std::atomic<std::uintptr_t> names_given{0};

/// The live objects of one kind. The pointer that C knows one by is a serial number that is never
/// followed or used again, so a stale one is always recognised. Thread-safe.
template <typename Name, typename Object>
class Registry {
 public:
  /// Never destroyed, since C may call from its exit handlers.
  static Registry& instance() {
    static auto* const registry = new Registry;
    return *registry;
  }

  Name add(std::shared_ptr<Object> object) {
    const auto name = reinterpret_cast<Name>(++names_given * 16);  // NOLINT(*-no-int-to-ptr)
    const std::scoped_lock lock(mutex_);
    objects_.emplace(name, std::move(object));
    return name;
  }

  /// Null if there is none.
  std::shared_ptr<Object> find(Name name) {
    const std::scoped_lock lock(mutex_);
    const auto found = objects_.find(name);
    return found == objects_.end() ? nullptr : found->second;
  }

  /// `what` describes the argument.
  /// @throws std::invalid_argument if there is none.
  std::shared_ptr<Object> get(Op op, Name name, const char* what = Object::kWhat) {
    if (auto object = find(given(op, what, name))) return object;
    throw std::invalid_argument(
        message(op, "Expected ", what, ", got one that was destroyed or never made."));
  }

  /// Returns the object, if there was one, so that it dies outside the lock.
  std::shared_ptr<Object> remove(Name name) {
    const std::scoped_lock lock(mutex_);
    const auto node = objects_.extract(name);
    return node ? node.mapped() : nullptr;
  }

  /// Oldest first.
  std::vector<Name> names() {
    const std::scoped_lock lock(mutex_);
    std::vector<Name> all;
    all.reserve(objects_.size());
    for (const auto& entry : objects_) all.push_back(entry.first);
    return all;
  }

  std::size_t size() {
    const std::scoped_lock lock(mutex_);
    return objects_.size();
  }

 private:
  std::mutex mutex_;
  std::map<Name, std::shared_ptr<Object>> objects_;
};

}  // namespace hopstore::capi
