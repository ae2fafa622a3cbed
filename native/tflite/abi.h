// The few TFLite structs that a delegate touches. No wheel ships the headers, so they are declared here.
// The layouts are those of tflite/core/c/common.h from version 2.14 on; members that we never use are opaque.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tercel::tflite {

enum Status : int { kOk = 0, kError = 1 };
enum Allocation : int {
  kMmapRo = 1,
  kArenaRw = 2,
  kArenaPersistent = 3,
  kDynamic = 4,
  kPersistentRo = 5,
  kCustom = 6
};
constexpr int kNoTensor = -1, kNoBufferHandle = -1;
constexpr int kFloat32Type = 1;
constexpr int kAffineQuantization = 1, kBlockQuantization = 2, kShapedBlockQuantization = 4;
constexpr int kCustomOperator = 32;
constexpr int kDelegateOperator = 51, kPackOperator = 83;
constexpr int kIfOperator = 118, kWhileOperator = 119, kCallOnceOperator = 129, kVarHandleOperator = 142;
constexpr int kReadVariableOperator = 143, kAssignVariableOperator = 144, kCompositeOperator = 206;
constexpr int64_t kAllowDynamicTensors = 1;

// A count, followed in memory by that many values.
template <class T>
struct Array {
  int size;

  T* begin() { return reinterpret_cast<T*>(this + 1); }
  T* end() { return begin() + size; }
  const T* begin() const { return reinterpret_cast<const T*>(this + 1); }
  const T* end() const { return begin() + size; }
};
using IntArray = Array<int>;

struct AffineQuantization {
  const Array<float>* scales;
  const IntArray* zero_points;
  int32_t axis;
};

// Of both kinds of blocks.
struct BlockQuantization {
  int32_t scales, zero_points;  // the indices of tensors
  int32_t block_size, axis;
  const IntArray* block_shape;  // only kShapedBlockQuantization has this member
};

struct SparseLevel {
  int is_compressed;
  int dense_size;
  const IntArray* segments;
  const IntArray* indices;
};

struct Sparsity {
  const IntArray* traversal_order;
  const IntArray* block_map;
  const SparseLevel* levels;
  int level_count;
};

struct Tensor {
  int type;
  void* data;
  const IntArray* dims;
  float legacy_scale;
  int32_t legacy_zero_point;
  int allocation_type;
  size_t size_bytes;
  const struct ModelMemory* allocation;
  const char* name;
  void* delegate;
  int buffer_handle;
  uint8_t data_is_stale;
  uint8_t is_variable;
  struct {
    int type;
    const void* params;
  } quantization;
  const Sparsity* sparsity;
  const IntArray* dims_signature;
};

struct Node {
  IntArray* inputs;
  IntArray* outputs;
  const IntArray* intermediates;
  const IntArray* temporaries;
  void* user_data;
  const void* builtin_data;
  const void* custom_options;
  int custom_options_size;
};

struct PackParams {
  int values_count, axis;
};

struct CompositeParams {
  const char* name;
  int32_t subgraph;
};

struct VarHandleParams {
  const char* container;
  const char* shared_name;
};

// The start of the class tflite::Allocation, which holds the model's file.
struct ModelMemory {
  struct Methods {
    void* destructors[2];
    const char* (*base)(const ModelMemory*);
    size_t (*size_bytes)(const ModelMemory*);
  };
  const Methods* methods;
};

struct Context;

struct Registration {
  void* (*init)(Context*, const char* buffer, size_t length);
  void (*free)(Context*, void* user_data);
  Status (*prepare)(Context*, Node*);
  Status (*invoke)(Context*, Node*);
  void* profiling_string;
  int32_t builtin_code;
  const char* custom_name;
  int version;
#ifdef __arm__
  // 32-bit Arm passes the struct on the stack, ahead of later arguments.
  // So its size and alignment must be exact.
  void* later_members[2];
  uint64_t inplace_operator;
#else
  void* later_members[16];  // TFLite copies the struct, which grows at the end; zero means "not set"
#endif
};

struct Delegate {
  void* data;
  Status (*Prepare)(Context*, Delegate*);
  void* copy_functions[2];
  void (*FreeBufferHandle)(Context*, Delegate*, int* handle);
  int64_t flags;
  void* later_members[8];
};

struct DelegateParams {
  Delegate* delegate;
  const IntArray* nodes;
  const IntArray* inputs;
  const IntArray* outputs;
};

struct Context {
  size_t tensors_size;
  Status (*GetExecutionPlan)(Context*, IntArray** plan);
  Tensor* tensors;
  void* impl;
  Status (*ResizeTensor)(Context*, Tensor*, IntArray* shape_from_malloc);
  void (*ReportError)(Context*, const char* format, ...);
  Status (*AddTensors)(Context*, int count, int* first);
  Status (*GetNodeAndRegistration)(Context*, int index, Node**, Registration**);
  Status (*ReplaceNodeSubsetsWithDelegateKernels)(Context*, Registration, const IntArray* nodes, Delegate*);
  int recommended_num_threads;
  void* external_context_functions[2];
  bool allow_fp32_relax_to_fp16;
  void* profiler;
  void* buffer_functions[4];
  void* ResizeTensorExplicit;
  Status (*PreviewDelegatePartitioning)(Context*, const IntArray* nodes, DelegateParams** parts, int* count);
  void* tensor_and_metadata_functions[3];
  // These two are experimental.
  Status (*AcquireSubgraphContext)(Context*, int subgraph, Context** acquired);
  Status (*ReleaseSubgraphContext)(Context*, int subgraph);
};

static_assert(sizeof(void*) != 8 || (sizeof(Tensor) == 112 && offsetof(Tensor, quantization) == 80 &&
                                     offsetof(Context, recommended_num_threads) == 72));
static_assert(sizeof(void*) != 4 || (sizeof(Tensor) == 64 && offsetof(Tensor, quantization) == 48 &&
                                     offsetof(Context, recommended_num_threads) == 36));

}  // namespace tercel::tflite
