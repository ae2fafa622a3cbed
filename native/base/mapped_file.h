// A regular file, mapped read-only, so that all processes share its pages.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

namespace tercel {

// A saved plan cannot be used. The message completes "because".
struct Unusable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Nothing has been saved for this yet, which is no surprise if saving is on.
struct NotSaved : Unusable {
  using Unusable::Unusable;
};

class MappedFile {
 public:
  // Throws Unusable.
  explicit MappedFile(const std::string& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  const char* data() const { return data_; }
  size_t size_bytes() const { return size_bytes_; }
  int descriptor() const { return descriptor_; }
  // Whether no user but this one and root can write it.
  bool is_private() const { return is_private_; }
  // It changes when the file is replaced or written to.
  const std::vector<int64_t>& identity() const { return identity_; }

 private:
  void Map();

  int descriptor_;
  const char* data_ = nullptr;
  size_t size_bytes_ = 0;
  bool is_private_ = false;
  std::vector<int64_t> identity_;
};

}  // namespace tercel
