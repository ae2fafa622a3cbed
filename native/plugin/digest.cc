#include "plugin/digest.h"

#include <cstring>

namespace tercel {
namespace {

// Four independent lanes keep the multiplier busy. The round and its odd constants are those of XXH64.
constexpr size_t kLanes = 4;
constexpr size_t kStripeBytes = kLanes * sizeof(uint64_t);
constexpr uint64_t kOddA = 0x9E3779B185EBCA87;
constexpr uint64_t kOddB = 0xC2B2AE3D27D4EB4F;

uint64_t Mix(uint64_t state, uint64_t word) {
  state += word * kOddB;
  return ((state << 31) | (state >> 33)) * kOddA;
}

void MixStripe(uint64_t (&lanes)[kLanes], const char* stripe) {
  for (size_t lane = 0; lane < kLanes; ++lane) {
    uint64_t word;
    std::memcpy(&word, stripe + lane * sizeof word, sizeof word);
    lanes[lane] = Mix(lanes[lane], word);
  }
}

}  // namespace

uint64_t Digest(const void* data, size_t size_bytes) {
  const char* bytes = static_cast<const char*>(data);
  uint64_t lanes[kLanes] = {kOddA, kOddB, ~kOddA, ~kOddB};
  size_t done = 0;
  for (; size_bytes - done >= kStripeBytes; done += kStripeBytes) MixStripe(lanes, bytes + done);
  char tail[kStripeBytes] = {};
  if (done < size_bytes) std::memcpy(tail, bytes + done, size_bytes - done);
  MixStripe(lanes, tail);

  uint64_t digest = size_bytes;
  for (const uint64_t lane : lanes) digest = Mix(digest ^ (digest >> 29), lane);
  return digest;
}

}  // namespace tercel
