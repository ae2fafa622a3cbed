// The k largest values of each row, in falling order, and their positions. The first of equal values wins.
#include "kernels/rows/ranks.h"

namespace tercel::TERCEL_ISA {
namespace {

// A task is `task_rows` rows. The scratch holds four lists of 2 * k + kBlock keys.
TERCEL_ARGS(TopKArgs, {
  Ref in, values, indices;
  Int rows, length, k, index_bytes, task_rows;
});

constexpr Int kBlock = 32;         // values that are compared with the floor at once
constexpr Int kMostInserted = 16;  // for a larger k, candidates are collected, sorted and merged

// An int64 leaves no room for its position.
struct WideKey {
  int64_t rank, position;
  TERCEL_INLINE bool operator>(const WideKey& other) const {
    return (rank > other.rank) | ((rank == other.rank) & (position < other.position));
  }
};

using TERCEL_ISA::KeyOf, TERCEL_ISA::PositionIn, TERCEL_ISA::RankIn;
TERCEL_INLINE WideKey KeyOf(int64_t rank, Int position) { return {rank, position}; }
TERCEL_INLINE int64_t RankIn(WideKey key) { return key.rank; }
TERCEL_INLINE int32_t PositionIn(WideKey key) { return int32_t(key.position); }
TERCEL_INLINE void SetLowest(int64_t& key) { key = INT64_MIN; }
TERCEL_INLINE void SetLowest(WideKey& key) { key = {INT64_MIN, INT64_MAX}; }

// Writes the first `count` keys of two falling lists. No branch depends on how those interleave.
template <class Key>
void Merge(const Key* a, Int a_count, const Key* b, Int b_count, Key* out, Int count) {
  Int i = 0, j = 0;
  if (a_count && b_count && b[b_count - 1] > a[0]) {
    for (; j < Min(b_count, count); ++j) out[j] = b[j];
  } else if (a_count && b_count && b[0] > a[a_count - 1]) {
    while (const Int steps = Min(Min(a_count - i, b_count - j), count - i - j)) {
      for (Int step = 0; step < steps; ++step) {
        const bool takes_a = a[i] > b[j];
        out[i + j] = takes_a ? a[i] : b[j];
        i += takes_a, j += !takes_a;
      }
    }
  }
  for (; i < Min(a_count, count - j); ++i) out[i + j] = a[i];
  for (; i + j < count; ++j) out[i + j] = b[j];
}

// The same for two whole lists of one length. Working from both ends gives the CPU two chains to overlap.
template <class Key>
TERCEL_INLINE void MergeEqual(const Key* a, const Key* b, Int length, Key* out) {
  const Key *a_last = a + length - 1, *b_last = b + length - 1;
  for (Int step = 0; step < length; ++step) {
    const bool takes_a = *a > *b, ends_with_b = *a_last > *b_last;
    out[step] = takes_a ? *a : *b;
    out[2 * length - 1 - step] = ends_with_b ? *b_last : *a_last;
    a += takes_a, b += !takes_a, b_last -= ends_with_b, a_last -= !ends_with_b;
  }
}

// Returns whichever of the two lists holds the result.
template <class Key>
Key* Sort(Key* keys, Key* spare, Int count) {
  for (Int run = 1; run < count; run *= 2) {
    for (Int at = 0; at < count; at += 2 * run) {
      const Int first = Min(run, count - at), second = Min(run, count - at - first);
      const Key *a = keys + at, *b = a + first;
      if (second == run && (run < 8 || (b[0] > a[run - 1] && a[0] > b[run - 1]))) {
        MergeEqual(a, b, run, spare + at);
      } else {
        Merge(a, first, b, second, spare + at, first + second);
      }
    }
    Key* const sorted = spare;
    spare = keys, keys = sorted;
  }
  return keys;
}

// The best keys so far, in falling order.
template <class Key>
struct Ranking {
  Ranking(const TopKArgs& args, char* scratch) : k(args.k) {
    best = reinterpret_cast<Key*>(scratch), merged = best + 2 * k + kBlock;
    waiting = merged + 2 * k + kBlock, spare = waiting + 2 * k + kBlock;
    SetLowest(floor);
  }

  TERCEL_INLINE void Offer(Key key) {
    if (k > kMostInserted) return void(waiting[waiting_count++] = key);
    if (!(key > floor)) return;
    Int at = count < k ? count++ : k - 1;
    for (; at > 0 && key > best[at - 1]; --at) best[at] = best[at - 1];
    best[at] = key;
    if (count == k) floor = best[k - 1];
  }

  TERCEL_INLINE void MergeWaiting() {
    const Int total = Min(k, count + waiting_count);
    Key* const result = merged;
    Merge(best, count, Sort(waiting, spare, waiting_count), waiting_count, result, total);
    merged = best, best = result, count = total, waiting_count = 0;
    if (count == k) floor = best[k - 1];
  }

