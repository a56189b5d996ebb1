package draft

import (
	"strings"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/session"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// A Dependencies is all that some stored programs may do. It is found by their tokens, and errs on the large side.
type Dependencies struct {
	Database *schema.Database
	Seen     map[schema.ProgramName]bool

	Tables     []*schema.Table
	Written    []*schema.Table // those of them that they may change
	MeetsKeys  *schema.Table   // one of those whose foreign keys their writes concern
	Shards     schema.ShardSet // of those that are whole
	Variables  []string
	Writes     bool
	Controls   bool // it starts or ends transactions
	InsertID   bool // it mentions LAST_INSERT_ID
	ReadsClock bool
	Varies     bool // it may do otherwise on another server, even with the same rows and the same clock

	ReadsUnlocked  bool // it has a query that reads from the snapshot
	ReadsKeyChecks bool
}

// KeyChecks is the variable that is off on the shards while the proxy keeps a write's foreign keys.
const KeyChecks = "foreign_key_checks"

// NewDependencies returns those of no program.
func NewDependencies(d *schema.Database) *Dependencies {
	return &Dependencies{Database: d, Seen: map[schema.ProgramName]bool{}}
}

// ErrServerFiles refuses whatever reads or writes a file on a server.
var ErrServerFiles = wire.Refuse("the servers' files", "they lie outside the logical databases", "fetch the rows, or send them with LOAD DATA LOCAL")

// SessionPieces stand for the system variables that only the proxy knows.
var SessionPieces = map[string]plan.PieceKind{
	"autocommit": plan.Autocommit, "last_insert_id": plan.LastInsertID, "identity": plan.LastInsertID, "pseudo_thread_id": plan.ConnectionID,
	"warning_count": plan.WarningCount, "error_count": plan.ErrorCount, session.RouteVariable: plan.ReadRoute, session.MaxLagVariable: plan.MaxLag,
}

// A statement that sets variables, takes named locks or calls stored functions must have one connection do all of that.

// Effects returns the plan's session effects, and so notes that it has some.
func (b *Builder) Effects() *plan.SessionEffects {
	if b.Plan.Effects == nil {
		b.Plan.Effects = &plan.SessionEffects{}
	}
	return b.Plan.Effects
}

// UserVariable returns the name under which a session keeps the variable at token i.
func (b *Builder) UserVariable(i int) (string, error) {
	_, name := b.Variable(i)
	name = "@" + name
	if strings.ContainsAny(name, "\\'\"`") || !sqltext.IsASCII([]byte(name)) {
		return "", wire.Refuse("the variable name "+name, "it cannot be copied to other connections", "use letters, digits and underscores")
	}
	return name, nil
}

// LeaveVariable notes that the statement may set the user variable at token i.
func (b *Builder) LeaveVariable(i int) error {
	name, err := b.UserVariable(i)
	b.Effects().Variables = append(b.Effects().Variables, name)
	return err
}

// Assigns reports whether a value that the statement sets could be read by a later row of it.
func (b *Builder) Assigns() bool {
	return b.SetsInsertID > 0 || b.Functions != nil && b.Functions.Variables != nil || b.Plan.Effects != nil && b.Mentions(b.All(), ":=")
}
