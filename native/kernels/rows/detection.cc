// TFLite_Detection_PostProcess. Candidates leave a heap best first, so that only those which are looked at
// are ever sorted or decoded. numerics/suppression.py says the same in numpy.
#include "kernels/rows/ranks.h"
#include "simd/functions.h"

namespace tercel::TERCEL_ISA {
namespace {

// An input is int8 if its step is not zero, and float otherwise. The outputs have `rows` rows. The scratch
// holds 48 bytes for each box and 4 for each class.
TERCEL_ARGS(DetectionArgs, {
  Ref encodings, scores, anchors, out_boxes, out_classes, out_scores, out_count;
  Int boxes, encoding_length, score_length, classes, rows;
  Int is_regular, max_detections, classes_per_detection, detections_per_class;
  Real score_threshold, iou_threshold, y_scale, x_scale, h_scale, w_scale;
  Real encoding_step, score_step, anchor_step;
  Int encoding_zero, score_zero, anchor_zero;
});

struct Input {
  TERCEL_INLINE float Dequantized(int32_t stored) const { return float(stored - zero) * step; }
  TERCEL_INLINE float operator[](Int at) const {
    return step != 0 ? Dequantized(static_cast<const int8_t*>(data)[at])
                     : static_cast<const float*>(data)[at];
  }

  const void* data;
  float step;
  int32_t zero;
};

struct Box {
  float top, left, bottom, right;
};

// As the standard library's, which matters for NaN.
TERCEL_INLINE float Larger(float a, float b) { return a < b ? b : a; }
TERCEL_INLINE float Smaller(float a, float b) { return b < a ? b : a; }

TERCEL_INLINE float Area(const Box& box) { return (box.bottom - box.top) * (box.right - box.left); }

TERCEL_INLINE bool Suppresses(const Box& kept, const Box& box, float threshold) {
  const float height = Larger(Smaller(kept.bottom, box.bottom) - Larger(kept.top, box.top), 0);
  const float shared = height * Larger(Smaller(kept.right, box.right) - Larger(kept.left, box.left), 0);
  return Area(kept) > 0 && Area(box) > 0 && shared / (Area(kept) + Area(box) - shared) > threshold;
}

// It passes over NaN.
template <class Item, class V>
TERCEL_INLINE auto Highest(const Item* row, Int length, V lowest) {
  V best = lowest;
  if (length < kLanes) {
    for (Int i = 0; i < length; ++i) best[0] = row[i] > best[0] ? row[i] : best[0];
    return +best[0];
  }
  for (Int i = 0; i < length; i += kLanes) best = Max(best, Load(row + Min(i, length - kLanes)));
  return +AcrossLanes(best, [](V a, V b) { return Max(a, b); })[0];
}

// Puts `item` in place of the one at `root`, in a heap with the last of the order on top. Among equal items,
// the result is that of libstdc++, whose partial_sort decides how TFLite orders classes of equal score.
template <class Item, class Precedes>
TERCEL_INLINE void ReplaceInHeap(Item* heap, Int count, Int root, Item item, Precedes precedes) {
  Int hole = root;
  for (Int child; (child = 2 * hole + 1) < count; hole = child) {
    if (child + 1 < count) child += !precedes(heap[child + 1], heap[child]);
    heap[hole] = heap[child];
  }
  for (Int parent; hole > root && precedes(heap[parent = (hole - 1) / 2], item); hole = parent)
    heap[hole] = heap[parent];
  heap[hole] = item;
}

template <class Item, class Precedes>
TERCEL_INLINE void MakeHeap(Item* heap, Int count, Precedes precedes) {
  for (Int root = count / 2 - 1; root >= 0; --root) ReplaceInHeap(heap, count, root, heap[root], precedes);
}

class Detector {
 public:
  Detector(const DetectionArgs& args, const Task& task)
      : args_(args),
        encodings_{task.At<char>(args.encodings), float(args.encoding_step), int32_t(args.encoding_zero)},
        scores_{task.At<char>(args.scores), float(args.score_step), int32_t(args.score_zero)},
        anchors_{task.At<char>(args.anchors), float(args.anchor_step), int32_t(args.anchor_zero)},
        out_boxes_(task.At<Box>(args.out_boxes)),
        out_classes_(task.At<float>(args.out_classes)),
        out_scores_(task.At<float>(args.out_scores)),
        keys_(reinterpret_cast<int64_t*>(task.scratch)),
        decoded_(reinterpret_cast<Box*>(keys_ + args.boxes)),
        kept_(decoded_ + args.boxes),
        kept_numbers_(reinterpret_cast<int32_t*>(kept_ + args.boxes)),
        best_classes_(kept_numbers_ + args.boxes),
        is_decoded_(reinterpret_cast<bool*>(best_classes_ + args.classes)) {
    for (Int box = 0; box < args.boxes; ++box) is_decoded_[box] = false;
    for (Int row = 0; row < args.rows; ++row) Write(row, {}, 0, 0);
  }

