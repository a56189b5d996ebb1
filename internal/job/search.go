package job

import (
	"errors"
	"io"

	"shardgate/internal/backend"
	"shardgate/internal/marks"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// AddTouches makes a job an xa.Statement.
func (j *Job) AddTouches(to *marks.Footprint, shard *backend.Shard, onlyWrites bool) {
	if e := j.atEntries; e != nil && !e.addTouches(to, shard, onlyWrites) {
		return
	}
	j.addUnplanned(to, shard)
	var buffer [8]plan.TouchedKey
	for i := range j.Plan.Tables {
		use := &j.Plan.Tables[i]
		if use.Database.Name != shard.Database || onlyWrites && use.Changes == 0 {
			continue
		}
		keys, areKnown := j.KeysOf(buffer[:0], use, &j.Batch)
		if !areKnown {
			to.Add(marks.Touch{Table: use.Name, Changes: use.Changes})
			continue
		}
		for _, key := range keys {
			if use.Database.Shards[key.Shard] == shard.Name {
				to.Add(marks.Touch{Table: use.Name, Key: key.Digest, Changes: use.Changes})
			}
		}
	}
}

// Serving is a method of an xa.Statement.
func (j *Job) Serving(database string) []*backend.Shard {
	if d := j.Snapshot.Database(database); d != nil && d.Unavailable == nil {
		return j.Snapshot.Cluster(d).Shards
	}
	return nil
}

// Searching calls enter, whose step is the one in which the statement finds its rows. how has Several, OneRow and IsGather.
func (j *Job) Searching(how xa.Search, enter func() ([]*backend.Conn, error)) ([]*backend.Conn, error) {
	j.search = how
	j.search.IsOn = true
	j.search.Varies = how.Several && !how.IsGather && j.Statement.Calls(j.Statement.All(), sqltext.Volatile)
	j.search.StaysInside = j.SourcesAreUnlocked || j.Tx.HasBranches() && j.mayMeetGate()
	conns, err := enter()
	j.search = xa.Search{}
	return conns, err
}

func (s *servers) Search(d *schema.Database, sites []schema.Site, use xa.Use, order xa.Order) ([]*backend.Conn, error) {
	j := s.job
	how := xa.Search{Several: plan.SharesShard(sites), OneRow: order == xa.OneRow}
	conns, err := j.Searching(how, func() ([]*backend.Conn, error) { return s.Enter(d, sites, use) })
	if err != nil || !s.IsProvisional() {
		return conns, err
	}
	if err := j.Withhold(); err != nil {
		return nil, s.Leave(err)
	}
	return conns, nil
}

// Withhold keeps the statement's result from the client until Deliver.
func (j *Job) Withhold() error {
	if j.withheld.spool != nil {
		return nil
	}
	held, err := j.NewSpool()
	if err == nil {
		j.withheld, j.Sink = withheld{spool: held, sink: j.Sink}, held
	}
	return err
}

// DropWithheld takes back Withhold, and all that has been written since.
func (j *Job) DropWithheld() {
	j.withheld.spool.Close()
	j.Sink, j.withheld = j.withheld.sink, withheld{}
}

// withheld is the result of a step that may have to run again.
type withheld struct {
	spool *wire.Conn
	sink  Sink
}

// Deliver follows the run of a tree, and returns its outcome. It hands on a result that has been withheld, or drops it after an error.
func (j *Job) Deliver(outcome error) error {
	w := j.withheld
	if w.spool == nil {
		return outcome
	}
	j.Sink, j.withheld = w.sink, withheld{}
	defer w.spool.Close()
	if outcome == nil && j.HasRows {
		outcome = w.spool.Replay()
	}
	if outcome != nil || !j.HasRows {
		j.HasRows = false
		return outcome
	}
	w.spool.ChargeTo(j.Memory)
	defer w.spool.ChargeTo(nil)
	for {
		packet, err := w.spool.ReadPacket()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err == nil {
			err = j.Sink.WriteRow(packet)
		}
		if err != nil {
			return err
		}
	}
}
