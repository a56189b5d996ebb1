package memory

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// Restrain has the garbage collector keep the process near one and a half times a limit, until ctx ends.
// Where sessions and caches alone need more, it leaves them room, or the collector would never rest.
// It does nothing if GOMEMLIMIT is set.
func Restrain(ctx context.Context, limit func() int) {
	if os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	const leastRoom = 16 << 20
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}, {Name: "/memory/classes/metadata/other:bytes"}}
	for ticks := time.Tick(time.Second); ; {
		metrics.Read(samples)
		var needed int64
		for _, sample := range samples {
			needed += int64(sample.Value.Uint64())
		}
		debug.SetMemoryLimit(max(int64(min(float64(limit())*1.5, 1<<62)), needed+needed/4+leastRoom))
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
	}
}
