#pragma once

// Everything needed to write, build and run an operator.

#include "opsmith/codegen/build.h"
#include "opsmith/dsl/convert.h"
#include "opsmith/dsl/elementwise.h"
#include "opsmith/dsl/interpreter.h"
#include "opsmith/dsl/matmul.h"
#include "opsmith/dsl/movement.h"
#include "opsmith/dsl/para_check.h"
#include "opsmith/dsl/reduce.h"
#include "opsmith/dsl/registry.h"
#include "opsmith/dsl/select.h"
#include "opsmith/dsl/shape_util.h"
#include "opsmith/dsl/views.h"
#include "opsmith/dsl/windows.h"
#include "opsmith/runtime/kernel.h"
#include "opsmith/schedules/schedule.h"
