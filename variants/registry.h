#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "base/file_set.h"
#include "variants/variant.h"

namespace convtune {

const std::vector<std::unique_ptr<Variant>>& all_variants();

// Throws InputError if there is none of that name.
const Variant& find_variant(std::string_view name);

// The kernel sources that the build embeds.
const FileSet& builtin_kernel_files();

}  // namespace convtune
