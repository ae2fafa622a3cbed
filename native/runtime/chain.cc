#include "runtime/chain.h"

#include <algorithm>
#include <cstring>

#include "runtime/isa.h"
#include "runtime/plan.h"

namespace tercel {
namespace {

constexpr int kMostLinks = Plan::kFirstInputSlot - Plan::kFirstBandSlot;
constexpr int kMostArgumentWords = 64;

// A layer. Its kernel's task `image * bands` computes as many rows as one argument says, from the row that
// another says. Its output is band slot n for link n, a window of `capacity` rows in scratch that slides down
// the image. Only the last link writes a whole tensor.
TERCEL_ARGS(Link, {
  Ref args;
  Int isa, kernel, arg_words, first_row_word, band_rows_word, most_rows, bands;
  Int height, row_bytes, capacity, scratch_offset;
});

// Row y of link `reader` needs `span` rows of link `source`, from y * stride - padding on.
TERCEL_ARGS(LinkRead, { Int reader, source, stride, padding, span; });

// A task is `task_rows` rows of one image of the last link, taken `band_rows` at a time. It computes for
// itself the rows of other links that its neighbours need too. The reads are sorted by falling reader.
TERCEL_ARGS(ChainArgs, {
  Ref links, reads;
  Int link_count, read_count, task_rows, image_tasks, band_rows;
});

class Chain {
 public:
  Chain(const ChainArgs& args, const Task& task)
      : args_(args),
        task_(task),
        links_(task.At<const Link>(args.links)),
        last_(args.link_count - 1),
        image_(task.index / args.image_tasks) {}

  void Run() {
    const Int first = task_.index % args_.image_tasks * args_.task_rows;
    const Int end = std::min(first + args_.task_rows, links_[last_].height);
    for (Int y = first; y < end; y += args_.band_rows) {
      FindNeeds(y, std::min(y + args_.band_rows, end));
      for (Int number = 0; number <= last_; ++number) {
        if (number < last_) Slide(number);
        Compute(links_[number], rows_[number]);
      }
    }
  }

 private:
  struct Rows {
    Int base = 0;       // the first that the window holds
    Int done = 0;       // those before it are computed, or will never be read
    Int keep, end = 0;  // those that are read from now on, up to the end of this band
  };

  void FindNeeds(Int first, Int end) {
    for (Int number = 0; number < last_; ++number) rows_[number].keep = links_[number].height;
    rows_[last_].keep = first, rows_[last_].end = end;
    const auto* reads = task_.At<const LinkRead>(args_.reads);
    for (const LinkRead* read = reads; read != reads + args_.read_count; ++read) {
      const Rows& reader = rows_[read->reader];
      Rows& source = rows_[read->source];
      const Int next = std::max(reader.done, reader.keep);
      if (next >= links_[read->reader].height) continue;
      source.keep = std::min(source.keep, std::max<Int>(next * read->stride - read->padding, 0));
      if (next >= reader.end) continue;
      const Int needed = (reader.end - 1) * read->stride - read->padding + read->span;
      source.end = std::max(source.end, std::min(needed, links_[read->source].height));
    }
  }

  // Points the link's slot at where its whole output would start, if the window were a part of that.
  void Slide(Int number) {
    const Link& link = links_[number];
    Rows& rows = rows_[number];
    char* const window = task_.scratch + link.scratch_offset;
    if (rows.keep >= rows.done) {
      rows.base = rows.keep;
    } else if (rows.end - rows.base > link.capacity) {
      std::memmove(window, window + (rows.keep - rows.base) * link.row_bytes,
                   (rows.done - rows.keep) * link.row_bytes);
      rows.base = rows.keep;
    }
    const uintptr_t above_bytes = (image_ * link.height + rows.base) * link.row_bytes;
    const_cast<char**>(task_.slots)[Plan::kFirstBandSlot + number] =
        reinterpret_cast<char*>(reinterpret_cast<uintptr_t>(window) - above_bytes);
  }

  void Compute(const Link& link, Rows& rows) const {
    rows.done = std::max(rows.done, rows.keep);
    if (rows.done >= rows.end) return;
    Int words[kMostArgumentWords];
    std::copy_n(task_.At<const Int>(link.args), link.arg_words, words);
    const KernelFunction kernel = InstructionSets()[link.isa].kernels[link.kernel]->function;
    const Task task{task_.slots, task_.scratch, image_ * link.bands, task_.failure};
    for (uint32_t pieces = uint32_t(rows.end - rows.done - 1) / uint32_t(link.most_rows) + 1; pieces;
         --pieces) {
      words[link.first_row_word] = rows.done;
      rows.done += words[link.band_rows_word] = uint32_t(rows.end - rows.done + pieces - 1) / pieces;
      kernel(words, task);
    }
  }

  const ChainArgs& args_;
  const Task& task_;
  const Link* const links_;
  const Int last_, image_;
  Rows rows_[kMostLinks];
};

void RunChain(const ChainArgs& args, const Task& task) { Chain(args, task).Run(); }

constexpr Kernel kKernels[] = {
    {"chain", Entry<ChainArgs, RunChain>, kChainArgsLayout, kMostLinks, kMostArgumentWords},
    {"chain_link", nullptr, kLinkLayout},
    {"chain_read", nullptr, kLinkReadLayout},
};

}  // namespace

const KernelList kChainKernels = ListOf(kKernels);

}  // namespace tercel
