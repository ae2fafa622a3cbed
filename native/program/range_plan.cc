#include "program/range_plan.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/errors.h"

namespace tercel {
namespace {

// In work. An image may be twice or half as high and as wide.
constexpr int64_t kMostStretch = 4;

void RequireSoundRange(bool holds) { Require(holds, "a plan's range points nowhere"); }

// The steps have just ended, and each began as the one before it ended.
void RecordSteps(Timer* timers, const std::vector<double>& step_seconds) {
  double start = Now() - std::accumulate(step_seconds.begin(), step_seconds.end(), 0.0);
  for (const double seconds : step_seconds) {
    timers++->Record(start, seconds);
    start += seconds;
  }
}

}  // namespace

RangePlan::RangePlan(const PlanRecord& record, const Device* device)
    : compiled_key_(Flatten(record.key)),
      key_(compiled_key_),
      is_free_(key_.size()),
      is_count_(key_.size()),
      refusal_(record.refusal),
      outputs_(record.output_shapes),
      compiled_run_cycles_(record.run_cycles),
      compile_cycles_(record.compile_cycles),
      run_cycles_(record.run_cycles),
      tape_(record.tape, key_.size()),
      word_patches_(record.tape.word_patches) {
  if (refusal_.empty()) {
    plan_.emplace(record.words.data(), record.words.size(), device);
    in_place_outputs_ = plan_->InPlaceOutputs(record.table_refs);
  }
  RequireSoundRange(record.output_values.size() == outputs_.size() &&
                    outputs_.size() == (plan_ ? plan_->output_count() : 0));
  outputs_.insert(outputs_.end(), record.output_values.begin(), record.output_values.end());
  for (size_t at = 0; at < key_.size(); at += 1 + key_[at]) is_count_[at] = true;
  for (const uint64_t at : record.tape.free) {
    RequireSoundRange(at < key_.size() && !is_count_[at]);
    is_free_[at] = true;
  }
  for (size_t i = 0; i < word_patches_.size(); i += 2)
    RequireSoundRange(plan_ && plan_->MayPatch(word_patches_[i]));

  std::vector<int64_t*> results;
  for (Numbers& list : outputs_) {
    results.push_back(nullptr);  // its length is fixed
    for (int64_t& number : list) results.push_back(&number);
  }
  results.push_back(&run_cycles_);
  const Numbers& patches = record.tape.result_patches;
  for (size_t i = 0; i < patches.size(); i += 2) {
    RequireSoundRange(static_cast<uint64_t>(patches[i]) < results.size() && results[patches[i]]);
    result_patches_.push_back({results[patches[i]], patches[i + 1]});
  }
}

double RangePlan::DistanceTo(const Key& key) const {
  if (key.size() != key_.size()) return kNever;
  double distance = 1;
  for (size_t at = 0; at < key.size(); ++at) {
    if (key[at] == compiled_key_[at]) continue;
    if (!is_free_[at]) return kNever;
    const double a = std::abs(static_cast<double>(key[at])),
                 b = std::abs(static_cast<double>(compiled_key_[at]));
    distance = std::max(distance, (std::max(a, b) + 2) / (std::min(a, b) + 1));
  }
  return distance;
}

void RangePlan::MarkDifferences(const Key& key, std::vector<bool>& differs) const {
  if (key.size() != key_.size()) return;
  for (size_t at = 0; at < key.size(); ++at) {
    if (is_count_[at] && key[at] != key_[at]) return;  // another rank
  }
  for (size_t at = 0; at < key.size(); ++at)
    differs[at] = differs[at] || is_free_[at] || key[at] != compiled_key_[at];
}

bool RangePlan::Fit(const Key& key) {
  if (key == key_) return true;
  if (!plan_ || !tape_.Run(key)) return false;
  for (size_t i = 0; i < word_patches_.size(); i += 2)
    plan_->Patch(word_patches_[i], tape_[word_patches_[i + 1]]);
  plan_->FinishPatching();
  for (const auto& [result, source] : result_patches_) *result = tape_[source];
  key_ = key;
  return true;
}

bool RangePlan::IsStretched() const {
  return run_cycles_ / kMostStretch > compiled_run_cycles_ ||
         compiled_run_cycles_ / kMostStretch > run_cycles_;
}

void RangePlan::TimeWith(Timer* timers) {
  timers_ = timers;
  if (timers) step_seconds_.resize(plan_->steps().size());
}

const char* RangePlan::Run(Executor& executor, void* const* buffers) {
  const char* failure = executor.Run(*plan_, buffers, callback, timers_ ? step_seconds_.data() : nullptr);
  if (timers_ && !failure) RecordSteps(timers_, step_seconds_);
  return failure;
}

}  // namespace tercel
