#include "program/runner.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <string>
#include <utility>

#include "base/errors.h"

namespace tercel {
namespace {

void Forget(Value& value) { value.has_shape = false, value.early_numbers.reset(); }

// A segment that reads and writes one value changes it where it lies, and keeps its shape.
bool Updates(const Instruction& segment, int value) {
  return std::binary_search(segment.reads.begin(), segment.reads.end(), value);
}

}  // namespace

Runner::Runner(Schedule schedule, size_t inputs, size_t outputs, Host& host, Executor& executor,
               std::vector<Variable>& variables)
    : schedule_(std::move(schedule)),
      first_output_(inputs),
      output_count_(outputs),
      host_(host),
      executor_(executor),
      values_(schedule_.item_bytes.size()) {
  Require(values_.size() >= inputs + outputs, "a schedule lacks some tensors");
  for (size_t i = 0; i < values_.size(); ++i) values_[i].item_bytes = schedule_.item_bytes[i];
  for (size_t i = 0; i < schedule_.variables.size(); i += 2) {
    Value& value = values_.at(schedule_.variables[i]);
    Variable& variable = variables.at(schedule_.variables[i + 1]);
    value.shape = variable.shape, value.data = variable.content.data();
    value.has_shape = !variable.takes_any_shape;
    Require(value.size_bytes() == variable.content.size(), "a variable has another size than its shape");
    if (variable.takes_any_shape) of_any_shape_.emplace_back(&value, &variable);
  }
  for (const auto& block : schedule_.blocks) {
    for (const Instruction& each : block) {
      if (each.kind == Instruction::kRun) plans_.emplace_back();
      buffers_.resize(std::max(buffers_.size(), each.reads.size() + each.writes.size()));
    }
  }
}

void Runner::AddSaved(const PlanRecord& record) {
  plans_.at(record.segment).AddSaved(std::make_unique<RangePlan>(record));
}

void Runner::Append(const Numbers& numbers) {
  key_.push_back(numbers.size());
  for (const int64_t number : numbers) key_.push_back(number);
}

RangePlan& Runner::PlanForKey(const Instruction& instruction, Improving improving) {
  const int segment = instruction.numbers[0];
  PlanSet& plans = plans_[segment];
  RangePlan* found = plans.Find(key_, improving);
  RangePlan& chosen = found ? *found : plans.Add(host_.Compile(segment, key_, plans.FreePositions(key_)));
  if (chosen.plan()) executor_.Reserve(*chosen.plan(), threads_);
  return chosen;
}

void Runner::Foresee(int threads, Improving improving) {
  threads_ = threads, improving_ = improving;
  ForeseeBlock(schedule_.blocks.size() - 1);
}

bool Runner::ForeseeBlock(int block) {
  bool has_changed = false;
  for (const Instruction& each : schedule_.blocks[block]) {
    if (each.kind == Instruction::kRun) {
      ForeseeSegment(each);
    } else if (each.kind == Instruction::kBranch) {
      ForeseeBranch(each);
    } else if (each.kind == Instruction::kLoop) {
      for (const int carried : each.writes) values_[carried].early_numbers.reset();
      do {
        ForeseeBlock(each.numbers[0]);
      } while (ForeseeBlock(each.numbers[1]));
    } else if (each.kind == Instruction::kSwap) {
      for (size_t i = 0; i < each.reads.size(); ++i) {
        Value &next = values_[each.reads[i]], &carried = values_[each.writes[i]];
        if (carried.has_shape && !(next.has_shape && next.shape == carried.shape))
          carried.has_shape = false, has_changed = true;
      }
    }
  }
  return has_changed;
}

void Runner::ForeseeSegment(const Instruction& instruction) {
  for (const int index : instruction.writes) {
    if (!Updates(instruction, index)) Forget(values_[index]);
  }
  key_.clear();
  for (const int index : instruction.reads) {
    if (!values_[index].has_shape) return;
    Append(values_[index].shape);
  }
  for (const int index : instruction.sizes) {
    const Value& value = values_[index];
    if (!value.has_shape || !value.early_numbers) return;
    Append(value.shape), Append(*value.early_numbers);
  }
  const RangePlan& plan = PlanForKey(instruction, improving_);
  for (size_t i = 0; i < plan.output_count(); ++i) {
    if (Updates(instruction, instruction.writes[i])) continue;
    Value& value = values_[instruction.writes[i]];
    value.shape = plan.output_shape(i), value.has_shape = true;
    if (plan.output_values(i).size() == value.size()) value.early_numbers = plan.output_values(i);
    if (!IsOutput(instruction.writes[i])) value.Allocate();
  }
}

void Runner::ForeseeBranch(const Instruction& instruction) {
  ForeseeBlock(instruction.numbers[0]);
  std::vector<std::optional<Shape>> shapes;
  for (const int index : instruction.writes)
    shapes.push_back(values_[index].has_shape ? std::optional(values_[index].shape) : std::nullopt);
  ForeseeBlock(instruction.numbers[1]);
  for (size_t i = 0; i < shapes.size(); ++i) {
    Value& result = values_[instruction.writes[i]];
    result.has_shape &= shapes[i] == result.shape;
    result.early_numbers.reset();
  }
}

void Runner::Run(int threads) {
  threads_ = threads;
  for (const auto& [view, variable] : of_any_shape_)
    view->shape = variable->shape, view->data = variable->content.data();
  const struct Clear {
    std::vector<int>& list;
    ~Clear() { list.clear(); }
  } clear{shared_inputs_};
  if (!shared_inputs_.empty() && (schedule_.blocks.size() > 1 || schedule_.blocks[0].size() > 1)) {
    for (const int input : shared_inputs_) SetAside(input);
    shared_inputs_.clear();
  }
  RunBlock(schedule_.blocks.size() - 1);
  if (std::exchange(has_run_, true)) return;
  for (PlanSet& plans : plans_) plans.NoteUse();
}

void Runner::RunBlock(int block) {
  for (const Instruction& each : schedule_.blocks[block]) {
    switch (each.kind) {
      case Instruction::kRun:
        RunSegment(each);
        break;
      case Instruction::kLoop:
        while (RunBlock(each.numbers[0]), IsTrue(each.reads[0])) RunBlock(each.numbers[1]);
        break;
      case Instruction::kBranch:
        RunBlock(each.numbers[IsTrue(each.reads[0]) ? 0 : 1]);
        break;
      case Instruction::kSwap:
        for (size_t i = 0; i < each.reads.size(); ++i)
          values_[each.reads[i]].SwapContents(values_[each.writes[i]]);
        break;
      case Instruction::kWriteRow:
        WriteRow(values_[each.reads[0]], values_[each.reads[1]], values_[each.writes[0]]);
        break;
      case Instruction::kStore:
        Store(values_[each.reads[0]], values_[each.writes[0]]);
        break;
    }
  }
}

void Runner::RunSegment(const Instruction& instruction) {
  key_.clear();
  void** buffer = buffers_.data();
  for (const int index : instruction.reads) {
    Append(values_[index].shape);
    *buffer++ = values_[index].data;
  }
  for (const int index : instruction.sizes) {
    const Value& value = values_[index];
    Append(value.shape);
    key_.push_back(value.size());
    for (uint64_t at = 0, size = value.size(); at < size; ++at) key_.push_back(value.NumberAt(at));
  }
  RangePlan& plan = PlanForKey(instruction, Improving::kNever);
  if (!plan.plan()) throw std::runtime_error(plan.refusal());
  for (size_t i = 0; i < instruction.writes.size(); ++i) {
    const int index = instruction.writes[i];
    Value& value = values_[index];
    value.shape = plan.output_shape(i);
    if (IsOutput(index)) {
      value.data = host_.Place(index - first_output_, value.shape);
    } else if (!Updates(instruction, index)) {
      value.Allocate();
    }
    *buffer++ = value.data;
  }
  if (!shared_inputs_.empty()) SetAsideShared(instruction, plan);
  if (const char* failure = plan.Run(executor_, buffers_.data())) throw std::runtime_error(failure);
  plans_[instruction.numbers[0]].CountRun();
}

void Runner::SetAside(int input) {
  Value& value = values_[input];
  const char* const shared = value.data;
  value.Allocate();
  std::memcpy(value.data, shared, value.size_bytes());
}

void Runner::SetAsideShared(const Instruction& instruction, const RangePlan& plan) {
  const auto first_output = buffers_.begin() + instruction.reads.size(),
             end = first_output + instruction.writes.size();
  for (size_t i = 0; i < instruction.reads.size(); ++i) {
    const int input = instruction.reads[i];
    if (std::find(shared_inputs_.begin(), shared_inputs_.end(), input) == shared_inputs_.end()) continue;
    if (plan.UpdatesInPlace(i, std::find(first_output, end, buffers_[i]) - first_output)) continue;
    SetAside(input);
    buffers_[i] = values_[input].data;
  }
}

void Runner::Store(const Value& value, Value& target) {
  for (const auto& [view, variable] : of_any_shape_) {
    if (view != &target) continue;
    variable->content.assign(value.data, value.size_bytes());
    variable->shape = value.shape;
    return;
  }
  if (const uint64_t size_bytes = std::min(value.size_bytes(), target.size_bytes()))
    std::memcpy(target.data, value.data, size_bytes);
}

bool Runner::IsTrue(int value) const {
  Require(values_[value].size() == 1, "the condition of a WHILE or an IF must be one value");
  return values_[value].data[0] != 0;
}

void Runner::WriteRow(const Value& row, const Value& index, Value& whole) {
  const bool fits = !row.shape.empty() && row.shape.size() == whole.shape.size() && row.shape[0] == 1 &&
                    std::equal(row.shape.begin() + 1, row.shape.end(), whole.shape.begin() + 1);
  Require(fits && index.size() == 1, "a step's output has another shape than the rows of its loop's output");
  const int64_t position = index.NumberAt(0);
  Require(position >= 0 && position < whole.shape[0], "a loop takes more steps than its output has rows");
  std::memcpy(whole.data + position * row.size_bytes(), row.data, row.size_bytes());
}

}  // namespace tercel
