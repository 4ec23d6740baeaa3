// The ready-made allocation callbacks.
#include <bit>
#include <cstdlib>
#include <map>
#include <mutex>
#include <utility>

#include "capi/guard.h"
#include "memory/gpu_runtime.h"
#include "wholememory/env_func_ptrs.h"

namespace hopstore::capi {
namespace {

using Context = wholememory_default_memory_context_t;

/// Blocks that are alike in this can stand in for each other.
struct BlockClass {
  int gpu = -1;
  bool is_pinned = false;
  std::size_t bytes = 0;

  auto operator<=>(const BlockClass&) const = default;

  [[nodiscard]] std::byte* allocate(Op op) const {
    const auto size = static_cast<std::int64_t>(bytes);
    if (gpu >= 0) return gpu::allocate(op, Device::gpu(gpu), size);
    if (is_pinned) return gpu::allocate_host(op, size);
    if (void* data = std::malloc(bytes)) return static_cast<std::byte*>(data);
    throw OutOfMemory(message(op, "Wanted ", bytes, " bytes, which the host does not have."));
  }

  void release(std::byte* data) const {
    if (gpu < 0) return is_pinned ? gpu::release_host(data) : std::free(data);
    gpu::drain(Device::gpu(gpu));
    gpu::release(Device::gpu(gpu), data);
  }
};

class Blocks {
 public:
  /// Never destroyed, since C may call from its exit handlers.
  static Blocks& instance() {
    static auto* const blocks = new Blocks;
    return *blocks;
  }

  std::byte* take(Op op, const BlockClass& kind, bool reuse) {
    std::unique_lock lock(mutex_);
    const auto kept = reuse ? idle_.extract(kind) : decltype(idle_)::node_type();
    lock.unlock();
    std::byte* data = nullptr;
    try {
      data = kept ? kept.mapped() : kind.allocate(op);
    } catch (const OutOfMemory&) {
      drop_idle();
      data = kind.allocate(op);
    }
    lock.lock();
    used_.insert_or_assign(data, kind);  // A program may have given the last one here to cudaFree.
    return data;
  }

  void give_back(Op op, std::byte* data, bool keep) {
    std::unique_lock lock(mutex_);
    const auto block = used_.extract(data);
    if (!block) {
      throw std::invalid_argument(message(op, "Expected a context with memory of these callbacks, ",
                                          "got one whose memory is freed or another's."));
    }
    if (keep) idle_.emplace(block.mapped(), data);
    lock.unlock();
    if (!keep) block.mapped().release(data);
  }

  void drop_idle() {
    std::unique_lock lock(mutex_);
    const auto idle = std::exchange(idle_, {});
    lock.unlock();
    for (const auto& [kind, data] : idle) kind.release(data);
  }

 private:
  std::mutex mutex_;
  std::map<std::byte*, BlockClass> used_;
  std::multimap<BlockClass, std::byte*> idle_;
};

void empty_context(Context& context) {
  context = {};
  wholememory_initialize_tensor_desc(&context.desc);
}

Context& context_of(Op op, void* context) {
  return *static_cast<Context*>(given(op, "a context", context));
}

void create_context(void** context, void* /*global*/) {
  clear(context);
  guarded("create_memory_context_fn", [&](Op op) {
    void*& result = output(op, context);
    result = new Context;
    empty_context(context_of(op, result));
  });
}

void destroy_context(void* context, void* /*global*/) {
  delete static_cast<Context*>(context);
}

template <bool kCached>
void* fill_context(wholememory_tensor_description_t* description,
                   wholememory_memory_allocation_type_t type, void* slot, void* /*global*/) {
  return or_zero("malloc_fn", [&](Op op) {
    Context& context = context_of(op, slot);
    wholememory_tensor_description_t wanted = *given(op, "a description", description);
    empty_context(context);
    const std::int64_t bytes = wholememory_get_memory_size_from_tensor(&wanted);
    if (bytes < 0 || bytes > std::int64_t{1} << 62 || type < WHOLEMEMORY_MA_DEVICE ||
        type > WHOLEMEMORY_MA_PINNED) {
      throw std::invalid_argument(message(op, "Expected 0 to 2^62 bytes and an allocation type of ",
                                          "1 to 3, got ", bytes, " and ", type, "."));
    }
    const auto size = static_cast<std::size_t>(bytes > 0 ? bytes : 1);
    BlockClass kind{.bytes = kCached ? std::bit_ceil(size) : size};
    if (type == WHOLEMEMORY_MA_DEVICE && num_gpus() > 0) kind.gpu = current_gpu(op).index;
    kind.is_pinned = type == WHOLEMEMORY_MA_PINNED && num_gpus() > 0;
    context = {wanted, type, Blocks::instance().take(op, kind, kCached)};
    return context.ptr;
  });
}

template <bool kCached>
void free_context(void* slot, void* /*global*/) {
  guarded("free_fn", [&](Op op) {
    Context& context = context_of(op, slot);
    auto* data = static_cast<std::byte*>(context.ptr);
    empty_context(context);
    if (data != nullptr) Blocks::instance().give_back(op, data, kCached);
  });
}

template <bool kCached>
constinit wholememory_env_func_t callbacks{
    {create_context, destroy_context, fill_context<kCached>, free_context<kCached>, nullptr},
    {fill_context<kCached>, free_context<kCached>, nullptr}};

}  // namespace
}  // namespace hopstore::capi

using namespace hopstore::capi;

wholememory_env_func_t* wholememory_get_default_env_func() {
  return &callbacks<false>;
}

wholememory_env_func_t* wholememory_get_cached_env_func() {
  return &callbacks<true>;
}

void wholememory_drop_cached_env_func_cache() {
  guarded(__func__, [](Op) { Blocks::instance().drop_idle(); });
}
