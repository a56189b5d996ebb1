package xa

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"shardgate/internal/backend"
)

// lookPeriod is in seconds. InnoDB refreshes its list of transactions only after nobody has read
// it for 0.1 s. So all proxies read it at the same moments, by the server's clock, and leave gaps.
const lookPeriod = 0.15

var errStaleView = errors.New("something reads information_schema.INNODB_TRX so often that it is never refreshed")

// An innodbView is a server's transactions at a moment after it was asked for.
type innodbView struct {
	transactions []innodbTransaction
	waits        []lockWait
}

type innodbTransaction struct {
	id, connection string
	wanted         string // the lock that it waits for
	holdsRows      bool
}

type lockWait struct{ waiter, holder, wanted string } // by transaction id

func lockWaitsQuery(version string) string {
	if strings.Contains(version, "MariaDB") {
		return "SELECT 'wait', requesting_trx_id, blocking_trx_id, requested_lock_id, 0 FROM information_schema.INNODB_LOCK_WAITS"
	}
	// Its thread ids are wrong for rows that have just been inserted.
	return "SELECT 'wait', REQUESTING_ENGINE_TRANSACTION_ID, BLOCKING_ENGINE_TRANSACTION_ID, '', 0 FROM performance_schema.data_lock_waits"
}

// lookAtInnoDB knows that the list is fresh when it finds its own query there.
func lookAtInnoDB(ctx context.Context, b *backend.Backend, withWaits bool) (view innodbView, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	conn, err := b.Leased.Conn(ctx)
	if err != nil {
		return view, err
	}
	defer rollBackAndClose(conn, registryTimeout)
	var version string
	if err := errors.Join(conn.QueryRowContext(ctx, "SELECT VERSION()").Scan(&version),
		execAll(ctx, conn, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", "START TRANSACTION WITH CONSISTENT SNAPSHOT")); err != nil {
		return view, err
	}
	query := fmt.Sprintf(`SELECT '%s', SLEEP(%v - UNIX_TIMESTAMP(NOW(6)) %% %[2]v), 0, '', 0
		UNION ALL SELECT IF(LOCATE('%[1]s', trx_query), 'self', 'transaction'), trx_id, trx_mysql_thread_id, CAST(trx_requested_lock_id AS BINARY),
			trx_rows_locked > (trx_requested_lock_id IS NOT NULL) FROM information_schema.INNODB_TRX`, rand.Text(), lookPeriod)
	if withWaits {
		query += " UNION ALL " + lockWaitsQuery(version)
	}
	fresh := false
	err = backend.EachRow(ctx, conn, query, nil, func(row []string) {
		switch row[0] {
		case "self":
			fresh = true
		case "transaction":
			view.transactions = append(view.transactions, innodbTransaction{row[1], row[2], row[3], row[4] == "1"})
		case "wait":
			view.waits = append(view.waits, lockWait{row[1], row[2], row[3]})
		}
	})
	if err == nil && !fresh {
		err = errStaleView
	}
	return view, err
}

// ownerless counts the transactions without a connection.
func (v innodbView) ownerless() (n int) {
	for _, t := range v.transactions {
		if t.connection == "0" {
			n++
		}
	}
	return n
}

// blockings returns the pairs of a transaction and one that it certainly waits for.
//
// MariaDB gives the id 0 to all that have only shared locks. As waiters they differ in
// the lock that they want. As holders they are known only if all of them are in the way.
func (v innodbView) blockings() (pairs [][2]innodbTransaction) {
	byID := map[string][]innodbTransaction{}
	for _, t := range v.transactions {
		byID[t.id] = append(byID[t.id], t)
	}
	rows := map[lockWait]int{}
	for _, w := range v.waits {
		rows[w]++
	}
	for w, n := range rows {
		waiters := only(byID[w.waiter], func(t innodbTransaction) bool { return t.id != "0" || t.wanted == w.wanted })
		for _, waiter := range waiters {
			holders := only(byID[w.holder], func(t innodbTransaction) bool { return t != waiter && (t.id != "0" || t.holdsRows) })
			if len(holders)*len(waiters) > n {
				continue
			}
			for _, holder := range holders {
				pairs = append(pairs, [2]innodbTransaction{waiter, holder})
			}
		}
	}
	return pairs
}
