#include "base/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

namespace tercel {
namespace {

[[noreturn]] void ThrowLastError() {
  if (errno == ENOENT) throw NotSaved("there is no such file");
  throw Unusable(std::string("it cannot be read (") + std::strerror(errno) + ")");
}

}  // namespace

// Without O_NONBLOCK, opening a named pipe would wait for a writer.
MappedFile::MappedFile(const std::string& path)
    : descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY)) {
  if (descriptor_ < 0) ThrowLastError();
  try {
    Map();
  } catch (...) {
    close(descriptor_);
    throw;
  }
}

void MappedFile::Map() {
  struct stat status;
  if (fstat(descriptor_, &status) != 0) ThrowLastError();
  if (!S_ISREG(status.st_mode)) throw Unusable("it is not a regular file");
  if (status.st_size == 0) throw NotSaved("it is empty");
#ifdef __APPLE__
  const timespec changed = status.st_ctimespec;
#else
  const timespec changed = status.st_ctim;
#endif
  identity_ = {static_cast<int64_t>(status.st_dev), static_cast<int64_t>(status.st_ino), status.st_size,
               changed.tv_sec, changed.tv_nsec};
  is_private_ = (status.st_uid == geteuid() || status.st_uid == 0) && !(status.st_mode & (S_IWGRP | S_IWOTH));
  size_bytes_ = status.st_size;
  void* mapping = mmap(nullptr, size_bytes_, PROT_READ, MAP_SHARED, descriptor_, 0);
  if (mapping == MAP_FAILED) ThrowLastError();
  data_ = static_cast<const char*>(mapping);
}

MappedFile::~MappedFile() {
  munmap(const_cast<char*>(data_), size_bytes_);
  close(descriptor_);
}

}  // namespace tercel
