// Memory straight from the system, on huge pages where it is large enough to fill them.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tercel {

class Pages {
 public:
  Pages() = default;
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages();

  // Grows to at least `size_bytes`, without keeping the contents. Throws std::runtime_error if it cannot.
  void Grow(uint64_t size_bytes);
  char* data() const { return data_; }

 private:
  void* mapping_ = nullptr;
  size_t mapped_bytes_ = 0;
  char* data_ = nullptr;
  size_t size_bytes_ = 0;
};

}  // namespace tercel
