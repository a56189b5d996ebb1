// Package engine runs statements. It gets a statement's plan, walks the tree of a read or a write, and runs the statement
// again if it has failed in a way that left no trace, and may now succeed. Any other kind of statement is a command, which it hands back.
//
// A statement may run others as parts of itself, each in a scope of its own: a view's query in its place,
// the INSERTs of LOAD DATA, the text of EXECUTE. All scopes share the one loop in retry.go.
package engine

import (
	"cmp"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// maxNesting bounds views within views, and repeated CTEs.
const maxNesting = 64

var errTooNested = wire.Errorf(mysql.ER_TOO_HIGH_LEVEL_OF_NESTING_FOR_SELECT, "The statement nests views or reused CTEs more than %d deep", maxNesting)

// Engine runs one session's statements, on the session's goroutine.
type Engine struct {
	job      *job.Job
	planner  Planner
	commands Commands
	depth    int // how many scopes are open
}

// Planner makes plans from a catalog that changes.
type Planner interface {
	// Plan returns a statement's plan. With gathered set, that is its gathered plan, or nil if it has none.
	Plan(s Statement, gathered bool) (*plan.Plan, error)
	// Recheck reads the catalog from the shards again. Doubt does so unless it has lately, for the same plan.
	Recheck()
	Doubt(p *plan.Plan)
	// HasChanged reports whether the catalog is newer than the last plan.
	HasChanged() bool
}

// Commands is what the session does itself.
type Commands interface {
	// RunCommand runs the bound statement, which is neither a read nor a write.
	RunCommand(command plan.Action) error
	// WithNamedLocks calls run while the session keeps the connection that has its named locks.
	WithNamedLocks(run func() error) error
}

// Statement is one that is to run.
type Statement struct {
	Text     *sqltext.Statement
	Database string // the default one at the time when it was written
	Params   []wire.Value
	Prepared bool
}

// New returns the engine of a session.
func New(j *job.Job, planner Planner, commands Commands) *Engine {
	e := &Engine{job: j, planner: planner, commands: commands}
	j.Nested = e.RunPart
	return e
}

// A visit is what is done with a statement once it is bound: it is run, described or explained.
type visit func(*Engine) error

// Run runs a client's statement, which began at the given moment. The job then has its outcome.
func (e *Engine) Run(s Statement, start backend.Moment) error {
	j := e.job
	j.Shards.Start(start, s.Text)
	err := e.untilSettled(s, (*Engine).execute)
	if j.Plan == nil && wire.Code(err) == mysql.ER_NO_SUCH_TABLE && s.Text.Is(0, "ALTER", "CREATE", "DROP", "RENAME", "TRUNCATE") {
		err = cmp.Or(j.Tx.CommitImplicitly(), err) // a server commits before it finds that out
	}
	j.Shards.Rest()
	return err
}

// RunPart runs a statement as a part of the running one.
func (e *Engine) RunPart(q wire.Query) error {
	return e.visitPart(q, e.job.WrittenIn, (*Engine).execute)
}

// RunPartIn is RunPart for a statement that was written under another default database.
func (e *Engine) RunPartIn(database string, q wire.Query) error {
	return e.visitPart(q, database, (*Engine).execute)
}

// RunInOtherWords is RunPart for the text that a template makes of the running statement.
func (e *Engine) RunInOtherWords(t plan.Template) error {
	return e.visitInOtherWords(t, (*Engine).execute)
}

// IsNested reports whether the running statement is a part of another.
func (e *Engine) IsNested() bool { return e.depth > 1 }

// visit is for a statement that is not run, and may be named by one that is.
func (e *Engine) visit(s Statement, v visit) error {
	if e.depth > 0 {
		return e.visitInside(s, v)
	}
	e.job.Shards.Start(backend.Now(), s.Text)
	defer e.job.Shards.Rest()
	return e.untilSettled(s, v)
}

// visitInside leaves the running statement's binding as it was.
func (e *Engine) visitInside(s Statement, v visit) error {
	j := e.job
	if e.depth > maxNesting {
		return errTooNested
	}
	if err := j.Shards.CheckTime(); err != nil {
		return err
	}
	outer, snapshot, mark := j.Binding, j.Snapshot, j.Memory.Mark()
	j.Binding = plan.Binding{Session: outer.Session, Tuning: outer.Tuning}
	err := e.untilSettled(s, v)
	j.Batch.Release()
	j.Memory.Release(mark)
	j.Binding, j.Snapshot = outer, snapshot
	return err
}

func (e *Engine) visitPart(q wire.Query, database string, v visit) error {
	j := e.job
	defer j.Memory.Release(j.Memory.Mark())
	text := sqltext.Statement{Memory: j.Memory}
	if err := text.Read(q.SQL, j.Statement.Dialect); err != nil {
		return err
	}
	return e.visitInside(Statement{Text: &text, Database: database, Params: q.Params, Prepared: q.Prepared}, v)
}

func (e *Engine) visitInOtherWords(t plan.Template, v visit) error {
	q := wire.Query{Prepared: e.job.Prepared}
	e.job.Append(&q, t)
	return e.visitPart(q, e.job.WrittenIn, v)
}
