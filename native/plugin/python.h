// Calls delegate/tercel/host/plugin.py through whichever Python is in the process.
//
// A request is a JSON object. A reply is 64-bit words: a status, then numbers or the text of an error.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "plugin/json.h"

namespace tercel::python {

// False in a program without Python, and once Python has begun to shut down.
bool IsRunning();

class Reply {
 public:
  explicit Reply(std::vector<int64_t> words) : words_(std::move(words)) {}

  int64_t Number() { return words_.at(next_++); }
  // A count, and then that many numbers.
  std::vector<int> List();

 private:
  std::vector<int64_t> words_;
  size_t next_ = 0;
};

// Begins a request. Add its arguments as keys and values.
Json Request(const char* name);

// Takes the GIL, so the caller must hold no lock. Throws std::runtime_error with a message for the user.
Reply Call(Json request);

// Keeps an object of the Python half alive.
class Handle {
 public:
  explicit Handle(int64_t number) : number_(number) {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle();

  int64_t number() const { return number_; }

 private:
  int64_t number_;
};

}  // namespace tercel::python
