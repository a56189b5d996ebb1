// Package write runs the statements that change rows.
//
// A change of rows is atomic over its shards, and visits them one at a time in their
// order, so that two such statements cannot deadlock where one server would not.
package write

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// Run runs an UPDATE, a DELETE, or an INSERT into a table that is whole.
func Run(j *job.Job, w *plan.Write) error {
	sites := j.Sites(&w.Route)
	if len(sites) > 1 && w.Route.Refusal != nil {
		return w.Route.Refusal
	}
	stays, err := j.Stays(w.NewKeys, sites)
	if err != nil {
		return err
	}
	late, err := raiseAssigned(j, w.NewIDs)
	if err != nil {
		return err
	}
	if w.Global != nil {
		return orGather(j, w, toEveryCopy(j, w.Global, j.Query(j.Plan.Direct, 0), late, nil))
	}
	use, claims := late.use(), claimsAssigned(j, w.NewIDs)
	if claims != nil {
		use = xa.Atomic
	}
	conns, err := j.EnterSites(sites, use)
	switch {
	case err != nil:
		return err
	case len(conns) > 1:
		err = inTurn(j, w, sites, conns, stays)
	case w.InsertID == plan.NeverGenerated:
		err = j.Relay(conns[0], j.QueryOn(conns[0], j.Plan.Direct))
	default:
		err = insertWhole(j, w, conns[0])
	}
	if err = late.finish(j, err); err == nil && claims != nil && j.AffectedRows > 0 {
		err = checkAssigned(j, claims)
	}
	return orGather(j, w, j.Tx.Leave(err))
}

// orGather refuses a write that a stray may have failed, so that it is gathered. Its rows are then known, and with them the strays in their way.
func orGather(j *job.Job, w *plan.Write, err error) error {
	if w.Clashing != nil && wire.Code(err) == mysql.ER_DUP_ENTRY || w.Global != nil && !w.Returning && mayBeBlocked(j.Plan.Database, err) {
		return wire.Refuse("this write now", "the database is being resharded, and a row that belongs to another shard may be in its way",
			afterTheMove)
	}
	return err
}

func inTurn(j *job.Job, w *plan.Write, sites []schema.Site, conns []*backend.Conn, stays []bool) error {
	var total tally
	var found bool // on this connection
	for i, conn := range conns {
		before := j.AffectedRows + j.Sent
		moves := stays != nil && !stays[i]
		err := j.RelayMore(conn, j.QueryAt(w.Part, sites[i]))
		if moves && dependsOnShard(err) {
			return plan.RefuseMove(w.NewKeys[0].Table)
		} else if err != nil {
			return err
		}
		counts := parseInfo(j.Info)
		total.add(counts)
		if j.AffectedRows+j.Sent != before || counts[0] != 0 {
			if found = true; moves {
				return plan.RefuseMove(w.NewKeys[0].Table)
			}
		}
		if i+1 == len(conns) || conns[i+1] != conn {
			if !found {
				j.Tx.Unchanged(conn)
			}
			found = false
		}
	}
	if len(j.Info) > 0 {
		j.Info = fmt.Appendf(j.Info[:0], "Rows matched: %d  Changed: %d  Warnings: %d", total[0], total[1], j.Diagnostics.Count)
	}
	return nil
}

// dependsOnShard reports whether an error comes from a shard's other rows, and so may not hold where the row belongs.
func dependsOnShard(err error) bool {
	return slices.Contains([]uint16{mysql.ER_NO_REFERENCED_ROW, mysql.ER_NO_REFERENCED_ROW_2, mysql.ER_DUP_ENTRY}, wire.Code(err))
}

// A tally is the first two numbers of an OK packet's text: rows matched and changed, or records and duplicates.
type tally [2]uint64

var number = regexp.MustCompile(`\d+`)

func parseInfo(info []byte) (t tally) {
	for i, digits := range number.FindAll(info, len(t)) {
		t[i], _ = strconv.ParseUint(string(digits), 10, 64) // a server's count fits
	}
	return t
}

func (t *tally) add(other tally) { t[0], t[1] = t[0]+other[0], t[1]+other[1] }

// insertWhole learns whether the server generated an id, since only that changes LAST_INSERT_ID().
func insertWhole(j *job.Job, w *plan.Write, conn *backend.Conn) error {
	mustAsk := w.InsertID == plan.MaybeGenerated
	if mustAsk && conn.HasInsertID {
		if err := conn.Exec(backend.Do("LAST_INSERT_ID(0)")); err != nil {
			return err
		}
	}
	conn.HasInsertID = true
	if err := j.Relay(conn, j.QueryOn(conn, j.Plan.Direct)); err != nil {
		return err
	}
	id := j.InsertID
	if mustAsk && (id != 0 || j.HasRows) {
		result, err := conn.Fetch(wire.Query{SQL: []byte("SELECT LAST_INSERT_ID() LIMIT 1")})
		if err != nil {
			return err
		}
		_, id = result.Rows[0][0].Integer()
	}
	if conn.HasInsertID = id != 0 || !mustAsk; id != 0 {
		j.Session.LastInsertID = id
	}
	return nil
}

// toEveryCopy runs one query on all the shards, under locks that give every copy
// the writes in the same order. The client hears what the home shard says. Unless around is nil, it makes each call of send.
func toEveryCopy(j *job.Job, tables []string, q wire.Query, late raises, around func(_ *backend.Conn, send func() error) error) error {
	if around == nil {
		around = func(_ *backend.Conn, send func() error) error { return send() }
	}
	conns, err := j.Enter(j.Plan.Database.All.Append(nil), late.use())
	if err != nil {
		return err
	}
	home := conns[schema.Home]
	if len(conns) > 1 {
		err = lockCopies(home, tables)
	}
	if err == nil {
		err = around(home, func() error { return j.Relay(home, q) })
	}
	for _, conn := range conns[1:] {
		if err == nil {
			err = around(conn, func() error { return repeat(conn, q, j.AffectedRows) })
		}
	}
	return j.Tx.Leave(late.finish(j, err))
}

func lockCopies(home *backend.Conn, tables []string) error {
	names := slices.Clone(tables)
	for i, name := range names {
		names[i] = "(" + sqltext.QuoteBytes([]byte(name)) + ")"
	}
	return home.Exec("INSERT INTO " + catalog.LockTable + " VALUES " + strings.Join(names, ", ") + " ON DUPLICATE KEY UPDATE name = name")
}

func repeat(conn *backend.Conn, q wire.Query, affectedAtHome uint64) error {
	conn.HasInsertID = true
	if err := conn.Send(q); err != nil {
		return err
	}
	ok, err := conn.Await()
	if err == nil && ok.AffectedRows != affectedAtHome {
		return wire.Errorf(mysql.ER_CRASHED_ON_USAGE,
			"The statement was undone: it changed %d rows of a global table on shard %s, but %d on the home shard, so the copies differ",
			ok.AffectedRows, conn.Shard.Name, affectedAtHome)
	}
	return err
}
