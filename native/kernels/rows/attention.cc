// softmax(stages(Q x K)) x V, for a block of queries at a time, whose scores never leave the cache.
#include "kernels/rows/attention_products.h"
#include "kernels/rows/key_blocks.h"

namespace tercel::TERCEL_ISA {
namespace attention {
namespace {

// Q is [queries][depth], K is [depth][keys], V is [keys][width], and the output [queries][width]. Strides
// count elements. `walks` says where a head's Q, K, V, output and `visible` begin, and then the operand of
// each stage: two lists of axes for each, as Walk reads them. `q_factor` multiplies Q. `factor` is positive,
// and multiplies the scores after the stages. `visible` is null, or has a flag for each query and block of
// keys, as key_blocks.h says.
//
// The `sharers` heads that have the same K and V make a group, whose rows are all their queries. A task is
// `task_rows` rows of one group. With `packs`, it packs K and V. The offsets are of its scratch memory, in
// bytes.
TERCEL_ARGS(AttentionArgs, {
  Ref q, k, v, out, visible, walks, stages;
  Int queries, depth, keys, width, stage_count;
  Int q_row_stride, q_column_stride, k_row_stride, k_column_stride, v_row_stride, v_column_stride, out_stride;
  Int visible_stride, sharers, task_rows, group_tasks, block_rows, score_stride, packs;
  Int k_offset, v_offset, scores_offset, sums_offset, runs_offset, flags_offset;
  Real q_factor, factor, hiding_score;
});

constexpr Int kCachedScores = 4096;

// Takes a list from `words`: the number of axes, and the size and stride of each, the innermost first.
Int Walk(const Int*& words, Int index) {
  Int offset = 0;
  for (Int axes = *words++; axes > 0; --axes, words += 2) {
    offset += (axes > 1 ? index % words[0] : index) * words[1];
    if (axes > 1) index /= words[0];
  }
  return offset;
}

Int NextStart(const Int*& words, Int head) {
  const Int matrix = Walk(words, head);
  return Walk(words, matrix);
}

// Leaves the division to the output, which is narrower, and so gives the sum of each row.
// Each loop ends before the next begins, so that the CPU overlaps the long chains of several rows.
void Exponentiate(float* scores, Int rows, Int keys, Int stride, float factor, float* peaks, float* totals) {
  for (Int r = 0; r < rows; ++r) {
    Store(scores + r * stride + keys, Splat(-kInfinity));
    Store(scores + r * stride + keys + kLanes, Splat(-kInfinity));
  }
  for (Int r = 0; r < rows; ++r) {
    const float* row = scores + r * stride;
    F32 even = Splat(-__FLT_MAX__), odd = even;
    for (Int c = 0; c < keys; c += 2 * kLanes) {
      even = Max(even, Load(row + c)), odd = Max(odd, Load(row + c + kLanes));
    }
    peaks[r] = AcrossLanes(Max(even, odd), [](F32 a, F32 b) { return Max(a, b); })[0];
  }
  const F32 to_base_two = Splat(factor * kLog2E), lowest = -127.0f / to_base_two;
  for (Int r = 0; r < rows; ++r) {
    float* row = scores + r * stride;
    const F32 peak = Splat(peaks[r]);
    F32 sum{};
    for (Int c = 0; c < keys; c += kLanes) {
      const auto [whole, rest] = SplitPowerOfTwo(Max(Load(row + c) - peak, lowest), to_base_two);
      const F32 power = whole * rest;
      Store(row + c, power);
      sum += power;
    }
    totals[r] = AcrossLanes(sum, [](F32 a, F32 b) { return a + b; })[0];
  }
}

// The rows of a block that belong to one head.
struct Piece {
  Int head, first_query, first_row, rows;
  Int out, visible;
  const Int* operand_walks;
};

// Neighbouring keys that a block of rows needs. Its scores hold only those, from `column` on.
struct Run {
  Int first_key, keys, column;
};

class Group {
 public:
  Group(const AttentionArgs& args, const Task& task, Int number)
      : args_(args), task_(task), first_head_(number * args.sharers) {
    if (args.packs) __builtin_memset(is_packed_, 0, blocks_);
  }

  void Attend(Int first_row, Int rows) {
    rows_ = rows;
    FindPieces(first_row);
    // A row that sees no key spreads its weight over all of them, or is NaN.
    if (const bool skips = args_.visible.bits && FindVisibleRuns(); !skips || !Weigh(true)) {
      runs_[0] = {0, args_.keys, 0}, run_count_ = 1;
      Weigh(false);
    }
    args_.packs ? MixPacked() : MixUnpacked();
  }