  const Int k;
  Int count = 0, waiting_count = 0;
  Key *best, *merged, *waiting, *spare;
  Key floor;  // what a key must exceed
};

// A bit for each value of the block that ranks above `floor`.
template <class Item, class Rank>
TERCEL_INLINE uint32_t Above(const Item* block, Rank floor) {
  if constexpr (sizeof(Item) == 8) {
    uint64_t bits = 0;
    for (uint64_t i = 0; i < kBlock; ++i) bits |= uint64_t{block[i] > floor} << i;
    return uint32_t(bits);
  } else {
    I32 bits{};
    TERCEL_UNROLL for (int i = 0; i < kBlock; i += kLanes) bits |=
        (RankOf(Load(block + i)) > floor) & (Splat(1) << (LaneNumbers() + i));
    return AcrossLanes(bits, [](I32 a, I32 b) { return a | b; })[0];
  }
}

// A rank that at least k values exceed and usually not many more, or else INT32_MIN. The row is folded into
// `width` columns, and bisection finds what k of their maxima exceed.
template <class Item>
int32_t FirstFloor(const Item* in, Int length, Int k, Int width, int32_t* maxima) {
  for (Int c = 0; c < width; c += kLanes) Store(maxima + c, RankOf(Load(in + c)));
  for (Int at = width; at < length; at += width) {
    for (Int c = 0; c < Min(width, length - at - kLanes + 1); c += kLanes)
      Store(maxima + c, Max(Load(maxima + c), RankOf(Load(in + at + c))));
  }
  I32 least = Splat(INT32_MAX), most = Splat(INT32_MIN);
  for (Int c = 0; c < width; c += kLanes)
    least = Min(least, Load(maxima + c)), most = Max(most, Load(maxima + c));
  Int low = Int{AcrossLanes(least, [](I32 a, I32 b) { return Min(a, b); })[0]} - 1;
  Int high = AcrossLanes(most, [](I32 a, I32 b) { return Max(a, b); })[0];
  for (Int above = width; high - low > 1 && above > k + k / 8 + 2;) {
    const int32_t middle = int32_t((low + high) >> 1);
    I32 counts{};
    for (Int c = 0; c < width; c += kLanes) counts -= Load(maxima + c) > middle;
    const Int count = AcrossLanes(counts, [](I32 a, I32 b) { return a + b; })[0];
    count < k ? high = middle : (above = count, low = middle);
  }
  return int32_t(Max(low, Int{INT32_MIN}));
}

template <class Item>
void TopK(const TopKArgs& args, const Task& task) {
  using Key = decltype(KeyOf(RankOf(Item{}), 0));
  const Int length = args.length, k = args.k,
            width = Min(DivideUp(4 * k, kBlock) * kBlock, length / kLanes * kLanes);
  for (Int row = task.index * args.task_rows; row < Min((task.index + 1) * args.task_rows, args.rows);
       ++row) {
    const Item* in = task.At<const Item>(args.in) + row * length;
    Ranking<Key> ranking(args, task.scratch);
    bool has_floor = false;
    if constexpr (sizeof(Item) < 8) {
      if (length >= 2 * kBlock && width >= 2 * k) {
        const int32_t floor = FirstFloor(in, length, k, width, reinterpret_cast<int32_t*>(task.scratch));
        if ((has_floor = floor > INT32_MIN)) ranking.floor = KeyOf(floor, 0);
      }
    }
    for (Int at = 0; at < length; at += kBlock) {
      if ((has_floor || ranking.count == k) && length >= kBlock) {
        const Int first = Min(at, length - kBlock);  // the last block overlaps the one before
        for (uint32_t bits = Above(in + first, RankIn(ranking.floor)) >> (at - first); bits;
             bits &= bits - 1) {
          const Int position = at + __builtin_ctz(bits);
          ranking.Offer(KeyOf(RankOf(in[position]), position));
        }
      } else {
        for (Int i = at; i < Min(at + kBlock, length); ++i) ranking.Offer(KeyOf(RankOf(in[i]), i));
      }
      if (ranking.waiting_count >= 2 * k) ranking.MergeWaiting();
    }
    if (ranking.waiting_count) ranking.MergeWaiting();
    for (Int i = 0; i < k; ++i) {
      const int32_t position = PositionIn(ranking.best[i]);
      task.At<Item>(args.values)[row * k + i] = in[position];
      if (args.index_bytes == 2) {
        task.At<int16_t>(args.indices)[row * k + i] = int16_t(position);
      } else {
        task.At<int32_t>(args.indices)[row * k + i] = position;
      }
    }
  }
}

template <class Item>
constexpr Kernel Named(const char* name) {
  return {name, Entry<TopKArgs, TopK<Item>>, kTopKArgsLayout, 0, kBlock};
}

constexpr Kernel kKernels[] = {
    Named<float>("top_k_float32"), Named<int8_t>("top_k_int8"),   Named<int16_t>("top_k_int16"),
    Named<int32_t>("top_k_int32"), Named<int64_t>("top_k_int64"),
};

}  // namespace

extern const KernelList kTopKKernels = ListOf(kKernels);

}  // namespace tercel::TERCEL_ISA
