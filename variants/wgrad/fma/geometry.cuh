// What the description of wgrad.fma works out for its kernel. docs/kernels/wgrad-fma.md has the words.
#pragma once

#include "variants/common/from_host.cuh"

namespace convtune::wgrad_fma {

// Of a box. The outer one counts batch items, or a panel's filters. Channels count within their group.
enum BoxAxisName { outer_axis, group_axis, channel_axis, depth_axis, height_axis, width_axis, box_axes };

struct BoxAxis {
  Int extent, pitch;     // in shared memory
  Int spacing;           // how far apart the tensor has its elements
  Int lanes, lane_step;  // threads that move it side by side, and the distance of their numbers
};

// A part of a tensor in shared memory.
struct Box {
  BoxAxis axes[box_axes];
  Int vector_axis;
  Int move_width;  // of a vector to or from global memory
  Int use_width;   // of one that the multiplying threads load or store
  Int lead;        // elements by which a row starts early, to be aligned
  Int elements;

  constexpr Int volume(int from = 0) const {
    return from == box_axes ? 1 : axes[from].extent * volume(from + 1);
  }
  constexpr bool is_planar() const { return vector_axis == width_axis; }
  constexpr Int unit(int axis) const { return axis == vector_axis ? move_width : 1; }
  constexpr Int stride(int axis) const { return axes[axis].lanes * unit(axis); }
  constexpr Int passes(int axis) const { return (axes[axis].extent + stride(axis) - 1) / stride(axis); }
  constexpr Int passes_from(int axis) const {
    return axis == box_axes ? 1 : passes(axis) * passes_from(axis + 1);
  }
  // The adjacent channels of a thread. Its next ones follow those of all other threads.
  constexpr Int channel_run() const { return is_planar() ? 1 : use_width; }
};

// A thread's place among those of its block.
struct Role {
  Int filter, channel;
  Triple<Int> tap;
  Int group, slice;
};

// The first point of a step, in its tile.
struct Step {
  Int item;
  Triple<Int> point;
};

constexpr Int take_digit(unsigned& number, Int count) {
  const unsigned digit = number % static_cast<unsigned>(count);
  number /= static_cast<unsigned>(count);
  return static_cast<Int>(digit);
}

struct FmaTiling {
  Triple<Int> taps;         // of a thread
  Triple<Int> points;       // of a step
  Triple<Flag> spans_axis;  // whether those are all of the layer's
  Role threads;             // how many differ in each respect
  Int items;                // of a tile
  Triple<Int> steps;        // likewise
  Flag goes_down;           // whether adjacent slices take steps below one another
  Box input, gradient, panel;
  Int slice_pitch;  // between the slices' panels; 0 if the sums leave straight from registers
  Int bias_parts;   // of each channel, in a block; 0 if it gives none
  Int buffers, shared_bytes;

  constexpr Int panel_threads() const {
    return threads.filter * threads.channel * threads.tap.volume() * threads.group;
  }
  constexpr Int block_threads() const { return (panel_threads() * threads.slice + 31) / 32 * 32; }
  constexpr Int tile_steps() const { return items * steps.volume(); }

  // A wide load takes half the time if its lanes read in pairs. So pairs form for both operands.
  constexpr Role role_of(unsigned thread) const {
    const Int pair = 2 - threads.filter % 2;
    Role role{};
    role.filter = take_digit(thread, pair);
    role.channel = take_digit(thread, threads.channel);
    role.tap.w = take_digit(thread, threads.tap.w);
    role.tap.h = take_digit(thread, threads.tap.h);
    role.tap.d = take_digit(thread, threads.tap.d);
    role.filter += pair * take_digit(thread, threads.filter / pair);
    role.group = take_digit(thread, threads.group);
    role.slice = static_cast<Int>(thread);
    return role;
  }

  constexpr Step step_at(unsigned number) const {
    Step step{};
    if (goes_down) step.point.h = take_digit(number, steps.h) * points.h;
    step.point.w = take_digit(number, steps.w) * points.w;
    if (!goes_down) step.point.h = take_digit(number, steps.h) * points.h;
    step.point.d = take_digit(number, steps.d);
    step.item = items == 1 ? 0 : static_cast<Int>(number);
    return step;
  }
};

}  // namespace convtune::wgrad_fma