 private:
  template <class T>
  TERCEL_INLINE T* Scratch(Int offset) const {
    return reinterpret_cast<T*>(task_.scratch + offset);
  }

  void FindPieces(Int first_row) {
    const Int depth = args_.depth;
    Int member = first_row ? first_row / args_.queries : 0, query = first_row - member * args_.queries;
    piece_count_ = 0;
    for (Int row = 0; row < rows_; ++member, query = 0) {
      const Int head = first_head_ + member, rows = Min(rows_ - row, args_.queries - query);
      const Int* walks = task_.At<const Int>(args_.walks);
      Int starts[5];
      for (Int& start : starts) start = NextStart(walks, head);
      pieces_[piece_count_++] = {head, query, row, rows, starts[3], starts[4], walks};
      const Matrix queries{task_.At<float>(args_.q) + starts[0], args_.queries, depth, args_.q_row_stride,
                           args_.q_column_stride};
      CopyMatrix(queries.Part(query, rows, 0, depth), q_ + row * depth, depth);
      k_ = {task_.At<float>(args_.k) + starts[1], depth, args_.keys, args_.k_row_stride,
            args_.k_column_stride};
      v_ = {task_.At<float>(args_.v) + starts[2], args_.keys, args_.width, args_.v_row_stride,
            args_.v_column_stride};
      row += rows;
    }
    if (const float factor = args_.q_factor; factor != 1)
      MapRow(q_, q_, rows_ * depth, [=](F32 x) { return x * factor; });
  }

  // False if it is all keys, or none.
  bool FindVisibleRuns() {
    uint8_t* const is_seen = is_packed_ + blocks_;
    const Int blocks = blocks_;
    __builtin_memset(is_seen, 0, blocks);
    for (const Piece* piece = pieces_; piece != pieces_ + piece_count_; ++piece) {
      for (Int r = 0; r < (args_.visible_stride ? piece->rows : 1); ++r) {
        const uint8_t* flags = task_.At<const uint8_t>(args_.visible) + piece->visible +
                               (piece->first_query + r) * args_.visible_stride;
#pragma omp simd
        for (Int block = 0; block < blocks; ++block) is_seen[block] |= flags[block];
      }
    }
    Int columns = run_count_ = 0;
    for (Int block = 0; block < blocks; ++block) {
      if (!is_seen[block]) continue;
      if (!block || !is_seen[block - 1]) runs_[run_count_++] = {block * kKeyBlock, 0, columns};
      const Int keys = Min(kKeyBlock, args_.keys - block * kKeyBlock);
      runs_[run_count_ - 1].keys += keys, columns += keys;
    }
    return columns && columns < args_.keys;
  }

  void Pack(const Run& run) {
    const Int end = DivideUp(run.first_key + run.keys, kKeyBlock);
    for (Int block = run.first_key / kKeyBlock; block < end; ++block) {
      const Int first = block * kKeyBlock;
      for (; block < end && !is_packed_[block]; ++block) is_packed_[block] = true;
      if (const Int keys = Min(block * kKeyBlock, args_.keys) - first; keys > 0) {
        PackPanels(k_.Part(0, k_.rows, first, keys), 0, k_.rows, k_panels_ + first * k_.rows);
        PackPanels(v_.Part(first, keys, 0, v_.columns), first, v_.rows, v_panels_);
      }
    }
  }

  void Score(const Run& run) {
    const Int depth = args_.depth, stride = args_.score_stride;
    float* const scores = scores_ + run.column;
    if (args_.packs) {
      Pack(run);
      Multiply({q_, rows_, depth}, depth, k_panels_ + run.first_key * depth, run.keys, scores, stride, task_);
    } else {
      Clear(scores, run.keys, stride);
      AddUnpackedProduct({q_, rows_, depth, depth, 1}, k_.Part(0, depth, run.first_key, run.keys), scores,
                         stride);
    }
    for (const Piece* piece = pieces_; piece != pieces_ + piece_count_; ++piece) {
      float* const block = scores + piece->first_row * stride;
      const Int* walks = piece->operand_walks;
      for (Int i = 0; i < args_.stage_count; ++i) {
        RunStages({block, block, stride, stride, piece->rows, run.keys, piece->first_query, run.first_key,
                   NextStart(walks, piece->head), task_.At<Stage>(args_.stages) + i},
                  1, task_);
      }
    }
  }

