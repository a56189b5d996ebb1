package job

import (
	"shardgate/internal/backend"
	"shardgate/internal/memory"
	"shardgate/internal/session"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// enter is Tx.Enter for connections whose large rows count against the session's memory until Tx.Leave.
func (j *Job) enter(shards []*backend.Shard, use xa.Use) ([]*backend.Conn, error) {
	search := j.search
	search.Search = j.Plan.Search
	conns, err := j.Tx.Enter(shards, use, search, j.now, j.Snapshot.Version)
	if err == nil && use > xa.Peek && use < xa.Share && (!j.Plan.IsTree() || j.Plan.Effects != nil || j.Plan.ReadsClock) {
		j.Tx.ForbidReread()
	}
	var meter wire.Meter = j.Memory
	if use >= xa.Write || use == xa.Define {
		meter = j.Memory.Overdrawing()
	}
	for _, conn := range conns {
		conn.ChargeTo(meter)
		j.Observe(conn)
	}
	return conns, err
}

// Widen is Tx.Widen for such connections.
func (j *Job) Widen(shards []*backend.Shard) ([]*backend.Conn, error) {
	conns, err := j.Tx.Widen(shards)
	for _, conn := range conns {
		conn.ChargeTo(j.Memory)
		j.Observe(conn)
	}
	return conns, err
}

// AdmitSettings checks settings that the session is about to take, and keeps the memory for them.
func (j *Job) AdmitSettings(settings *session.Settings) error {
	if err := settings.Validate(); err != nil {
		return err
	}
	more := max(0, bytesOf(settings)-j.settingsBytes)
	err := j.Memory.Keep(more)
	if err == nil {
		j.settingsBytes += more
	}
	return err
}

// EndCommand gives back all the memory that the session does not keep.
func (j *Job) EndCommand() {
	if surplus := j.settingsBytes - bytesOf(j.Session.Settings); surplus > 0 {
		j.Memory.Drop(surplus)
		j.settingsBytes -= surplus
	}
	j.Memory.EndCommand()
}

// bytesOf counts each value twice, as it is also a part of the settings' id.
func bytesOf(settings *session.Settings) int { return 2 * len(settings.ID().Value()) }

// NewSpool returns a place for a reply that is to be sent later. It must be closed.
func (j *Job) NewSpool() (*wire.Conn, error) {
	const inMemory = 256 << 10
	account := j.Memory
	if err := account.Keep(wire.SpoolBuffer); err != nil {
		return nil, err
	}
	return wire.NewSpool(spoolStore{account.NewSpill(inMemory), account}), nil
}

type spoolStore struct {
	*memory.Spill
	account *memory.Account
}

func (s spoolStore) Close() error {
	s.account.Drop(wire.SpoolBuffer)
	return s.Spill.Close()
}
