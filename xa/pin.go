package xa

import (
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/wire"
)

// Pin makes the session keep one connection to a shard's primary, for state that cannot follow it. All its statements there then use that.
func (t *Transaction) Pin(shard *backend.Shard, catalog uint64) (*backend.Conn, error) {
	if conn := t.pinned.on(shard); conn != nil {
		return conn, nil
	}
	var conn *backend.Conn
	var err error
	if b := t.branchOn(shard, true); b != nil {
		conn = b.conn
	} else if conn, err = t.BorrowApart(shard, t.need(catalog)); err != nil {
		return nil, err
	}
	conn.Pinned, t.pinned = true, append(t.pinned, conn)
	return conn, conn.KeepOwnLock(true)
}

// HasPinned reports whether the session keeps a connection.
func (t *Transaction) HasPinned() bool { return t.pinned != nil }

// pins are the connections that a session keeps.
type pins []*backend.Conn

func (p pins) on(shard *backend.Shard) *backend.Conn {
	if i := slices.IndexFunc(p, func(conn *backend.Conn) bool { return conn.Shard == shard }); i >= 0 {
		return p[i]
	}
	return nil
}

// Unpin lets go of the pinned connections. Unless they are known to be clean, it closes them.
func (t *Transaction) Unpin(clean bool) {
	for _, conn := range t.pinned {
		conn.Pinned = false
		if !clean {
			_ = conn.Exec(backend.Do("RELEASE_ALL_LOCKS()")) // closing would too, but only a little later
			conn.Close()
		}
		if !slices.ContainsFunc(t.branches, func(b branch) bool { return b.conn == conn }) {
			conn.Release()
		}
	}
	t.pinned = nil
}

// Rest follows each of the client's statements. A session that merely keeps a connection does not hold up a change of placement.
func (t *Transaction) Rest() {
	if t.attempt.reads != nil { // the client gets the deadlock's error
		t.Rollback()
		t.attempt.reads = nil
	}
	t.endRuns()
	t.openDueSnapshots()
	for _, conn := range t.pinned {
		if !t.Holds(conn.Shard) {
			conn.Unregister()
		}
	}
	t.attempt.shape = nil
	t.stopClock()
}

// CheckPinned returns an error if the state on a pinned connection, or on one of the others, has been lost.
func (t *Transaction) CheckPinned(others []*backend.Conn) error {
	for _, conns := range [...][]*backend.Conn{t.pinned, others} {
		for _, conn := range conns {
			if !conn.IsAlive() || conn.Backend != conn.Shard.Primary() {
				return wire.Errorf(mysql.ER_QUERY_ON_FOREIGN_DATA_SOURCE,
					"The session's locks and temporary tables have been lost with its connection to shard %s; connect again", conn.Shard.Name)
			}
		}
	}
	return nil
}

// BorrowApart returns a connection to a shard's primary that none of the session's statements will use.
func (t *Transaction) BorrowApart(shard *backend.Shard, need backend.Need) (*backend.Conn, error) {
	primary, err := t.reader.Primary(shard, true)
	if err != nil {
		return nil, err
	}
	need.Stop = t.stop
	conns, err := backend.Borrow(nil, []*backend.Backend{primary}, need)
	if err != nil {
		return nil, err
	}
	return conns[0], nil
}

// borrow is backend.Borrow, but takes the pinned connections where there are any.
func (p pins) borrow(conns []*backend.Conn, backends []*backend.Backend, need backend.Need) ([]*backend.Conn, error) {
	if p == nil {
		return backend.Borrow(conns, backends, need)
	}
	for _, conn := range p {
		if err := conn.Adapt(need); err != nil {
			return conns, err
		}
		if slices.Contains(backends, conn.Backend) {
			if err := conn.Register(need); err != nil {
				return conns, err
			}
		}
	}
	need.MayBlock = false
	others, err := backend.Borrow(nil, only(backends, func(b *backend.Backend) bool { return p.on(b.Shard) == nil }), need)
	for i := 0; err == nil && i < len(backends); i++ {
		if conn := p.on(backends[i].Shard); conn != nil {
			conns = append(conns, conn)
		} else {
			conns, others = append(conns, others[0]), others[1:]
		}
	}
	return conns, err
}
