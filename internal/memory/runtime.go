package memory

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// hugeCommand is the size from which a command's memory is collected as soon as it ends.
// The collector would otherwise wait until the next such command has doubled the heap.
const hugeCommand = 16 << 20

// hugeEnded has a signal if such a command has ended. Like the collector, it is one for the process.
var hugeEnded = make(chan struct{}, 1)

func askToCollect() {
	select {
	case hugeEnded <- struct{}{}:
	default:
	}
}

// Restrain fits the garbage collector to a limit, until ctx ends. If GOMEMLIMIT is set, it leaves that in force.
func Restrain(ctx context.Context, limit func() int) {
	for ticks := time.Tick(time.Second); ; {
		if os.Getenv("GOMEMLIMIT") == "" {
			debug.SetMemoryLimit(softLimit(int64(limit()), neededBytes()))
		}
		select {
		case <-ctx.Done():
			return
		case <-hugeEnded:
			runtime.GC()
		case <-ticks:
		}
	}
}

// softLimit allows a quarter of the limit for garbage. Where sessions and caches
// alone need more than the limit, it leaves them room, or the collector would never rest.
func softLimit(limit, needed int64) int64 {
	const leastRoom, largestLimit = 8 << 20, 1 << 60
	limit = min(limit, largestLimit)
	return max(limit+limit/4, needed+leastRoom) + max(0, needed-limit)/2
}

// neededBytes returns the memory that no collection can free.
func neededBytes() (needed int64) {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}, {Name: "/memory/classes/metadata/other:bytes"}}
	metrics.Read(samples)
	for _, sample := range samples {
		needed += int64(sample.Value.Uint64())
	}
	return needed
}