  // Only an anchor of negative size can turn a box inside out.
  bool HasInvertedBox() {
    for (Int number = 0; number < args_.boxes; ++number) {
      if (!(anchors_[4 * number + 2] < 0 || anchors_[4 * number + 3] < 0)) continue;
      const Box& box = Decoded(number);
      if (box.top > box.bottom || box.left > box.right) return true;
    }
    return false;
  }

  // Each box competes with its best score, whatever the class. Returns the number of detections.
  Int DetectAcrossClasses() {
    const float threshold = float(args_.score_threshold);
    Int candidates = 0;
    for (Int box = 0; box < args_.boxes; ++box) {
      const float score = BestScore(box);
      keys_[candidates] = KeyOf(RankOf(score), box);
      candidates += score >= threshold;
    }
    const Int count = Suppress(candidates, args_.max_detections);
    const Int wanted = Min(args_.classes_per_detection, args_.classes);
    for (Int i = 0; i < count; ++i) {
      RankClasses(kept_numbers_[i], wanted);
      for (Int j = 0; j < wanted; ++j) {
        const float score = scores_[FirstScore(kept_numbers_[i]) + best_classes_[j]];
        Write(i * args_.classes_per_detection + j, kept_[i], best_classes_[j], score);
      }
    }
    return count;
  }

  // Each class is suppressed alone, and merged into the outputs. The earlier class wins a tie.
  Int DetectInEachClass() {
    const Int most = args_.max_detections;
    const float threshold = float(args_.score_threshold);
    Int count = 0;
    for (Int label = 0; label < args_.classes; ++label) {
      const bool is_full = count == most;
      const float last = out_scores_[most - 1];
      Int candidates = 0;
      for (Int box = 0; box < args_.boxes; ++box) {
        const float score = scores_[FirstScore(box) + label];
        if (is_full ? score > last : score >= threshold) keys_[candidates++] = KeyOf(RankOf(score), box);
      }
      Int added = Suppress(candidates, Min(args_.detections_per_class, most)), old = count;
      count = Min(count + added, most);
      while (added > 0) {
        const Int row = old + added - 1;
        const float score = scores_[FirstScore(kept_numbers_[added - 1]) + label];
        if (old > 0 && out_scores_[old - 1] < score) {
          if (--old; row < most) Write(row, out_boxes_[old], out_classes_[old], out_scores_[old]);
        } else {
          if (--added; row < most) Write(row, kept_[added], label, score);
        }
      }
    }
    return count;
  }

 private:
  // The background, if there is one, comes before it.
  TERCEL_INLINE Int FirstScore(Int box) const { return (box + 1) * args_.score_length - args_.classes; }

