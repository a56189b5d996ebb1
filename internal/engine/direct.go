package engine

import (
	"regexp"
	"slices"

	"shardgate/internal/backend"
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// direct has one site answer a read, or any shard if there is none.
func direct(j *job.Job, d *plan.Direct, sites []schema.Site) error {
	conns, err := j.Shards.Search(j.Plan.Database, sites, job.UseFor(d.Access), xa.LockOrder)
	switch {
	case err != nil:
		return err
	case d.Variables:
		err = relayEdited(j, conns[0], func(cells []wire.Value) { editVariable(j, cells) })
	case d.HasDefiner || d.ShowsCreate || d.ShowsIndexes || d.HidesRoot:
		err = relayEdited(j, conns[0], func(cells []wire.Value) { editDescription(j, d, cells) })
	default:
		err = j.Relay(conns[0], j.QueryOn(conns[0], j.Plan.Direct))
	}
	return j.Shards.Leave(err)
}

func editVariable(j *job.Job, cells []wire.Value) {
	if value, isOwn := j.Session.Variable(string(cells[0].Data)); isOwn {
		cells[1].Data, cells[1].Null = []byte(value), false
	}
}

var definer = regexp.MustCompile(`^(CREATE (?:ALGORITHM=\w+ )?)DEFINER=\S+ `)

func editDescription(j *job.Job, d *plan.Direct, cells []wire.Value) {
	for i := 0; d.HasDefiner && i < len(cells); i++ {
		cells[i].Data = definer.ReplaceAll(cells[i].Data, []byte("$1"))
	}
	if d.ShowsCreate || d.ShowsIndexes {
		cells[0].Data = []byte(j.Plan.Database.LogicalName(string(cells[0].Data)))
	}
	if d.ShowsCreate && d.HidesRoot {
		cells[1].Data = []byte(schema.WithoutRoot(string(cells[1].Data)))
	}
	if d.ShowsCreate {
		cells[1].Data = []byte(j.Plan.Database.LogicalSQL(string(cells[1].Data), sqltext.Dialect{Mode: j.Statement.Dialect.Mode &^ sqltext.NoBackslashEscapes}))
	}
}

// relayEdited is for a small result in which something describes the backend connection.
func relayEdited(j *job.Job, conn *backend.Conn, edit func([]wire.Value)) error {
	result, err := conn.Fetch(j.QueryOn(conn, j.Plan.Direct))
	if err != nil {
		return err
	}
	result.Rows = slices.DeleteFunc(result.Rows, func(cells []wire.Value) bool { return string(cells[0].Data) == schema.RootColumn })
	for _, cells := range result.Rows {
		edit(cells)
	}
	return j.WriteResult(result)
}
