package backend

import "time"

// Moment is a reading of this process's monotonic clock, which is quicker to take than the time, and fits an atomic.
type Moment = time.Duration

var started = time.Now()

// Now returns the present moment, which is above zero.
func Now() Moment { return time.Since(started) }

// TimeOf returns the time at a moment.
func TimeOf(m Moment) time.Time { return started.Add(m) }
