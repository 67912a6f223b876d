#!/usr/bin/env bash
# A compiler launcher that copies each object from the build tree $1, so that testing a wheel takes seconds.
set -euo pipefail
built=$1
shift
[[ " $* " =~ \ -o\ ([^ ]+)\  ]] || exec "$@"
object=${BASH_REMATCH[1]}
copy=$built/$object

# The objects of sources outside the project are named after where those lie.
if [[ $object == */nanobind*.dir/* ]]; then
  copy=$(find "$built/${object%%.dir/*}.dir" -name "${object##*/}" -print -quit 2>/dev/null) || true
fi
# These are compiled differently for a wheel.
if [[ $object == */shared_library.cpp.o || $* == *-DPy_LIMITED_API=* || ! -e $copy ]]; then exec "$@"; fi
cp -- "$copy" "$object"
