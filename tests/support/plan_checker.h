// Walks a plan as an executor would, keeping track of what each buffer holds instead of computing
// it. It knows only plan.h and the stages' declarations, and shares no logic with the planner.
#pragma once

#include "plan/plan.h"

// The first fault in a run on `rows` images, or NULL. Peaks are checked on a full batch.
const char *plan_fault(const struct plan *plan, int64_t rows);
