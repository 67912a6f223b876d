#pragma once

#include <string>
#include <string_view>

namespace convtune {

// XXH3-128 as 32 hexadecimal digits. It detects change and damage, not forgery.
std::string content_hash(std::string_view bytes);

// 128 random bits as 32 hexadecimal digits.
std::string random_id();

}  // namespace convtune
