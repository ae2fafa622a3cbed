#include "runtime/pages.h"

#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>
#include <stdexcept>
#include <string>

namespace tercel {

#ifdef TERCEL_SANITIZE
// The sanitizer knows the bounds of heap blocks, but not those of mappings.
Pages::~Pages() { std::free(data_); }

void Pages::Grow(uint64_t size_bytes) {
  if (size_bytes <= size_bytes_) return;
  void* block = nullptr;
  if (posix_memalign(&block, 64, size_bytes)) throw std::runtime_error("not enough memory for the tensors");
  std::free(data_);
  data_ = static_cast<char*>(block);
  size_bytes_ = size_bytes;
}
#else
namespace {
constexpr size_t kHugePageBytes = size_t{2} << 20;

uint64_t RoundUpToHugePage(uint64_t value) {
  return (value + kHugePageBytes - 1) / kHugePageBytes * kHugePageBytes;
}
}  // namespace

Pages::~Pages() {
  if (mapping_) munmap(mapping_, mapped_bytes_);
}

void Pages::Grow(uint64_t size_bytes) {
  if (size_bytes <= size_bytes_) return;
  // Huge pages also spread evenly over the sets of a physically indexed L2.
  const bool huge = size_bytes >= kHugePageBytes / 8;
  if (huge) size_bytes = RoundUpToHugePage(size_bytes);
  const uint64_t mapped_bytes = size_bytes + (huge ? kHugePageBytes : 0);
  void* mapping = MAP_FAILED;
  if (mapped_bytes <= PTRDIFF_MAX)
    mapping = mmap(nullptr, mapped_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) {
    throw std::runtime_error("not enough memory for " + std::to_string(size_bytes >> 20) + " MiB of tensors");
  }
  if (mapping_) munmap(mapping_, mapped_bytes_);
  mapping_ = mapping;
  mapped_bytes_ = mapped_bytes;
  size_bytes_ = size_bytes;
  const auto address = reinterpret_cast<uintptr_t>(mapping);
  data_ = reinterpret_cast<char*>(huge ? RoundUpToHugePage(address) : address);
#ifdef MADV_HUGEPAGE
  if (huge) madvise(data_, size_bytes, MADV_HUGEPAGE);
#endif
}
#endif

}  // namespace tercel
