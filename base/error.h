#pragma once

#include <stdexcept>

namespace convtune {

// Every message names the thing, the cause with its actual values, and the remedy.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The user's input or set-up is at fault: the program exits with status 2.
class InputError : public Error {
 public:
  using Error::Error;
};

// A kernel does not compile, or a library refuses a Plan. The device is still usable.
class BuildError : public Error {
 public:
  using Error::Error;
};

// A stored Plan is damaged, or is for another architecture, library version or source.
class UnusablePlan : public BuildError {
 public:
  using BuildError::BuildError;
};

// A call into the device failed. After a kernel fault the context is lost until the process ends.
class DeviceError : public Error {
 public:
  using Error::Error;
};

class OutOfMemory : public Error {
 public:
  using Error::Error;
};

}  // namespace convtune
