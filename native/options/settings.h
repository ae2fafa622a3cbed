// A delegate's options, as the plugin needs them to use a saved plan without the compiler.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>

#include "base/json.h"
#include "options/reading.h"
#include "program/saved_file.h"

namespace tercel {

class Settings {
 public:
  // Takes note of the TERCEL_* variables, of the working directory, and of the tuning file.
  Settings(const char* const* keys, const char* const* values, size_t count);

  const std::string& path() const { return path_; }  // of the saved plan; absolute, or empty if there is none
  bool saves() const { return saves_; }
  // Whether plans come from the plan cache, and go there.
  bool caches() const { return caches_; }
  const std::string& cache_folder() const { return cache_folder_; }  // absolute, or empty for the default
  int threads() const { return threads_; }                           // 0 for as many as the interpreter has
  Severity severity() const { return severity_; }
  // What is wrong with one of those. A bad value of any other option only differs from the saved one.
  std::optional<std::string> Fault() const;

  // Whether the compiler is sure to accept the options, so that it need not be loaded to check them.
  bool AreSurelyValid() const;
  const Names& notes() const { return reading_.notes; }

  // A given key that is no option, nor one that a backend had when the file was saved.
  std::optional<std::string> UnknownKey(const SavedIndex& index) const;
  // Throws Unusable unless the options mean what they did when the file was saved. That shows them to be
  // valid, too. Returns the notes for the user on those that have no effect.
  Names Compare(const SavedIndex& index) const;

  // Adds the keys "settings" and "environment". With a saved plan it adds "path" and "plan_options", and with
  // the cache "cache_folder" and "plan_options".
  void Write(Json& json) const;

 private:
  void NotePlanOptions();
  bool NeedsCompiler() const;

  Pairs given_, environment_;
  Reading reading_;
  std::string path_, cache_folder_;
  bool saves_, caches_;
  int threads_;
  Severity severity_;
  // Those that bear on a plan and are not at their defaults. For the tuning file, a digest of its contents.
  std::map<std::string, std::string> plan_options_;
};

}  // namespace tercel
