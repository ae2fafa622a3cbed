// Every option of the delegate. Python reads this table too, and the manual's is made from it.
#pragma once

#include <string>
#include <vector>

#include "base/json.h"
#include "options/kinds.h"

namespace tercel {

enum Severity { kTrace, kDebug, kInfo, kWarning, kError, kFatal };  // the choices of logging-severity

// Those that the plugin reads by name.
constexpr char kBackendsOption[] = "backends", kPluginsOption[] = "dynamic-backends-path";
constexpr char kPathOption[] = "cached-network-filepath", kSaveOption[] = "save-cached-network";
constexpr char kThreadsOption[] = "number-of-threads", kSeverityOption[] = "logging-severity";
constexpr char kTuningOption[] = "tuning-file", kCacheOption[] = "cache-dir", kAffinityOption[] = "affinity";

constexpr char kPluginsNotNeeded[] =
    "the option dynamic-backends-path has no effect: the option backends names no plug-in";

struct Option {
  // What it means for a saved plan.
  enum Role {
    kPlan,      // it must have the value that the plan was saved with
    kLoader,    // the plugin obeys it itself, whatever was saved
    kCompiler,  // only the compiler can obey it, so a plan is saved as if it were off
    kGpu,       // it is for GpuAcc, whose steps are never saved
    kInert,     // Arm NN's, so that a script changes only the library's path; the description says why
  };

  const char* name;
  const Kind& kind;
  const char* default_value;  // in canonical form
  Role role;
  const char* description;
  Choices choices = {};
};

const std::vector<Option>& OptionTable();
const Option* FindOption(const std::string& name);  // null if there is none

void WriteOptionTable(Json& json);

}  // namespace tercel
