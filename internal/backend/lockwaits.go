package backend

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
)

// lookInterval is the least time between two looks at a server's row lock waits.
const lookInterval = 5 * time.Millisecond

// lockWaits is the last look at who waits for a row lock on a server.
type lockWaits struct {
	mu      sync.Mutex // is held during a look, so that those who ask together share it
	looked  Moment
	waiters []string // their connections' ids
	unknown bool     // somebody waits, and the server does not say who
}

// MayWaitForRow reports whether a connection's statement waits for a row lock, or the server leaves that open.
func (b *Backend) MayWaitForRow(connection uint32) bool {
	w, asked := &b.Server.lockWaits, Now()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.looked < asked {
		time.Sleep(w.looked + lookInterval - Now())
		w.looked = Now()
		w.waiters, w.unknown = b.rowWaiters()
	}
	return w.unknown || slices.Contains(w.waiters, fmt.Sprint(connection))
}

// waitingTransaction matches one in InnoDB's status. The tables of information_schema would be up to 100 ms old.
var waitingTransaction = regexp.MustCompile(`(?m)^LOCK WAIT .*\n\w+ thread id (\d+),`)

// rowWaiters first reads a counter, which is cheap and needs no privilege.
func (b *Backend) rowWaiters() (ids []string, unknown bool) {
	ctx, cancel := context.WithTimeout(context.Background(), inquiryTimeout)
	defer cancel()
	var unused, count, status string
	err := b.Control.QueryRowContext(ctx, "SHOW GLOBAL STATUS LIKE 'Innodb_row_lock_current_waits'").Scan(&unused, &count)
	if err == nil && count == "0" {
		return nil, false
	}
	err = b.Control.QueryRowContext(ctx, "SHOW ENGINE INNODB STATUS").Scan(&unused, &unused, &status)
	_, transactions, isWhole := strings.Cut(status, "\nLIST OF TRANSACTIONS FOR EACH SESSION:") // a long list loses its start
	for _, match := range waitingTransaction.FindAllStringSubmatch(transactions, -1) {
		ids = append(ids, match[1])
	}
	return ids, err != nil || !isWhole
}

// WaitsForTable reports whether a connection's statement waits for a metadata lock or the like.
func (b *Backend) WaitsForTable(connection uint32) (waits bool) {
	ctx, cancel := context.WithTimeout(context.Background(), inquiryTimeout)
	defer cancel()
	const query = "SELECT COUNT(*) > 0 FROM information_schema.PROCESSLIST WHERE ID = ? AND STATE LIKE 'Waiting for % lock'"
	return b.Control.QueryRowContext(ctx, query, connection).Scan(&waits) == nil && waits
}
