package xa

import (
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
)

// keepingAlive pings the idle branches for as long as work takes. So a lease ends only the commits of a proxy that has stopped, not slow ones.
func keepingAlive(idle []branch, work func() error) error {
	const interval = backend.Lease / 4
	stopping, stopped := make(chan struct{}), make(chan struct{})
	start := time.AfterFunc(interval, func() {
		defer close(stopped)
		for {
			for _, b := range idle {
				guard.Try(func() { _ = b.conn.Ping() }) // its next statement finds it lost
			}
			select {
			case <-stopping:
				return
			case <-time.After(interval):
			}
		}
	})
	err := work()
	close(stopping)
	if !start.Stop() {
		<-stopped
	}
	return err
}
