// The kinds of text that options take. Each is read into a canonical form, which is equal if the meaning is.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace tercel {

constexpr int kMaxThreads = 256;
constexpr char kOff[] = "off";

using Names = std::vector<std::string>;

struct Choices {
  Names offered = {};
  Names tolerated = {};  // accepted too, but listed in no message
};

struct Kind {
  const char* type;  // of Python's value: delegate/tercel/options/table.py converts each
  // The canonical form of trimmed text, or none if that is bad.
  std::optional<std::string> (*read)(const std::string& text, const Choices& choices);
  // Words that complete "expected ...".
  std::string (*values)(const Choices& choices);
};

namespace kinds {

extern const Kind kBoolean, kBooleanOrEmpty;
extern const Kind kChoice;
extern const Kind kChoiceOrBoolean;  // true is the first choice, and false the second
extern const Kind kChoices;          // any number of them; those that are only tolerated are dropped
extern const Kind kNames;            // any at all; those among the choices get their letter case
extern const Kind kText, kPath, kDotFile, kThreadCount, kCores;
extern const Kind kFolderOrOff;  // true is empty, for the default folder
extern const Kind kLevel;        // empty for what is none: scripts for the CPU may give anything

}  // namespace kinds

std::string Trimmed(const std::string& text);
std::string Lowered(std::string text);
Names Split(const std::string& list);  // at commas; each item is trimmed

}  // namespace tercel
