#include "options/table.h"

#include <utility>

#include "runtime/isa.h"

namespace tercel {
namespace {

// What disabled-optimizations can name, and what each does.
constexpr std::pair<const char*, const char*> kOptimizationTable[] = {
    {"attention", "Runs two float matrix products and the softmax between them as one step."},
    {"batch-norm", "Folds a MUL, ADD or SUB by a constant into the weights of the layer before it."},
    {"chains",
     "Runs neighbouring layers on one band of rows at a time, so that the tensors between them stay in "
     "the L2 cache."},
    {"compact-weights",
     "On x86, keeps the weights small where a single row is multiplied by them. int8 weights are not "
     "widened, and float weights are stored as float16 if that loses nothing."},
    {"depthwise-strips",
     "Moves a depthwise window down strips of columns, so that each input is loaded only once."},
    {"epilogues",
     "Runs elementwise operators on the output of the step before them, while it is still in the cache."},
    {"folded-depth",
     "On x86, where a layer's filters would leave half of a vector idle, fills the vector with two "
     "depths of half as many filters."},
    {"folded-padding", "Folds a PAD into the operator that reads it."},
    {"late-resize",
     "Runs a 1x1 convolution before the resize that enlarges its input, so that it has fewer pixels to "
     "compute. One pixel that is spread over an image and joined to other channels is multiplied once."},
    {"layer-norm", "Runs the operators of a float layer, RMS, L2 or group norm as one step."},
    {"loop-rewrites",
     "In a loop, writes each step's output in place, and computes ahead of the loop what does not depend on "
     "its state."},
    {"narrow-weights",
     "Keeps the int8 weights of a large layer at 8 bits, and int8 or int4 weights behind a DEQUANTIZE as "
     "they are. "
     "They are widened in the cache as the layer runs."},
    {"outliers",
     "On x86 without VNNI, multiplies a large dynamic-range FULLY_CONNECTED layer as bytes, and its few "
     "large inputs apart. The results are the same bits."},
    {"rotary", "Runs the operators of a rotary position embedding as one step."},
    {"shape-ranges",
     "Makes one plan for a range of shapes, once a second shape has come. Without it, each new shape is "
     "compiled."},
    {"shared-channels",
     "Writes the parts of a concatenation straight into their places, and reads a slice of channels "
     "without copying it."},
    {"skipped-keys", "In attention, leaves out the blocks of keys that the mask rules out."},
    {"sparse-weights",
     "On x86, skips the zeros in the float weights of a 1x1 or fully connected layer. This pays from "
     "about 70% of zeros with AVX2, and 80% with AVX-512."},
    {"spectrogram",
     "Runs the framing, window, Fourier transform and magnitude of a signal as one step, and leaves out the "
     "high bins that a mel matrix multiplies by zero."},
    {"updates-in-place",
     "Lets a DYNAMIC_UPDATE_SLICE write into an inner tensor, a variable or a loop's state, if nothing else "
     "needs the old value."},
    {"winograd", "Computes convolutions with small filters in fewer multiplications."},
};

// Those of earlier releases. Naming one does nothing.
Names RetiredOptimizations() { return {"gated-weights", "shared-rounding"}; }

constexpr char kDeviceTimes[] = "a profile always has the times on the device";
constexpr char kNoStream[] = "there is no external profiler; `tercel profile --trace` writes a timeline";

Option Inert(const char* name, const char* why) { return {name, kinds::kText, "", Option::kInert, why}; }

Names OptimizationNames() {
  Names names;
  for (const auto& [name, description] : kOptimizationTable) names.push_back(name);
  return names;
}

Names UsableInstructionSets() {
  Names names{"auto"};
  for (const bool automatic : {true, false}) {
    for (const InstructionSet& set : InstructionSets()) {
      if (set.usable && set.automatic == automatic) names.push_back(set.name);
    }
  }
  return names;
}

}  // namespace

// It is never freed, since a thread may load a delegate while the process exits.
const std::vector<Option>& OptionTable() {
  static const auto* table = new std::vector<Option>{
      {kBackendsOption,
       kinds::kNames,
       "CpuAcc",
       Option::kPlan,
       "The backends to use, in order of preference: `CpuAcc`, `CpuRef`, `GpuAcc`, `Vta` or a plug-in. "
       "Each operator goes to the first one that supports it.",
       {{"CpuAcc", "CpuRef"}, {"GpuAcc", "GpuFsa", "EthosNAcc", "EthosNPU", "TosaRef", "VsiNpu"}}},
      {kThreadsOption, kinds::kThreadCount, "0", Option::kLoader,
       "How many threads run the claimed operators. With 0, tercel follows the interpreter's "
       "`num_threads`, which is 1 unless you set it. `auto` is one for each core that the process may use."},
      {kSeverityOption,
       kinds::kChoice,
       "warning",
       Option::kLoader,
       "How much is logged. `warning` gives one line for a model that has declined operators, and `info` "
       "gives one for each such operator.",
       {{"trace", "debug", "info", "warning", "error", "fatal"}}},
      {"disable-tflite-runtime-fallback", kinds::kBoolean, "false", Option::kPlan,
       "If tercel declines any operator, constructing the interpreter raises an error that lists them with "
       "the reasons."},
      {"reduce-fp32-to-fp16", kinds::kBoolean, "false", Option::kPlan,
       "Multiplies floats in half precision on the Arm CPUs that can, and on a GPU with `cl_khr_fp16`. The "
       "results are less exact."},
      {"isa",
       kinds::kChoice,
       "auto",
       Option::kPlan,
       "The instruction set of the kernels, among those that `tercel info` lists. `auto` is the best one "
       "that the CPU has.",
       {UsableInstructionSets()}},
      {"winograd",
       kinds::kChoiceOrBoolean,
       "auto",
       Option::kPlan,
       "Whether convolutions with small filters use Winograd's algorithm. `auto` chooses for each layer by "
       "its cost, `off` never uses it, and `f2` and `f4` use tiles of 2x2 and 4x4 outputs wherever they "
       "can.",
       {{"auto", "off", "f2", "f4"}}},
      {"keep-tensors", kinds::kNames, "", Option::kPlan,
       "Inner tensors, by name or index, that `get_tensor` can read after `invoke`. Operators are not "
       "fused across them."},
      {"claim-all", kinds::kBoolean, "false", Option::kPlan,
       "Also claims the light partitions: small groups of operators between declined ones, which are "
       "otherwise left to TFLite because that is faster."},
      {kAffinityOption, kinds::kCores, "auto", Option::kPlan,
       "The cores that the threads run on. `auto` keeps them to the fastest cores of a CPU that has "
       "several kinds, and `off` leaves them to the system."},
      {kSaveOption, kinds::kBooleanOrEmpty, "false", Option::kLoader,
       "Adds the plans that have to be compiled to the file that `cached-network-filepath` names."},
      {kPathOption, kinds::kPath, "", Option::kLoader,
       "A saved plan to start from. If it does not fit the model or the options, tercel warns and compiles "
       "afresh."},
      {kCacheOption, kinds::kFolderOrOff, "", Option::kLoader,
       "Where [the plan cache](saved-plans.md#the-plan-cache) is. Without this option, it is `tercel/plans` "
       "in "
       "your cache folder. It is not used with `cached-network-filepath`."},
      {"enable-internal-profiling", kinds::kBoolean, "false", Option::kCompiler,
       "Times each step, and prints the tables when the script exits."},
      {"serialize-to-dot", kinds::kDotFile, "", Option::kCompiler,
       "Writes the optimized graph to this file, for Graphviz."},
      {kTuningOption, kinds::kPath, "", Option::kPlan,
       "A file from `tercel tune`. Its measured choices replace the compiler's estimates."},
      {"gpu-device", kinds::kText, "", Option::kGpu,
       "The OpenCL device of `GpuAcc`, as its number or a part of its name. Without this option, it is the "
       "first GPU."},
      {"gpu-tuning-level", kinds::kLevel, "0", Option::kGpu,
       "The higher it is, the more sizes of work group `GpuAcc` times while it compiles. Any other value "
       "gets a warning and counts as 0, which times none."},
      {"gpu-tuning-file", kinds::kPath, "", Option::kGpu,
       "The file in which `GpuAcc` keeps the fastest sizes of work group."},
      {kPluginsOption, kinds::kPath, "", Option::kPlan,
       "A `.py` file, or a folder of them, in which to look for the plug-ins that `backends` names. "
       "Installed packages are searched in any case."},
      {"disabled-optimizations",
       kinds::kChoices,
       "",
       Option::kPlan,
       "Turns these optimizations off, to measure one or to rule it out as the cause of a fault.",
       {OptimizationNames(), RetiredOptimizations()}},
      Inert("enable-fast-math", "Winograd is used wherever it is faster, unless the option winograd is off"),
      Inert("reduce-fp32-to-bf16", "there are no bfloat16 kernels"),
      Inert("infer-output-shape", "shapes are always inferred"),
      Inert("allow-expanded-dims", "shapes follow TFLite's rules"),
      Inert("memory-import", "TFLite's tensors are always used in place"),
      Inert("debug-data", "`tercel precision` shows each tensor"),
      Inert("internal-profiling-detail", "the profile has one level of detail"),
      Inert("gpu-mlgo-tuning-file", "GpuAcc has no learned heuristics"),
      Inert("gpu-enable-profiling", kDeviceTimes),
      Inert("gpu-kernel-profiling-enabled", kDeviceTimes),
      Inert("enable-external-profiling", kNoStream),
      Inert("timeline-profiling", kNoStream),
      Inert("outgoing-capture-file", kNoStream),
      Inert("incoming-capture-file", kNoStream),
      Inert("file-only-external-profiling", kNoStream),
      Inert("counter-capture-period", kNoStream),
      Inert("profiling-file-format", kNoStream),
  };
  return *table;
}

const Option* FindOption(const std::string& name) {
  for (const Option& option : OptionTable()) {
    if (name == option.name) return &option;
  }
  return nullptr;
}

void WriteOptionTable(Json& json) {
  json.Open('{').Key("options").Open('[');
  for (const Option& option : OptionTable()) {
    json.Open('[').Text(option.name).Text(option.kind.type).Text(option.kind.values(option.choices).c_str());
    json.Text(option.default_value).Text(option.description).Number(option.role == Option::kInert);
    json.Texts(option.choices.offered).Texts(option.choices.tolerated).Close(']');
  }
  json.Close(']').Key("optimizations").Open('{');
  for (const auto& [name, description] : kOptimizationTable) json.Key(name).Text(description);
  json.Close('}').Key("max_threads").Number(kMaxThreads);
  json.Key("plugins_not_needed").Text(kPluginsNotNeeded).Close('}');
}

}  // namespace tercel