  // False if the keys that were left out might have had some weight.
  bool Weigh(bool skips) {
    for (Int i = 0; i < run_count_; ++i) Score(runs_[i]);
    const Run& last = runs_[run_count_ - 1];
    float peaks[kMostBlockRows];
    // Scores are read twice, so they are taken as many rows at a time as stay in the first cache.
    const Int keys = last.column + last.keys, stride = args_.score_stride, most = kCachedScores / stride + 1;
    for (Int r = 0; r < rows_; r += most)
      Exponentiate(scores_ + r * stride, Min(most, rows_ - r), keys, stride, args_.factor, peaks + r,
                   totals_ + r);
    for (Int r = 0; skips && r < rows_; ++r) {
      if (!(peaks[r] > float(args_.hiding_score) / 2)) return false;
    }
    return true;
  }

  TERCEL_INLINE void Clear(float* first, Int columns, Int stride) const {
    for (Int r = 0; r < rows_; ++r) __builtin_memset(first + r * stride, 0, PanelRowBytes(columns));
  }

  void MixPacked() const {
    const LeftRows weights(scores_, rows_, args_.score_stride);
    for (Int column = 0; column < args_.width; column += kPanelColumns) {
      const Int columns = Min(kPanelColumns, args_.width - column), stride = PanelRowBytes(columns) / 4;
      for (const Run* run = runs_; run != runs_ + run_count_; ++run) {
        const Segment segment{run->column * 4, run->keys};
        Panel panel =
            weights.Times(segment, v_panels_ + column * args_.keys + run->first_key * stride, columns);
        panel.sums = reinterpret_cast<char*>(sums_);
        if (run != runs_) panel.start = panel.sums, panel.start_stride_bytes = stride * 4;
        MultiplyPanel(panel, static_cast<const FloatOutput*>(nullptr));
      }
      Divide(column, columns, stride);
    }
  }

  void MixUnpacked() const {
    // Rows of V are taken a few at a time, so that those stay in L1 for all the blocks of their columns.
    const Int stride = PanelRowBytes(args_.width) / 4, most = v_.column_stride == 1 ? 64 : args_.keys;
    Clear(sums_, args_.width, stride);
    for (const Run* run = runs_; run != runs_ + run_count_; ++run) {
      for (Int done = 0; done < run->keys; done += most) {
        const Int keys = Min(most, run->keys - done);
        AddUnpackedProduct({scores_ + run->column + done, rows_, keys, args_.score_stride, 1},
                           v_.Part(run->first_key + done, keys, 0, args_.width), sums_, stride);
      }
    }
    Divide(0, args_.width, stride);
  }

  void Divide(Int column, Int columns, Int stride) const {
    for (const Piece* piece = pieces_; piece != pieces_ + piece_count_; ++piece) {
      float* out = task_.At<float>(args_.out) + piece->out + piece->first_query * args_.out_stride + column;
      for (Int r = piece->first_row; r < piece->first_row + piece->rows; ++r, out += args_.out_stride) {
        const float share = 1 / totals_[r];
        MapRow(sums_ + r * stride, out, columns, [=](F32 sum) { return sum * share; });
      }
    }
  }

  const AttentionArgs& args_;
  const Task& task_;
  const Int first_head_, blocks_ = DivideUp(args_.keys, kKeyBlock);
  float *const q_ = Scratch<float>(0), *const k_panels_ = Scratch<float>(args_.k_offset),
               *const v_panels_ = Scratch<float>(args_.v_offset);
  float *const scores_ = Scratch<float>(args_.scores_offset), *const sums_ =
                                                                  Scratch<float>(args_.sums_offset);
  Run* const runs_ = Scratch<Run>(args_.runs_offset);
  uint8_t* const is_packed_ = Scratch<uint8_t>(args_.flags_offset);  // for each block, and as many more flags
  Matrix k_{}, v_{};
  Int rows_ = 0, piece_count_ = 0, run_count_ = 0;
  Piece pieces_[kMostBlockRows];
  float totals_[kMostBlockRows];
};

void Attention(const AttentionArgs& args, const Task& task) {
  Group group(args, task, task.index / args.group_tasks);
  const Int first = task.index % args.group_tasks * args.task_rows;
  const Int end = Min(first + args.task_rows, args.sharers * args.queries);
  for (Int row = first; row < end; row += args.block_rows) group.Attend(row, Min(args.block_rows, end - row));
}

constexpr Kernel kKernels[] = {
    {"attention_float32", Entry<AttentionArgs, Attention>, kAttentionArgsLayout, kMostBlockRows, kKeyBlock},
};

}  // namespace
}  // namespace attention

extern const KernelList kAttentionKernels = ListOf(attention::kKernels);

}  // namespace tercel::TERCEL_ISA
