#pragma once

#include "runtime/handle_state.h"

namespace convtune {

// Throws InputError for tensors, vectors or a workspace that would fault or give a wrong result. It is on the
// path of every run, so it allocates only to throw.
void check_operands(const Handle::State& handle, const Operands& operands);

// Throws InputError: "cannot run NAME: `cause`".
[[noreturn]] void refuse_to_run(const Handle::State& handle, const std::string& cause);

}  // namespace convtune
