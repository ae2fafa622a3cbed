#include "options/kinds.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "runtime/cores.h"

namespace tercel {
namespace {

using Canonical = std::optional<std::string>;

std::string Joined(const Names& names, const char* separator = ",") {
  std::string text;
  for (const std::string& name : names) text += (text.empty() ? "" : separator) + name;
  return text;
}

// The name that the text is, in any letter case.
Canonical Among(const Names& names, const std::string& text) {
  for (const std::string& name : names) {
    if (Lowered(name) == Lowered(text)) return name;
  }
  return std::nullopt;
}

std::optional<bool> Truth(const std::string& word) {
  if (Among({"true", "1", "on", "yes"}, word)) return true;
  if (Among({"false", "0", "off", "no"}, word)) return false;
  return std::nullopt;
}

// Negative unless the text is digits alone, and at most so many.
int WholeNumber(const std::string& text, size_t most_digits) {
  const bool is_number = !text.empty() && text.find_first_not_of("0123456789") == text.npos;
  return is_number && text.size() <= most_digits ? std::stoi(text) : -1;
}

// Arm NN reads a real number, so +01.00 is 1. Negative unless the text is a single digit in such a form.
int Digit(std::string text) {
  const size_t point = std::min(text.find('.'), text.size());
  if (text.find_first_not_of('0', point + 1) != text.npos) return -1;
  text.erase(point).erase(0, text[0] == '+');
  return WholeNumber(text.erase(0, std::min(text.find_first_not_of('0'), text.size() - 1)), 1);
}

Canonical ReadBoolean(const std::string& text, const Choices&) {
  const int digit = Digit(text);
  const auto truth = Truth(digit < 0 ? text : std::to_string(digit));
  return truth ? Canonical(*truth ? "true" : "false") : std::nullopt;
}

Canonical ReadBooleanOrEmpty(const std::string& text, const Choices& choices) {
  return text.empty() ? "false" : ReadBoolean(text, choices);
}

Canonical ReadChoice(const std::string& text, const Choices& choices) { return Among(choices.offered, text); }

Canonical ReadChoiceOrBoolean(const std::string& text, const Choices& choices) {
  const auto truth = Truth(text);
  return truth ? choices.offered[*truth ? 0 : 1] : ReadChoice(text, choices);
}

Canonical ReadChoices(const std::string& text, const Choices& choices) {
  std::set<std::string> chosen;
  for (const std::string& item : text.empty() ? Names() : Split(text)) {
    if (Among(choices.tolerated, item)) continue;
    const Canonical name = Among(choices.offered, item);
    if (!name) return std::nullopt;
    chosen.insert(*name);
  }
  return Joined(Names(chosen.begin(), chosen.end()));
}

Canonical ReadNames(const std::string& text, const Choices& choices) {
  Names names;
  std::set<std::string> seen{""};
  for (const std::string& item : Split(text)) {
    const std::string name =
        Among(choices.offered, item).value_or(Among(choices.tolerated, item).value_or(item));
    if (seen.insert(name).second) names.push_back(name);
  }
  return Joined(names);
}

Canonical ReadText(const std::string& text, const Choices&) { return text; }

// As Python's os.path.expanduser.
Canonical ReadPath(const std::string& path, const Choices&) {
  if (path.empty() || path[0] != '~') return path;
  const std::string user = path.substr(1, path.find('/') - 1);
  const char* home = user.empty() ? std::getenv("HOME") : nullptr;
  passwd entry, *found = nullptr;
  char text[4096];
  if (!home && user.empty()) getpwuid_r(getuid(), &entry, text, sizeof text, &found);
  if (!user.empty()) getpwnam_r(user.c_str(), &entry, text, sizeof text, &found);
  if (found) home = found->pw_dir;
  if (!home) return path;
  std::string whole = home;
  whole.erase(whole.find_last_not_of('/') + 1).append(path, 1 + user.size());
  return whole.empty() ? "/" : whole;
}

Canonical ReadDotFile(const std::string& text, const Choices& choices) {
  const auto truth = Truth(text);
  return truth ? Canonical(*truth ? "tercel.dot" : "") : ReadPath(text, choices);
}

Canonical ReadFolderOrOff(const std::string& text, const Choices& choices) {
  const auto truth = Truth(text);
  return truth ? Canonical(*truth ? "" : kOff) : ReadPath(text, choices);
}

Canonical ReadThreadCount(const std::string& text, const Choices&) {
  if (Among({"auto"}, text)) return std::to_string(std::min(AllowedCoreCount(), kMaxThreads));
  const int count = WholeNumber(text, 9);
  return count >= 0 && count <= kMaxThreads ? Canonical(std::to_string(count)) : std::nullopt;
}

Canonical ReadLevel(const std::string& text, const Choices&) {
  const int level = Digit(text);
  return level >= 0 && level <= 3 ? std::to_string(level) : "";
}

Canonical ReadCores(const std::string& text, const Choices&) {
  if (Among({"auto", "true", "on", "yes"}, text)) return "auto";
  if (Among({"off", "false", "no", "none"}, text)) return "off";
  std::set<int> cores;
  for (const std::string& range : Split(text)) {
    const size_t dash = range.find('-');
    const int first = WholeNumber(range.substr(0, dash), 4);
    const int last = dash == range.npos ? first : WholeNumber(range.substr(dash + 1), 4);
    if (first < 0 || last < first || last >= int{kMaxCores}) return std::nullopt;
    for (int core = first; core <= last; ++core) cores.insert(core);
  }
  Names numbers;
  for (const int core : cores) numbers.push_back(std::to_string(core));
  return Joined(numbers);
}

std::string OneOf(const Choices& choices) { return "one of " + Joined(choices.offered, ", "); }

std::string ThreadCounts(const Choices&) {
  return "a whole number from 1 to " + std::to_string(kMaxThreads) +
         ", 0 for as many as the interpreter has, or auto";
}

}  // namespace

#define TERCEL_WORDS(words) [](const Choices&) { return std::string(words); }
const Kind kinds::kBoolean{"boolean", ReadBoolean, TERCEL_WORDS("true or false")};
const Kind kinds::kBooleanOrEmpty{"boolean", ReadBooleanOrEmpty, TERCEL_WORDS("true or false")};
const Kind kinds::kChoice{"text", ReadChoice, OneOf};
const Kind kinds::kChoiceOrBoolean{"text", ReadChoiceOrBoolean, OneOf};
const Kind kinds::kChoices{"list", ReadChoices, OneOf};
const Kind kinds::kNames{"list", ReadNames, TERCEL_WORDS("names, with commas")};
const Kind kinds::kText{"text", ReadText, TERCEL_WORDS("any text")};
const Kind kinds::kPath{"text", ReadPath, TERCEL_WORDS("a path")};
const Kind kinds::kDotFile{"text", ReadDotFile, TERCEL_WORDS("a path, or true for tercel.dot")};
const Kind kinds::kFolderOrOff{"text", ReadFolderOrOff, TERCEL_WORDS("a folder, or off")};
const Kind kinds::kThreadCount{"count", ReadThreadCount, ThreadCounts};
const Kind kinds::kLevel{"number", ReadLevel, TERCEL_WORDS("0, 1, 2 or 3")};
const Kind kinds::kCores{"cores", ReadCores, TERCEL_WORDS("auto, off, or cores such as 4-7 or 0,2")};
#undef TERCEL_WORDS

std::string Trimmed(const std::string& text) {
  constexpr char kSpace[] = " \t\n\v\f\r";
  const size_t first = text.find_first_not_of(kSpace);
  return first == text.npos ? "" : text.substr(first, text.find_last_not_of(kSpace) + 1 - first);
}

// Not std::tolower, which depends on the locale.
std::string Lowered(std::string text) {
  for (char& c : text) c = c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
  return text;
}

Names Split(const std::string& list) {
  Names items;
  for (size_t begin = 0, end; begin <= list.size(); begin = end + 1) {
    end = std::min(list.find(',', begin), list.size());
    items.push_back(Trimmed(list.substr(begin, end - begin)));
  }
  return items;
}

}  // namespace tercel
