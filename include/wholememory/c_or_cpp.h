// What lets the other headers be both C11 and C++.
#pragma once

// clang-format off
#ifdef __cplusplus
#define WHOLEMEMORY_BEGIN_C extern "C" {
#define WHOLEMEMORY_END_C }
#define WHOLEMEMORY_DEFAULT(value) = value
// Any int that a C caller passes is then a value of the type, and can be refused.
#define WHOLEMEMORY_INT : int
#else
#include <stdbool.h>
#define WHOLEMEMORY_BEGIN_C
#define WHOLEMEMORY_END_C
#define WHOLEMEMORY_DEFAULT(value)
#define WHOLEMEMORY_INT
#endif
// clang-format on
