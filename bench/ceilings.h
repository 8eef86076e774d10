#pragma once

// What the machine can do at best. These have C names so that Python can call them too.

#include <cstdint>

extern "C" {

/// That many multiply-adds of f32, in registers. The result only keeps them from being left out.
float multiply_and_add(int64_t count, int threads);
void copy_floats(const float* from, float* to, int64_t count, int threads);
uint32_t read_words(const uint32_t* from, int64_t count, int threads);
}
