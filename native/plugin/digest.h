// A quick 64-bit digest that names a constant by its contents. It is not proof against forgery.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tercel {

uint64_t Digest(const void* data, size_t size_bytes);

}  // namespace tercel
