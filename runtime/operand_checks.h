#pragma once

#include "runtime/handle_state.h"

namespace convtune {

// Both are on the path of every run, so they allocate only to throw.

// Without the weights and the workspace. Throws InputError for an operand that the layer would ignore.
Bindings bindings_of(const Handle::State& handle, const Operands& operands);

// Throws InputError for tensors or a workspace that would fault or give a wrong result.
void check_operands(const Handle::State& handle, const Bindings& bindings, const Workspace* workspace);

// Throws InputError: "cannot run NAME: `cause`".
[[noreturn]] void refuse_to_run(const Handle::State& handle, const std::string& cause);

}  // namespace convtune
