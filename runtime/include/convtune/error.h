#pragma once

// The library throws the project's own errors. Installing puts their header itself in this file's place.
#include "../../../base/error.h"
