// Package merge runs reads. It is not for use outside shardgate.
//
// One shard's rows are relayed as they are. Those of several are pulled through a
// chain of row sources on the session's own goroutine, one row per shard at a time,
// so a slow client slows the shards. What a source must hold beyond that counts against
// the statement's budget and the session's memory. The parts of a split table take turns on their shard's connection.
// A fault on any shard ends the result with an error, never early.
package merge

import (
	"regexp"

	"shardgate/internal/backend"
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// Run answers a read.
func Run(j *job.Job, read *plan.Read) error {
	sites := j.Sites(&read.Route)
	use := xa.Scan
	switch {
	case read.NoTables:
		use = xa.Peek
	case read.Shares:
		use = xa.Share
	case read.Locks:
		use = xa.Lock
	}
	if len(sites) > 1 {
		return runScatter(j, read, sites, use)
	}
	conns, err := j.EnterSites(sites, use)
	switch {
	case err != nil:
		return err
	case read.Variables:
		err = relayEdited(j, conns[0], func(cells []wire.Value) {
			if value, isOwn := j.Session.Variable(string(cells[0].Data)); isOwn {
				cells[1].Data, cells[1].Null = []byte(value), false
			}
		})
	case read.HasDefiner || read.ShowsCreate || read.ShowsIndexes:
		err = relayEdited(j, conns[0], func(cells []wire.Value) { editDescription(j, read, cells) })
	default:
		err = j.Relay(conns[0], j.QueryOn(conns[0], j.Plan.Direct))
	}
	return j.Tx.Leave(err)
}

var definer = regexp.MustCompile(`^(CREATE (?:ALGORITHM=\w+ )?)DEFINER=\S+ `)

func editDescription(j *job.Job, read *plan.Read, cells []wire.Value) {
	for i := 0; read.HasDefiner && i < len(cells); i++ {
		cells[i].Data = definer.ReplaceAll(cells[i].Data, []byte("$1"))
	}
	if read.ShowsCreate || read.ShowsIndexes {
		cells[0].Data = []byte(j.Plan.Database.LogicalName(string(cells[0].Data)))
	}
	if read.ShowsCreate {
		cells[1].Data = []byte(j.Plan.Database.LogicalSQL(string(cells[1].Data), sqltext.Dialect{Mode: j.Statement.Dialect.Mode &^ sqltext.NoBackslashEscapes}))
	}
}

// relayEdited is for a small result in which something describes the backend connection.
func relayEdited(j *job.Job, conn *backend.Conn, edit func([]wire.Value)) error {
	result, err := conn.Fetch(j.QueryOn(conn, j.Plan.Direct))
	if err != nil {
		return err
	}
	for _, cells := range result.Rows {
		edit(cells)
	}
	return j.WriteResult(result)
}
