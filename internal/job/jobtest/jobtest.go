// Package jobtest makes jobs on made-up shards, for quick tests of the operators and the engine.
package jobtest

import (
	"strings"
	"testing"
	"time"

	"shardgate/conf"
	"shardgate/internal/catalog"
	"shardgate/internal/job"
	"shardgate/internal/madeup"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/session"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// Bench is a job, with the shards and the sink that stand in for the real ones.
type Bench struct {
	*madeup.Servers
	Job      *job.Job
	Shards   *Shards
	Sink     *Sink
	Database *schema.Database
}

// New returns a job in autocommit, on n shards that follow a script.
func New(t testing.TB, n int, script madeup.Script) *Bench {
	servers := madeup.Serve(t, n, script)
	b := &Bench{Servers: servers, Shards: &Shards{conns: servers.Conns}, Sink: &Sink{}, Database: &schema.Database{Name: "db"}}
	for i, conn := range servers.Conns {
		b.Database.Shards = append(b.Database.Shards, conn.Shard.Name)
		b.Database.All.Add(i)
	}
	b.Job = &job.Job{Shards: b.Shards, Sink: b.Sink, Snapshot: &catalog.Snapshot{}, Patience: time.Minute}
	b.Job.Session = &session.State{Autocommit: true, Settings: session.None}
	b.Job.Tuning = conf.Merge{MaxMemoryBytes: 1 << 20, TwoPhaseOffset: 1000}
	return b
}

// Statement returns a text that has been read.
func Statement(text string) *sqltext.Statement {
	s := &sqltext.Statement{}
	if err := s.Read([]byte(text), sqltext.Dialect{Mode: sqltext.UTF8}); err != nil {
		panic(err)
	}
	return s
}

// Bind binds a statement, and a plan with the given tree.
func (b *Bench) Bind(tree plan.Node, text string) {
	b.Job.Bind(&plan.Plan{Action: tree, Database: b.Database}, Statement(text), nil, false)
}

// EverySite returns a site for each shard.
func (b *Bench) EverySite() (sites []schema.Site) {
	for shard := range b.Conns {
		sites = append(sites, schema.Site{Shard: shard})
	}
	return sites
}

// Table returns one that is placed by mod of its first column. All its columns are integers.
func (b *Bench) Table(name string, columns ...string) *schema.Table {
	var shards []conf.Shard
	for _, shard := range b.Database.Shards {
		shards = append(shards, conf.Shard{Name: shard, Weight: 1})
	}
	t, err := schema.NewTable(conf.Table{Name: name, Key: columns[0], Algorithm: "mod"}, shards, b.Database)
	if err != nil {
		panic(err)
	}
	d := &schema.Definition{Name: name, Engine: "InnoDB"}
	for _, column := range columns {
		d.Columns = append(d.Columns, schema.Column{Name: column, Type: "bigint"})
	}
	return t.With(d)
}

// Sink keeps a result as text.
type Sink struct {
	Rows    []string // each with spaces between its values
	Room    int      // unless it is 0, how many rows it can take back
	columns []wire.Column
}

// WriteColumnCount starts a result.
func (s *Sink) WriteColumnCount(int) error {
	s.columns = nil
	return nil
}

// WriteColumn adds a column.
func (s *Sink) WriteColumn(column *wire.Column, _ ...byte) error {
	s.columns = append(s.columns, column.Clone())
	return nil
}

// WriteEOF ends the columns.
func (s *Sink) WriteEOF(uint16, uint16) error { return nil }

// WriteRow adds a row.
func (s *Sink) WriteRow(payload []byte) error {
	cells, err := wire.ParseRow(nil, payload, s.columns, false)
	values := make([]string, len(cells))
	for i, cell := range cells {
		values[i] = string(cell.Data)
		if cell.Null {
			values[i] = "NULL"
		}
	}
	s.Rows = append(s.Rows, strings.Join(values, " "))
	return err
}

// Sequence returns how many rows it has.
func (s *Sink) Sequence() uint8 { return uint8(len(s.Rows)) }

// Rewind keeps only so many rows, unless it has more than it has Room for.
func (s *Sink) Rewind(rows uint8) bool {
	if s.Room > 0 && len(s.Rows) > s.Room {
		return false
	}
	s.Rows = s.Rows[:rows]
	return true
}

// String returns the rows, with semicolons between them.
func (s *Sink) String() string { return strings.Join(s.Rows, "; ") }
