#include "plugin/partition.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "opencl/commands.h"
#include "plugin/reuse.h"
#include "tflite/int_array.h"
#include "tflite/types.h"

namespace tercel {
namespace {

void SetShape(tflite::Context* context, int index, const Shape& shape) {
  tflite::Tensor& tensor = context->tensors[index];
  // Only a resize gives a dynamic tensor its memory, and one that was concealed its true size.
  if (tensor.dims && tensor.data && Equal(tensor.dims, shape)) return;
  if (context->ResizeTensor(context, &tensor, MakeArray(shape).release()) != tflite::kOk) {
    throw std::runtime_error("TFLite cannot resize tensor " + std::to_string(index));
  }
}

// No saved plan fits, and there is no Python to compile one.
struct NoPlan : std::exception {};

// What keeps a compiled plan's weights alive, and runs its steps that are written in Python.
struct PythonPlan {
  explicit PythonPlan(int64_t number) : handle(number) {}

  static const char* RunStep(void* user, int64_t number, char* const* slots) {
    PythonPlan& self = *static_cast<PythonPlan*>(user);
    try {
      Json request = python::Request("callback");
      request.Key("handle").Number(self.handle.number()).Key("number").Number(number);
      python::Call(request.Key("slots").Address(slots));
      return nullptr;
    } catch (const std::exception& error) {
      return (self.failure = error.what()).c_str();
    }
  }

