#pragma once

// Every call's status is checked, and every handle is owned.

#include <cuda_runtime_api.h>

#include <memory>
#include <string>
#include <type_traits>

#include "autotune/error.h"
#include "profiler/measure/backend.h"

namespace autotune::cuda {

[[noreturn]] inline void fail(const char* action, const std::string& reason) {
  throw Error("", std::string("cannot ") + action + ": " + reason);
}

inline void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  if (status != cudaErrorMemoryAllocation) fail(action, cudaGetErrorString(status));
  cudaGetLastError();  // clears it: the context is still sound
  throw Unrunnable(Outcome::out_of_memory, std::string("out of memory; cannot ") + action);
}

template <auto destroy>
struct Destroyer {
  void operator()(auto* handle) const { destroy(handle); }
};

template <class Handle, auto destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<destroy>>;

// For the functions that return a handle through their first argument.
template <class Owner, class Create>
Owner create(Create function) {
  typename Owner::pointer handle = nullptr;
  function(&handle);
  return Owner(handle);
}

}  // namespace autotune::cuda