  TERCEL_INLINE float BestScore(Int box) const {
    if (scores_.step == 0)
      return Highest(static_cast<const float*>(scores_.data) + FirstScore(box), args_.classes,
                     Splat(-kInfinity));
    const int8_t* row = static_cast<const int8_t*>(scores_.data) + FirstScore(box);
    return scores_.Dequantized(Highest(row, args_.classes, Splat(INT32_MIN)));
  }

  TERCEL_INLINE void Write(Int row, Box box, float label, float score) {
    out_boxes_[row] = box, out_classes_[row] = label, out_scores_[row] = score;
  }

  // In doubles, as TFLite does it.
  const Box& Decoded(Int number) {
    if (is_decoded_[number]) return decoded_[number];
    const Int at = number * args_.encoding_length;
    const double height = anchors_[4 * number + 2], width = anchors_[4 * number + 3];
    const float y = float(encodings_[at] / args_.y_scale * height + anchors_[4 * number]);
    const float x = float(encodings_[at + 1] / args_.x_scale * width + anchors_[4 * number + 1]);
    const float half_height = float(0.5 * __builtin_exp(encodings_[at + 2] / args_.h_scale) * height);
    const float half_width = float(0.5 * __builtin_exp(encodings_[at + 3] / args_.w_scale) * width);
    is_decoded_[number] = true;
    return decoded_[number] = {y - half_height, x - half_width, y + half_height, x + half_width};
  }

  // Keeps the best of the keys, apart from those that overlap a better one too much. Returns how many.
  Int Suppress(Int candidates, Int most) {
    const auto is_lower = [](int64_t a, int64_t b) { return a < b; };
    const float threshold = float(args_.iou_threshold);
    MakeHeap(keys_, candidates, is_lower);
    Int count = 0;
    while (candidates > 0 && count < most) {
      const int32_t number = PositionIn(keys_[0]);
      --candidates;
      ReplaceInHeap(keys_, candidates, 0, keys_[candidates], is_lower);
      const Box box = Decoded(number);
      Int better = 0;
      while (better < count && !Suppresses(kept_[better], box, threshold)) ++better;
      if (better == count) kept_[count] = box, kept_numbers_[count++] = number;
    }
    return count;
  }

  // Leaves the box's best classes in best_classes_, in falling order.
  void RankClasses(Int box, Int wanted) {
    const auto is_better = [&, first = FirstScore(box)](int32_t a, int32_t b) {
      return RankOf(scores_[first + a]) > RankOf(scores_[first + b]);
    };
    int32_t* const heap = best_classes_;
    for (int32_t label = 0; label < wanted; ++label) heap[label] = label;
    MakeHeap(heap, wanted, is_better);
    for (int32_t label = int32_t(wanted); label < args_.classes; ++label) {
      if (is_better(label, heap[0])) ReplaceInHeap(heap, wanted, 0, label, is_better);
    }
    for (Int last = wanted - 1; last > 0; --last) {
      const int32_t worst = heap[0];
      ReplaceInHeap(heap, last, 0, heap[last], is_better);
      heap[last] = worst;
    }
  }

  const DetectionArgs args_;
  const Input encodings_, scores_, anchors_;
  Box* const out_boxes_;
  float *const out_classes_, *const out_scores_;
  int64_t* const keys_;
  Box *const decoded_, *const kept_;
  int32_t *const kept_numbers_, *const best_classes_;
  bool* const is_decoded_;
};

void Detect(const DetectionArgs& args, const Task& task) {
  Detector detector(args, task);
  if (detector.HasInvertedBox()) return task.Fail("a detection's anchor has a negative height or width");
  *task.At<float>(args.out_count) =
      float(args.is_regular ? detector.DetectInEachClass() : detector.DetectAcrossClasses());
}

constexpr Kernel kKernels[] = {{"detect_boxes", Entry<DetectionArgs, Detect>, kDetectionArgsLayout}};

}  // namespace

extern const KernelList kDetectionKernels = ListOf(kKernels);

}  // namespace tercel::TERCEL_ISA
