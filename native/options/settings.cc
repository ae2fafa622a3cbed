#include "options/settings.h"

#include <unistd.h>

#include <algorithm>
#include <climits>
#include <string_view>

#include "base/digest.h"

extern char** environ;

namespace tercel {
namespace {

Pairs Zipped(const char* const* keys, const char* const* values, size_t count) {
  Pairs pairs;
  for (size_t i = 0; i < count; ++i) pairs.emplace_back(keys[i] ? keys[i] : "", values[i] ? values[i] : "");
  return pairs;
}

Pairs Variables() {
  Pairs pairs;
  for (char** entry = environ; entry && *entry; ++entry) {
    const std::string_view text = *entry;
    const size_t equals = text.find('=');
    if (text.rfind(kVariablePrefix, 0) == 0 && equals != text.npos)
      pairs.emplace_back(text.substr(0, equals), text.substr(equals + 1));
  }
  return pairs;
}

std::string Absolute(const std::string& path) {
  char folder[PATH_MAX];
  return path.empty() || path[0] == '/' || !getcwd(folder, sizeof folder) ? path : folder + ("/" + path);
}

std::string DigestOfFile(const std::string& path) {
  try {
    const MappedFile file(path);
    const Digest digest = Digest::Of(file.data(), file.size_bytes());
    return std::to_string(digest.high) + "-" + std::to_string(digest.low);
  } catch (const Unusable&) {
    return "unreadable";
  }
}

const SavedOption* FindSaved(const SavedIndex& index, const std::string& name) {
  for (const SavedOption& option : index.options) {
    if (option.name == name) return &option;
  }
  return nullptr;
}

Unusable Differs(const std::string& name) {
  const std::string what = name == kTuningOption ? "other contents" : "another value";
  return Unusable("it was saved with " + what + " of the option " + name);
}

}  // namespace

Settings::Settings(const char* const* keys, const char* const* values, size_t count)
    : given_(Zipped(keys, values, count)),
      environment_(Variables()),
      reading_(given_, environment_),
      path_(Absolute(reading_.ValueOf(kPathOption))),
      saves_(reading_.ValueOf(kSaveOption) == "true"),
      threads_(std::stoi(reading_.ValueOf(kThreadsOption))) {
  const Names& severities = FindOption(kSeverityOption)->choices.offered;
  const auto severity = std::find(severities.begin(), severities.end(), reading_.ValueOf(kSeverityOption));
  severity_ = static_cast<Severity>(severity - severities.begin());
  const std::string folder = reading_.ValueOf(kCacheOption);
  caches_ = path_.empty() && folder != kOff && !reading_.NamesOtherBackends() && !NeedsCompiler();
  if (caches_) cache_folder_ = Absolute(folder);
  if (!path_.empty() || caches_) NotePlanOptions();
}

bool Settings::NeedsCompiler() const {
  return std::any_of(reading_.settings.begin(), reading_.settings.end(), [](const Setting& each) {
    return !each.value ||
           (each.option->role == Option::kCompiler && each.value != each.option->default_value);
  });
}

bool Settings::AreSurelyValid() const {
  const std::string cores = reading_.ValueOf(kAffinityOption);
  return caches_ && reading_.unknown.empty() && reading_.own.empty() && (cores == "auto" || cores == kOff) &&
         !reading_.ValueOf(kBackendsOption).empty() && reading_.ValueOf(kTuningOption).empty();
}

void Settings::NotePlanOptions() {
  for (const auto& [name, text] : reading_.own) plan_options_[name] = Trimmed(text);
  for (const auto& [option, origin, text, value] : reading_.settings) {
    if (option->role == Option::kPlan && value && value != option->default_value)
      plan_options_[option->name] = *value;
  }
  if (!reading_.NamesOtherBackends()) plan_options_.erase(kPluginsOption);
  if (const auto tuning = plan_options_.find(kTuningOption); tuning != plan_options_.end()) {
    const std::string path = Absolute(tuning->second);
    given_.emplace_back(kTuningOption, path);  // Python may read it later, from another directory
    tuning->second = DigestOfFile(path);
  }
}

std::optional<std::string> Settings::Fault() const {
  for (const auto& [option, origin, text, value] : reading_.settings) {
    if (!value && option->role == Option::kLoader)
      return "bad value '" + text + "' for " + origin + ": expected " + option->kind.values(option->choices);
  }
  return std::nullopt;
}

std::optional<std::string> Settings::UnknownKey(const SavedIndex& index) const {
  if (!reading_.unknown.empty()) return reading_.unknown.front();
  for (const auto& [name, text] : reading_.own) {
    if (!FindSaved(index, name)) return name;
  }
  return std::nullopt;
}

Names Settings::Compare(const SavedIndex& index) const {
  if (const auto key = UnknownKey(index)) throw Unusable("it was saved without the option " + *key);
  for (const auto& [option, origin, text, value] : reading_.settings) {
    if (!value || (option->role == Option::kCompiler && value != option->default_value))
      throw Differs(option->name);
  }
  for (const SavedOption& saved : index.options) {
    if (saved.kind != SavedOption::kMayBeLeftOut && !plan_options_.count(saved.name))
      throw Differs(saved.name);
  }
  Names notes;
  for (const auto& [name, value] : plan_options_) {
    const SavedOption* saved = FindSaved(index, name);
    if (!saved) throw Differs(name);
    auto same = saved->spellings.begin();
    while (same != saved->spellings.end() && same->text != value) ++same;
    if (same == saved->spellings.end()) throw Differs(name);
    if (!same->note.empty()) notes.push_back(same->note);
  }
  notes.insert(notes.end(), reading_.notes.begin(), reading_.notes.end());
  return notes;
}

void Settings::Write(Json& json) const {
  const auto write = [&](const char* key, const auto& pairs) {
    json.Key(key).Open('[');
    for (const auto& [name, value] : pairs) json.Texts({name, value});
    json.Close(']');
  };
  write("settings", given_);
  write("environment", environment_);
  if (path_.empty() && !caches_) return;
  caches_ ? json.Key("cache_folder").Text(cache_folder_.c_str()) : json.Key("path").Text(path_.c_str());
  write("plan_options", plan_options_);
}

}  // namespace tercel
