package xa

import (
	"slices"
	"sync/atomic"

	"shardgate/internal/backend"
)

// A transaction that has got ErrHalf would get it again in the same circumstances. So its session's next one is wary: it opens
// the snapshots of all its shards with its first read. As a pool may run the retry on any session, so are some further
// transactions whose first read has the same shape.
const (
	waryCredit = 256 // how many, which keeps the errors of one kind of transaction under 0.4%
	vainDebit  = 64  // what one counts for that has then read only one shard

	likelyRetries = 4 // the first of them
)

// wariness is one session's part in that.
type wariness struct {
	credit    *atomic.Int64 // of the open transaction's shape; nil before its first read
	isWary    bool
	isRetry   bool // or is likely to be
	hasFailed bool // the last transaction has

	needsPrimaries bool // it has had to leave a replica
	shunsReplicas  bool // as a transaction of the session has failed over that

	databases []string // whose shards it opens: those of the failure, and that of its first read
	isDue     bool     // it has yet to open them, as its first read was not a plain one

	firstShard *backend.Shard
	hasSpread  bool
}

// begin reports whether a read is a transaction's first, and is to be wary.
func (w *wariness) begin(c *Coordinator, shape []byte, database string) bool {
	if w.credit != nil {
		return false
	}
	w.credit = c.waryCredits.of(shape)
	credit := w.credit.Load()
	w.isWary, w.isRetry, w.hasFailed = w.hasFailed || credit > 0, w.hasFailed || credit > waryCredit-likelyRetries, false
	if w.isWary {
		w.databases = append(w.databases, database)
	}
	return w.isWary
}

func (w *wariness) noteRead(conns []*backend.Conn) {
	if w.firstShard == nil {
		w.firstShard = conns[0].Shard
	}
	w.hasSpread = w.hasSpread || slices.ContainsFunc(conns, func(conn *backend.Conn) bool { return conn.Shard != w.firstShard })
}

func (w *wariness) noteFailure(shards []*backend.Shard) {
	if w.credit == nil {
		return
	}
	w.credit.Store(waryCredit)
	w.hasFailed, w.databases, w.shunsReplicas = true, nil, w.shunsReplicas || w.needsPrimaries
	for _, shard := range shards {
		if !slices.Contains(w.databases, shard.Database) {
			w.databases = append(w.databases, shard.Database)
		}
	}
}

// end follows each transaction.
func (w *wariness) end() {
	switch {
	case w.isWary && w.hasSpread:
		w.credit.Add(-1)
	case w.isWary:
		w.credit.Add(-vainDebit)
	}
	if !w.hasFailed {
		w.databases = nil
	}
	*w = wariness{hasFailed: w.hasFailed, databases: w.databases, shunsReplicas: w.shunsReplicas}
}