  python::Handle handle;
  std::string failure;
};

}  // namespace

Partition::Partition(const tflite::DelegateParams& params, const SavedPartition* saved, Compiler& compiler,
                     Workspace& workspace)
    : nodes_(ToVector(params.nodes)),
      leaving_(ToVector(params.outputs)),
      saved_(saved),
      compiler_(compiler),
      layout_(saved ? Layout{saved->tensors, saved->schedule} : AskCompiler()),
      workspace_(workspace),
      runner_(layout_.schedule, tensors_.inputs.size() + tensors_.value_inputs.size(),
              tensors_.outputs.size(), *this, workspace.executor, workspace.variables) {
  for (const int index : tensors_.outputs) homes_.push_back(HomeOf(index));
}

Partition::Home Partition::HomeOf(int output) const {
  if (!Contains(tensors_.inner, output)) return Home::kArena;
  if (Contains(tensors_.early_outputs, output)) return Home::kPublished;
  return Contains(leaving_, output) ? Home::kPreserved : Home::kOwnMemory;
}

void Partition::TakeOver(tflite::Context* context, tflite::Node* node) {
  if (!runner_.IsIdle()) workspace_.last = this;
  std::vector<int> unwritten;
  for (const int index : leaving_) {
    if (!Contains(tensors_.outputs, index)) unwritten.push_back(index);
  }
  Unlist(node->outputs, unwritten);
  Unlist(node->inputs, tensors_.unread);
  for (const int index : tensors_.inner) TensorAddresses::Conceal(context, index);
}

void Partition::GiveBack(tflite::Context* context) {
  stock_.reset();
  ResumeReaders(context);
  for (const int index : tensors_.outputs) workspace_.addresses.Restore(context, index);
}

Partition::Layout Partition::AskCompiler() {
  Json request = python::Request("partition");
  request.Key("handle").Number(compiler_.Handle());
  request.Key("nodes").Numbers(nodes_).Key("outputs").Numbers(leaving_);
  python::Reply reply = python::Call(request);
  handle_.emplace(reply.Number());
  return {PartitionTensors::Read(reply), Schedule::Read(reply)};
}

void Partition::LoadSavedPlans() {
  if (!saved_ || compiler_.IsCached() || std::exchange(has_loaded_, true) || !compiler_.MayUseSaved()) return;
  const auto& plans = saved_->plans;
  // A C++ program may change the number of threads after the claim. Any plan is right for any number.
  const bool takes_any = !compiler_.IsAvailable() &&
                         std::none_of(plans.begin(), plans.end(),
                                      [&](const PlanRecord& each) { return each.threads == threads_; });
  for (const PlanRecord& plan : plans) {
    if (plan.threads == threads_ || takes_any) runner_.AddSaved(plan);
  }
}

const PlanRecord* Partition::FindCached(int segment, const Key& key, const Numbers& free) {
  if (!saved_ || !compiler_.IsCached() || !compiler_.MayUseSaved()) return nullptr;
  for (const PlanRecord& plan : saved_->plans) {
    if (plan.segment == segment && plan.threads == threads_ && plan.tape.free == free &&
        Flatten(plan.key) == key)
      return &plan;
  }
  return nullptr;
}

std::unique_ptr<RangePlan> Partition::Compile(int segment, const Key& key, const Numbers& free) {
  if (const PlanRecord* record = FindCached(segment, key, free)) {
    auto plan = std::make_unique<RangePlan>(*record);
    plan->size_bytes = record->size_bytes;
    return plan;
  }
  if (saved_ && compiler_.MayUseSaved() && !std::exchange(has_missed_, true))
    compiler_.NoteMiss(WhyNoPlan(*saved_, segment, key, threads_));
  if (!compiler_.IsAvailable()) throw NoPlan();
  if (!handle_ && AskCompiler().tensors.All() != tensors_.All()) {
    handle_.reset();
    throw std::runtime_error(kDisagreement);
  }
  Json request = python::Request("compile");
  request.Key("handle")
      .Number(handle_->number())
      .Key("segment")
      .Number(segment)
      .Key("threads")
      .Number(threads_);
  request.Key("key").Numbers(key).Key("free").Numbers(free).Key("subgraph_shapes").Open('[');
  for (const int index : workspace_.inputs) request.Numbers(context_->tensors[index].dims);
  python::Reply reply = python::Call(request.Close(']'));
  const auto owner = std::make_shared<PythonPlan>(reply.Number());
  auto* const timers = reinterpret_cast<Timer*>(reply.Number());
  const PlanRecord record = PlanRecord::Read(reply);
  auto plan = std::make_unique<RangePlan>(record, &opencl::kDevice);
  plan->owner = owner, plan->callback = {PythonPlan::RunStep, owner.get()},
  plan->size_bytes = record.size_bytes;
  plan->TimeWith(timers);
  return plan;
}

void Partition::ShowInputs() {
  size_t position = 0;
  for (const std::vector<int>* list : {&tensors_.inputs, &tensors_.value_inputs}) {
    for (const int index : *list) {
      const tflite::Tensor& tensor = context_->tensors[index];
      Value& value = runner_.input(position++);
      value.data = static_cast<char*>(tensor.data), value.has_shape = true;
      if (Equal(tensor.dims, value.shape)) continue;
      const std::vector<int> shape = ToVector(tensor.dims);
      value.shape.assign(shape.begin(), shape.end());
    }
  }
}

// A program may give one buffer of its own to a state's input and to its output. A plan may write an output
// sooner than TFLite's kernels would, and so before it has read all of that input.
void Partition::ShowSharedInputs() {
  for (size_t i = 0; i < tensors_.inputs.size(); ++i) {
    const tflite::Tensor& input = context_->tensors[tensors_.inputs[i]];
    if (input.allocation_type != tflite::kCustom || !input.data) continue;
    const auto shares = [&](int index) {
      const tflite::Tensor& output = context_->tensors[index];
      const auto first = reinterpret_cast<uintptr_t>(input.data),
                 other = reinterpret_cast<uintptr_t>(output.data);
      return output.allocation_type == tflite::kCustom && first < other + output.size_bytes &&
             other < first + input.size_bytes;
    };
    if (std::any_of(tensors_.outputs.begin(), tensors_.outputs.end(), shares)) runner_.NoteShared(i);
  }
}

// An IF whose branches are static points their outputs at its own, and leaves them so when a resize makes it
// dynamic. So a subgraph that TFLite calls, which it lends its inputs, must not be more static than in stock.
bool Partition::MustStayDynamic() const {
  const auto is_lent = [&](int index) { return context_->tensors[index].allocation_type == tflite::kCustom; };
  return workspace_.is_dynamic_in_stock &&
         std::any_of(workspace_.inputs.begin(), workspace_.inputs.end(), is_lent);
}

// TFLite prepares nothing behind a dynamic tensor until that has been computed.
void Partition::PrepareOutput(size_t position, const Value& value, bool is_published) {
  const int index = tensors_.outputs[position];
  const bool stays_dynamic = MustStayDynamic();
  is_published &= !stays_dynamic;
  const bool is_known = !workspace_.is_taken && value.has_shape && (value.early_numbers || !is_published);
  workspace_.shape_values[index] = is_known ? value.early_numbers : std::nullopt;
  if (!is_known) {
    if (KeepOnHeap(context_->tensors[index])) postponed_.push_back(index);
    return;
  }
  // Some other shape may have no plan, and then no size before invoke. TFLite fails to resize a model that
  // turns dynamic after XNNPACK has been applied, so it is dynamic from the start, as without tercel.
  const bool stays_on_heap = stays_dynamic || (!is_stock_static_.value_or(true) && !is_published);
  if (stays_on_heap) KeepOnHeap(context_->tensors[index]);
  SetShape(context_, index, value.shape);
  if (homes_[position] != Home::kArena && !stays_on_heap) workspace_.addresses.ReserveMemory(context_, index);
  if (is_published) workspace_.addresses.Publish(context_, index, *value.early_numbers);
}

void Partition::ResumeReaders(tflite::Context* context) {
  for (const int index : std::exchange(postponed_, {})) ReturnToArena(context->tensors[index]);
}

// Behind a dynamic tensor, TFLite also prepares a node in the middle of an invoke, when data changes a shape.
bool Partition::NoteResize() {
  bool is_resized = subgraph_shapes_.empty();
  subgraph_shapes_.resize(workspace_.inputs.size());
  for (size_t i = 0; i < subgraph_shapes_.size(); ++i) {
    const tflite::IntArray* shape = context_->tensors[workspace_.inputs[i]].dims;
    if (Equal(shape, subgraph_shapes_[i])) continue;
    subgraph_shapes_[i] = ToVector(shape), is_resized = true;
  }
  return is_resized;
}

void Partition::Prepare(tflite::Context* context, int threads) {
  context_ = context, threads_ = threads;
  workspace_.addresses.Reserve(context);
  is_newly_prepared_ = true;
  if (workspace_.node_timers) workspace_.node_timers->Attach(context);
  if (runner_.IsIdle()) return;
  for (const int index : tensors_.outputs) workspace_.addresses.Restore(context, index);
  LoadSavedPlans();
  ShowInputs();
  for (size_t i = 0; i < tensors_.value_inputs.size(); ++i)
    runner_.input(tensors_.inputs.size() + i).early_numbers =
        workspace_.shape_values[tensors_.value_inputs[i]];
  bool has_plans = true;
  try {
    if (!workspace_.is_taken)
      runner_.Foresee(threads, NoteResize() ? compiler_.WhenToImprove() : Improving::kNever);
  } catch (const NoPlan&) {
    has_plans = false;
  }
  if (!has_plans || (workspace_.may_be_dynamic && !is_stock_static_)) is_stock_static_ = PrepareStock();
  if (workspace_.last == this) python::FinishOnOtherThreads();
  ResumeReaders(context);
  for (size_t i = 0; i < tensors_.outputs.size(); ++i) {
    if (has_plans) {
      PrepareOutput(i, runner_.output(i), homes_[i] == Home::kPublished);
      continue;
    }
    const Value value = ForeseenByStock(tensors_.outputs[i]);
    PrepareOutput(i, value, homes_[i] == Home::kPublished && value.early_numbers);
  }
}

StockKernels& Partition::Stock() {
  if (!stock_)
    stock_.emplace(context_, workspace_.originals, nodes_, tensors_.unread, tensors_.outputs,
                   workspace_.variables);
  return *stock_;
}

// TFLite's own operators may size their outputs at run time unless the early values are folded.
bool Partition::PrepareStock() {
  const auto is_folded = [&](int index) {
    return stock_->tensor(index).allocation_type == tflite::kPersistentRo;
  };
  const auto& early = tensors_.early_outputs;
  return Stock().Prepare() &&
         (!workspace_.may_be_dynamic || std::all_of(early.begin(), early.end(), is_folded));
}

Value Partition::ForeseenByStock(int index) const {
  Value value;
  if (!*is_stock_static_) return value;
  const tflite::Tensor& tensor = stock_->tensor(index);
  value.shape.assign(tensor.dims->begin(), tensor.dims->end());
  value.has_shape = true;
  if (tensor.allocation_type != tflite::kPersistentRo || !Contains(tensors_.early_outputs, index))
    return value;
  value.data = static_cast<char*>(tensor.data), value.item_bytes = tflite::BitsOf(tensor.type) / 8;
  Numbers& numbers = value.early_numbers.emplace();
  for (uint64_t at = 0; at < value.size(); ++at) numbers.push_back(value.NumberAt(at));
  return value;
}

// A later segment may turn out to have no plan. TFLite's kernels then start again from the inputs: variables
// are stored only at the end, or get an update that is the same when done twice. So nothing has changed yet
// that matters but the states of recurrent layers.
void Partition::RunWithoutPython() {
  const bool may_stop_midway = layout_.schedule.blocks.size() > 1 || layout_.schedule.blocks[0].size() > 1;
  for (size_t i = 0; may_stop_midway && i < tensors_.inputs.size(); ++i) {
    const tflite::Tensor& tensor = context_->tensors[tensors_.inputs[i]];
    if (tensor.is_variable && tensor.data)
      states_[tensors_.inputs[i]].assign(static_cast<const char*>(tensor.data), tensor.size_bytes);
  }
  try {
    return runner_.Run(threads_);
  } catch (const NoPlan&) {
    for (const auto& [index, state] : states_)
      state.copy(static_cast<char*>(context_->tensors[index].data), state.size());
  }
  Stock().Run();
  for (size_t i = 0; i < tensors_.outputs.size(); ++i) {
    const tflite::Tensor& result = stock_->tensor(tensors_.outputs[i]);
    char* const place = Place(i, Shape(result.dims->begin(), result.dims->end()));
    if (result.size_bytes) std::memcpy(place, result.data, result.size_bytes);
  }
}

char* Partition::Place(size_t output, const Shape& shape) {
  const int index = tensors_.outputs[output];
  tflite::Tensor& tensor = context_->tensors[index];
  TensorAddresses& addresses = workspace_.addresses;
  const bool has_shape = tensor.dims && Equal(tensor.dims, shape);
  if (homes_[output] != Home::kPublished || !has_shape) addresses.Restore(context_, index);
  if (!has_shape) {
    // TFLite prepares the readers again when a dynamic tensor changes its shape.
    KeepOnHeap(tensor);
    uint64_t size_bytes = runner_.output(output).item_bytes;
    for (const int64_t length : shape) size_bytes *= length;
    if (tensor.allocation_type != tflite::kDynamic && size_bytes > tensor.size_bytes)
      throw std::runtime_error("the program's own buffer is too small for tensor " + std::to_string(index));
  }
  // TFLite may free a dynamic tensor between one invoke and the next.
  if (!has_shape || (!tensor.data && tensor.allocation_type == tflite::kDynamic))
    SetShape(context_, index, shape);
  if (homes_[output] == Home::kOwnMemory) addresses.Provide(context_, index);
  return static_cast<char*>(tensor.data);
}

void Partition::Invoke(tflite::Context* context, int threads) {
  context_ = context, threads_ = threads;
  if (!runner_.IsIdle()) {
    ShowInputs();
    ShowSharedInputs();
    compiler_.IsAvailable() ? runner_.Run(threads) : RunWithoutPython();
  }
  for (size_t i = 0; i < tensors_.outputs.size(); ++i) {
    if (homes_[i] == Home::kPreserved) workspace_.addresses.Preserve(context, tensors_.outputs[i]);
  }
  for (const int index : tensors_.spent) workspace_.addresses.Hide(context, index);
  if (std::exchange(is_newly_prepared_, false)) workspace_.addresses.PreserveAgain(context);
  if (workspace_.last == this && std::exchange(workspace_.awaits_result, false)) compiler_.NoteResult();
}

}  // namespace tercel
