package backend

import (
	"context"
	"sync"
)

// lockWaits is a server's last answer to whether anybody waits for a row lock there.
type lockWaits struct {
	mu    sync.Mutex // is held during the question, so that those who ask together share the answer
	asked Moment
	exist bool
}

// HasLockWaits reports whether some statement on the server waits for a row lock, or the server does not say.
// Unlike the tables that tell who waits, this counter needs no privilege, and is never stale.
func (b *Backend) HasLockWaits() bool {
	w, now := &b.Server.lockWaits, Now()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.asked >= now {
		return w.exist
	}
	ctx, cancel := context.WithTimeout(context.Background(), inquiryTimeout)
	defer cancel()
	var name, count string
	w.asked = Now()
	err := b.Control.QueryRowContext(ctx, "SHOW GLOBAL STATUS LIKE 'Innodb_row_lock_current_waits'").Scan(&name, &count)
	w.exist = err != nil || count != "0"
	return w.exist
}
