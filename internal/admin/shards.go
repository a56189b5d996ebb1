package admin

import (
	"fmt"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/wire"
	"shardgate/readsplit"
)

var backendColumns = []wire.Column{
	wire.TextColumn("database"), wire.TextColumn("shard"), wire.TextColumn("backend"), wire.TextColumn("role"), wire.TextColumn("health"),
	{Name: []byte("lag_seconds"), Collation: wire.BinaryCollation, Length: 14, Decimals: 3, Type: mysql.MYSQL_TYPE_NEWDECIMAL, Flags: mysql.BINARY_FLAG},
	wire.CountColumn("connections"), wire.CountColumn("in_use"), wire.TextColumn("takes_reads"), wire.TextColumn("note"),
}

// ShowShards lists every backend.
func ShowShards(j *job.Job, splitter *readsplit.Splitter, fleet *backend.Fleet) error {
	var all []*backend.Backend
	for _, shard := range fleet.Shards() {
		all = append(all, shard.Backends()...)
	}
	return listBackends(j, splitter, all)
}

// SwitchBackend drains a replica or brings it back, and lists the backends that are on its server.
func SwitchBackend(j *job.Job, splitter *readsplit.Splitter, action *plan.SwitchBackend) error {
	backends, err := splitter.SetDisabled(action.Addr, action.Disable)
	if err != nil {
		return err
	}
	return listBackends(j, splitter, backends)
}

func listBackends(j *job.Job, splitter *readsplit.Splitter, backends []*backend.Backend) error {
	var rows [][]string
	for _, b := range backends {
		status := splitter.Status(b)
		role, health, lag, reads := "replica", "up", "", "no"
		if status.Primary {
			role = "primary"
		}
		if status.Fault != nil {
			health, status.Note = "down", strings.TrimPrefix(status.Note+": "+status.Fault.Error(), ": ")
		}
		if status.LagKnown {
			lag = fmt.Sprintf("%.3f", status.Lag.Seconds())
		}
		if status.Reads {
			reads = "yes"
		}
		rows = append(rows, []string{
			b.Shard.Database, b.Shard.Name, b.Server.Addr, role, health, lag, fmt.Sprint(b.Server.Stats().Open),
			fmt.Sprint(b.Server.Lent()), reads, status.Note,
		})
	}
	return j.WriteTable(backendColumns, rows)
}
