#include "program/saved_file.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <utility>

#include "base/digest.h"
#include "base/export.h"
#include "runtime/isa.h"

namespace tercel {
namespace {

constexpr char kMagic[8] = {'T', 'E', 'R', 'C', 'E', 'L', 'P', 'L'};
constexpr uint64_t kFormatVersion = 3;
constexpr uint64_t kBlockAlignment = 64;

// The first two members stay as they are in every version.
struct Header {
  char magic[8];
  uint64_t version;
  Digest checksum;  // from the next member up to the weights
  uint64_t size_bytes;
  Digest build;
  uint64_t weights_offset;
  Digest weights_checksum;
};

void RequireUsable(bool holds, const char* reason) {
  if (!holds) throw Unusable(reason);
}

Header ReadHeader(const MappedFile& file) {
  Header header{};
  const size_t size_bytes = file.size_bytes();
  std::memcpy(&header, file.data(), std::min(sizeof header, size_bytes));
  RequireUsable(std::memcmp(header.magic, kMagic, std::min(sizeof kMagic, size_bytes)) == 0,
                "it is not a saved plan");
  if (size_bytes >= offsetof(Header, checksum) && header.version != kFormatVersion) {
    throw Unusable("its format is version " + std::to_string(header.version) +
                   ", and this release reads version " + std::to_string(kFormatVersion));
  }
  RequireUsable(size_bytes >= sizeof header && size_bytes >= header.size_bytes, "it is truncated");
  constexpr size_t kStart = offsetof(Header, size_bytes);
  const uint64_t end = header.weights_offset;
  RequireUsable(size_bytes == header.size_bytes && end >= sizeof header && end <= size_bytes &&
                    end % kBlockAlignment == 0 &&
                    Digest::Of(file.data() + kStart, end - kStart) == header.checksum,
                "it is damaged");
  if (header.build == BuildDigest(kArchitecture)) return header;
  for (const std::string other : kArchitectures) {
    if (header.build == BuildDigest(other))
      throw Unusable("it was made for " + other + ", and this program is for " + kArchitecture);
  }
  throw Unusable("it was made by another build of tercel");
}

// The members of a braced list are evaluated in order.
struct IndexReader {
  WordReader words;

  uint64_t Unsigned() { return words.Number(); }
  Digest Digested() { return {Unsigned(), Unsigned()}; }

  template <class Item>
  std::vector<Item> Many(Item (IndexReader::*read)()) {
    return words.Many([&] { return (this->*read)(); });
  }

  std::string Text() { return words.Text(); }
  std::vector<int> List() { return words.List(); }
  SavedMessage Message() { return {words.Int(), Text(), Text()}; }
  SavedOption::Spelling Spelling() { return {Text(), Text()}; }
  SavedOption Option() { return {Text(), words.Int(), Many(&IndexReader::Spelling)}; }
  SavedConstant Constant() { return {words.Int(), words.Int() != 0, Digested()}; }
  SavedIndex::Block Block() { return {Unsigned(), Unsigned()}; }

  PlanRecord Plan() { return PlanRecord::Read(words); }
  Variable State() { return Variable::Read(words); }

  SavedPartition Partition() {
    return {List(), List(), PartitionTensors::Read(words), Many(&IndexReader::Plan), Schedule::Read(words)};
  }

  SavedSubgraph Subgraph() {
    return {words.Int(),
            {Digested(), Digested()},
            Many(&IndexReader::Text),
            Text(),
            List(),
            List(),
            List(),
            Many(&IndexReader::Message),
            Many(&IndexReader::Partition),
            List(),
            Many(&IndexReader::Constant),
            Many(&IndexReader::Text),
            Many(&IndexReader::State),
            words.Int() != 0};
  }

  SavedIndex Index() {
    return {Text(),
            Text(),
            words.Int(),
            words.Int() != 0,
            Many(&IndexReader::Option),
            Many(&IndexReader::Block),
            Many(&IndexReader::Subgraph)};
  }
};

void CheckCpu(const SavedIndex& index) {
  const auto& sets = InstructionSets();
  const std::string& name = index.instruction_set;
  const auto used = std::find_if(sets.begin(), sets.end(), [&](const auto& set) { return set.name == name; });
  if (used == sets.end() || !used->usable)
    throw Unusable("it was made for a CPU with " + name + ", which this one lacks");
  // An extension's kernels come last, so a plan that does without them still holds.
  const size_t count = index.kernel_count;
  RequireUsable(index.is_automatic ? count == used->kernels.size() : count <= used->kernels.size(),
                "it was made for a CPU with other extensions");
  const auto best =
      std::find_if(sets.begin(), sets.end(), [](auto& set) { return set.usable && set.automatic; });
  if (index.is_automatic && best != used)
    throw Unusable("it was made for a CPU with " + name + ", and this one has " + best->name);
}

}  // namespace

Digest BuildDigest(const std::string& architecture) {
  std::string name = kSourceDigest + architecture;
#ifdef TERCEL_SANITIZE
  name += "with fewer instruction sets";
#endif
  return Digest::Of(name.data(), name.size());
}

PartitionTensors PartitionTensors::Read(WordReader& words) {
  return {words.List(), words.List(), words.List(), words.List(), words.List(), words.List(), words.List()};
}

std::shared_ptr<const SavedFile> SavedFile::Open(const std::string& path, bool must_be_private) {
  static std::mutex mutex;
  static auto* in_use = new std::map<std::vector<int64_t>, std::weak_ptr<const SavedFile>>;
  auto file = std::make_unique<MappedFile>(path);
  RequireUsable(!must_be_private || file->is_private(), "another user can write it");
  const std::vector<int64_t> identity = file->identity();
  {
    const std::lock_guard lock(mutex);
    for (auto entry = in_use->begin(); entry != in_use->end();)
      entry = entry->second.expired() ? in_use->erase(entry) : std::next(entry);
    if (auto known = (*in_use)[identity].lock()) return known;
  }
  const auto opened = std::make_shared<const SavedFile>(std::move(file));
  const std::lock_guard lock(mutex);
  (*in_use)[identity] = opened;
  return opened;
}

SavedFile::SavedFile(std::unique_ptr<MappedFile> file) : file_(std::move(file)) {
  const Header header = ReadHeader(*file_);
  weights_offset_ = header.weights_offset;
  weights_checksum_ = header.weights_checksum;
  const auto* words = reinterpret_cast<const int64_t*>(file_->data());
  try {
    index_ = IndexReader{WordReader({words + sizeof header / 8, words + weights_offset_ / 8})}.Index();
  } catch (const std::out_of_range& error) {
    throw Unusable(std::string("it is damaged (") + error.what() + ")");
  }
  const uint64_t room = file_->size_bytes() - weights_offset_;
  for (const auto& [offset, size_bytes] : index_.blocks) {
    RequireUsable(offset % kBlockAlignment == 0 && offset <= room && size_bytes <= room - offset,
                  "it is damaged (a block of weights lies outside it)");
  }
  CheckCpu(index_);
}

const char* SavedFile::CheckedWeights() const {
  const char* weights = file_->data() + weights_offset_;
  if (!has_checked_weights_) {
    RequireUsable(Digest::Of(weights, file_->size_bytes() - weights_offset_) == weights_checksum_,
                  "its weights are damaged");
    has_checked_weights_ = true;
  }
  return weights;
}

}  // namespace tercel

// For the writer of the files. An empty name stands for this architecture.
TERCEL_EXPORT tercel::Digest tercel_build_digest(const char* architecture) noexcept {
  return tercel::BuildDigest(*architecture ? architecture : tercel::kArchitecture);
}
