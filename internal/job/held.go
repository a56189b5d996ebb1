package job

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

// Held is what a session holds on connections of its own from one statement to the next.
type Held struct {
	schema.Own
	Lockers []*backend.Conn // that hold the locks of its LOCK TABLES
	Streak  Streak

	confirmed backend.Moment // when the home shard's locker last answered

	names     []string // of the named locks that it may have, as the server knows them
	untracked bool     // it may have others too
}

// HasNamedLocks reports whether the session may have any.
func (h *Held) HasNamedLocks() bool { return len(h.names) > 0 || h.untracked }

// Settle gives back the pinned connections if nothing is held on them any more.
func (j *Job) Settle() {
	if len(j.Held.Temporary) == 0 && !j.Held.HasNamedLocks() {
		j.Tx.Unpin(true)
	}
}

// PinHome returns the session's own connection to the home shard of the plan's database.
func (j *Job) PinHome() (*backend.Conn, error) {
	if err := j.Plan.Database.Unavailable; err != nil {
		return nil, err
	}
	return j.Tx.Pin(j.Cluster().Shards[schema.Home], j.Snapshot.Version)
}

// TrackLocks follows a statement that has used named locks on the pinned connection, and finds out which the session still has.
func (j *Job) TrackLocks(conn *backend.Conn) error {
	h, leaves := &j.Held, j.Plan.Effects
	if conn.Lost() || j.ShardCount == 0 { // it has failed, and taken none
		return nil
	}
	if err := conn.KeepOwnLock(false); err != nil {
		return err
	}
	names := h.names
	h.untracked = h.untracked || leaves.TakesOthers
	if leaves.Taken != nil {
		sql := plan.SQL("SELECT ''")
		for _, name := range leaves.Taken {
			sql = plan.Join(sql, plan.SQL(", CAST("), name, plan.SQL(" AS BINARY)"))
		}
		result, err := conn.Fetch(j.Query(plan.Join(sql, plan.SQL(" LIMIT 1")), 0))
		if err != nil {
			h.untracked = true
			return err
		}
		for _, cell := range result.Rows[0] {
			if name := string(cell.Data); clientLock.MatchString(name) && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	h.names = names
	if len(names) > maxTrackedLocks {
		h.names, h.untracked = nil, true
	}
	if len(h.names) == 0 {
		return nil
	}
	result, err := conn.Fetch(wire.Query{SQL: []byte("SELECT IS_USED_LOCK('" + strings.Join(names, "'), IS_USED_LOCK('") + "') LIMIT 1")})
	if err != nil {
		return err
	}
	h.names = nil
	for i, cell := range result.Rows[0] {
		if _, holder := cell.Integer(); holder == uint64(conn.ID) {
			h.names = append(h.names, names[i])
		}
	}
	return nil
}

var clientLock = regexp.MustCompile(`^shardgate:client:\w{40}$`)

// maxTrackedLocks bounds the query that tells which are still held.
const maxTrackedLocks = 100

// UnlockTables ends the session's LOCK TABLES.
func (j *Job) UnlockTables() {
	for _, conn := range j.Held.Lockers {
		if conn.Exec("UNLOCK TABLES") != nil || conn.KeepOwnLock(true) != nil {
			conn.Close()
		}
		conn.Release()
	}
	j.Held.Lockers, j.Held.Locked, j.Tx.HoldsTables = nil, nil, false
}

// CheckHeld returns an error if something that the session holds has been lost with its connection.
func (j *Job) CheckHeld() error { return j.Tx.CheckPinned(j.Held.Lockers) }

// confirmInterval is far less than a server takes to miss a silent connection, or a new home shard to allow ids again.
const confirmInterval = 100 * time.Millisecond

// ConfirmHeld is CheckHeld for a session under LOCK TABLES that has just relied on its locks. At intervals, it also asks their server.
func (j *Job) ConfirmHeld() error {
	now, home := backend.Now(), j.Held.Lockers[0]
	if err := j.CheckHeld(); err != nil || now-j.Held.confirmed < confirmInterval {
		return err
	}
	err := home.CheckWritable()
	if err == nil {
		j.Held.confirmed = now
	}
	return err
}

// LetGo ends all that the session holds. It must be outside any transaction.
func (j *Job) LetGo() {
	j.UnlockTables()
	j.Tx.Unpin(false)
	j.Held = Held{}
}
