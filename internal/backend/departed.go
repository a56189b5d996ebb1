package backend

import (
	"time"

	"shardgate/internal/guard"
)

const (
	departedInterval = time.Second
	departedLinger   = time.Minute // for which statements may still choose it
)

// watchDeparted stands in for the monitor of a server that has left the file, while transactions are still on it.
// Without it, they would wait for ever if the server froze. b is one of its last backends.
func watchDeparted(b *Backend, left Moment, timeouts int) {
	guard.Go(func() {
		time.Sleep(departedInterval)
		s := b.Server
		if s.Lent() == 0 {
			if Now()-left < departedLinger {
				watchDeparted(b, left, 0)
			}
			return
		}
		start := Now()
		conn, err := b.Dial(false)
		if err == nil {
			conn.Quit()
		}
		timeouts++
		if err == nil || Now()-start < b.login.Load().dsn.Timeout {
			timeouts = 0
		}
		s.SetSilent(timeouts > 1)
		watchDeparted(b, left, timeouts)
	})
}
