#include "comm/failure.h"

#include <array>
#include <stdexcept>
#include <system_error>

#include "core/message.h"
#include "core/portable.h"
#include "hopstore/error.h"

namespace hopstore::comm {
namespace {

struct Type {
  bool (*matches)(const std::exception* error);
  std::exception_ptr (*make)(const std::string& text, int code);
};

template <typename Caught, typename Thrown = Caught>
constexpr Type kType{
    [](const std::exception* error) { return dynamic_cast<const Caught*>(error) != nullptr; },
    [](const std::string& text, int code) {
      if constexpr (std::is_same_v<Thrown, std::system_error>) {
        return std::make_exception_ptr(RelayedSystemError(code, text));
      } else {
        return std::make_exception_ptr(Thrown(text));
      }
    }};

// A type comes before its base.
constexpr std::array kTypes{
    kType<TypeError>,         kType<std::invalid_argument>,
    kType<std::out_of_range>, kType<std::domain_error>,
    kType<std::logic_error>,  kType<std::bad_alloc, OutOfMemory>,
    kType<std::system_error>, kType<GpuError>,
    kType<Unsupported>,       kType<std::exception, CommError>,
};

struct Head {
  int type;
  int code;
  int depth;
};

}  // namespace

std::string pack_failure(const std::exception_ptr& failure, int depth) {
  Head head{static_cast<int>(kTypes.size()) - 1, 0, depth};
  std::string text = "An exception of an unknown type.";
  try {
    std::rethrow_exception(failure);
  } catch (const std::exception& error) {
    text = error.what();
    for (head.type = 0; !kTypes[head.type].matches(&error);) ++head.type;
    if (const auto* system = dynamic_cast<const std::system_error*>(&error)) {
      head.code = system->code().value();
    }
  } catch (...) {  // NOLINT(bugprone-empty-catch)
  }
  return std::string(reinterpret_cast<const char*>(&head), sizeof(head)) + text;
}

std::optional<Failure> outermost_failure(std::string_view op, std::span<const Parcel> parcels) {
  std::optional<Failure> found;
  for (const Parcel& parcel : parcels) {
    if (parcel.kind != Kind::kFailure) continue;
    const auto head = parcel.bytes.size() < sizeof(Head) ? Head{} : load<Head>(parcel.bytes.data());
    if (!in_range(head.type, kTypes.size()) || head.depth < 1) {
      throw CommError(message(op, "Expected rank ", &parcel - parcels.data(),
                              " to send the cause of its failure, got other bytes."));
    }
    if (found && found->depth <= head.depth) continue;
    const std::string text = message(op, "It failed on rank ", &parcel - parcels.data(), ": ",
                                     parcel.bytes.substr(sizeof(Head)));
    found = Failure{kTypes[head.type].make(text, head.code), head.depth};
  }
  return found;
}

}  // namespace hopstore::comm
