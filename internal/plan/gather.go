package plan

import (
	"math"
	"sync/atomic"
	"unique"

	"shardgate/internal/schema"
	"shardgate/internal/session"
	"shardgate/internal/wire"
)

// Gather is a statement whose rows are on several shards, and which no merge can answer. The rows that
// matter are copied into temporary tables on one server, which then runs the statement on those.
type Gather struct {
	node
	Fragments []Fragment
	Route     Route    // gives each sharded table's shards
	Final     Template // the client's statement, naming the copies

	// Judge says that one shard has all the tables, if not all their rows: that of Route.Pinned, or any. It checks
	// the statement as written, and describes its result. The copies lack the keys and types to do so as well.
	Judge   bool
	Verdict *Verdict // nil unless the judge would say the same whatever the statement's values

	Page *Page // nil for most

	// LocksOnlySources is for an INSERT ... SELECT without a locking clause. Under READ COMMITTED, a server reads its rows without locks.
	LocksOnlySources bool

	IsFlat bool // it has no subquery, with which MariaDB may fail when it runs a prepared statement again
	Peeks  bool // it reads only the catalog, for which it needs no transaction
	Locks  bool
	Strict bool    // under a strict sql_mode, a warning fails it
	Change *Change // for UPDATE and DELETE
	Into   *Into   // for INSERT and REPLACE
}

// Verdict remembers the judge's description of a statement that it has accepted, for one session's settings. It is all that changes in a plan.
type Verdict struct{ last atomic.Pointer[verdict] }

type verdict struct {
	settings unique.Handle[string]
	columns  []wire.Column
}

// Recall returns the columns that have been noted for some settings, which must not be changed. v may be nil.
func (v *Verdict) Recall(settings *session.Settings) []wire.Column {
	if v == nil {
		return nil
	}
	if last := v.last.Load(); last != nil && last.settings == settings.ID() {
		return last.columns
	}
	return nil
}

// Note replaces what has been noted. v may be nil.
func (v *Verdict) Note(settings *session.Settings, columns []wire.Column) {
	const maxColumns, maxSettingsBytes = 200, 2 << 10 // as the plan cache does not count them
	if v != nil && len(columns) <= maxColumns && len(settings.ID().Value()) <= maxSettingsBytes {
		v.last.Store(&verdict{settings.ID(), columns})
	}
}

// Page is a block whose first rows come from the first rows of one fragment, the driver. So only
// a batch of those is copied, with their partners. If that does not fill the block's LIMIT, a larger one is tried.
type Page struct {
	Fragment  int
	Limit     Limit
	Order     []SortKey // of the driver's rows, by the columns before its Partials
	Hidden    int       // how many those are
	IsIndexed bool      // an index gives that order
	Probe     Template  // the block on the copies, unless it is the whole statement
}

// Fragment is a query that the shards answer, and the copies that its rows fill.
// Its columns are those of each copy in turn, any by which a Page is sorted, and then the Partials.
type Fragment struct {
	Database *schema.Database
	Copies   []*Copy
	Partials []*schema.Column // further columns of the first copy; nil for a number whose type the shards tell
	Hidden   bool             // the Partials must not show in a *
	SQL      Template         // with a Restriction piece for its Mentions' Links, and a RowLimit piece
	Width    int              // of its select list, which stands between a ColumnsBefore and a ColumnsAfter piece; 0 for a Listing

	Reach    int // its place in Route.Tables, or -1 if any one of Holders has its rows
	Holders  schema.ShardSet
	Listing  bool // it is a share of a view of information_schema
	Limit    Limit
	Exists   bool // one row is enough
	Locking  bool
	Distinct bool // one of several equal rows is enough

	Mentions []*Mention // one for each of Copies, except in a Listing
	Notes    []string   // for EXPLAIN ROUTE
}

// Copy is a temporary table that stands for one mention of a table.
type Copy struct {
	Name     string
	Table    *schema.Table
	Database *schema.Database
	Columns  []*schema.Column
	Declared string // its columns and keys as CREATE TABLE takes them, with RowColumn

	HasIndexes bool // by which a value may find several rows
}

// The columns that copies have besides their tables'.
const (
	RowColumn     = schema.OwnPrefix + "row"     // numbers the rows of a fragment from 0
	ChangedColumn = schema.OwnPrefix + "changed" // is not NULL once an UPDATE has changed the row
	PartialPrefix = schema.OwnPrefix + "partial_"
)

// Change is an UPDATE or a DELETE. For an UPDATE, Gather.Final changes the targets' copies.
// For a DELETE, it selects their row numbers.
type Change struct {
	Deletes bool
	Returns bool // a DELETE's RETURNING list precedes the row numbers
	Ignores bool // it has IGNORE, and changes nothing for which the order of the rows could matter
	Targets []Target
	Duties  schema.Duties
	Unsafe  error // what it gets under sql_safe_updates

	// Ordered says that the shards must change the rows as ORDER BY has them, or a constraint could judge otherwise.
	Ordered bool
	Order   Template // then, for an UPDATE, selects the row numbers in that order
}

// Target is a table that a Change writes.
type Target struct {
	*Copy
	Fragment   int
	Identity   []int // the places among Columns of those that tell a row from the others
	Assigned   []*schema.Column
	Partitions string // the clause that keeps its rows to some, with a space before it, or ""
	Moves      bool   // a key that places its rows is among them, and the copy has all the columns
	Immobile   error  // why a row cannot change shard

	// Watched has the columns whose new values tell which rows a changed one may collide with. With Claims set, the id comes first.
	Watched []*schema.Column
	Claims  bool // a changed row may come to equal one at another site in one of the table's IDKeys

	Entangled bool // through a unique or foreign key, whether a row may change depends on which others have
}

// Into is an INSERT whose rows come from a query. Gather.Final puts them into Copy.
type Into struct {
	Ignores  bool
	IsListed bool     // the statement has VALUES or SET, and no SELECT
	HidesID  bool     // the OK packet has no id but a generated one, as a server forgets the row before it looks
	NoRows   Template // with RETURNING: a query for its result if there are no rows

	*Copy
	Head, Tail Template // of an INSERT of listed rows, which does the rest

	Computed []*schema.Column // generated columns that are given as DEFAULT
}

// ErrIgnore is for a gathered UPDATE or DELETE in which IGNORE skips a row, or might.
var ErrIgnore = wire.Refuse("IGNORE in this UPDATE or DELETE", "which rows it skips would depend on the shards' order, or differ between copies", "leave it out")

// ErrUpsertSource is for an Into whose Tail needs more than the row.
var ErrUpsertSource = wire.Refuse("ON DUPLICATE KEY UPDATE with a subquery or with this column of the query, over several shards",
	"it runs on each row's shard, where those are not", "select the value into a column, and use VALUES(column)")

// ShardsOf returns the shards that hold a fragment's rows, and at least one. ShardsFor must have been called with the Gather's route.
// For a global table that is the home shard, whose copy is the one to lock.
func (b *Binding) ShardsOf(f *Fragment) []int {
	if f.Reach >= 0 && b.reaches[f.Reach].Len() > 0 {
		return b.reaches[f.Reach].Append(nil)
	}
	if f.Reach >= 0 {
		return []int{b.idleShard(&f.Holders)}
	}
	return []int{f.Holders.First()}
}

// SitesOf returns the physical tables on the ShardsOf a fragment that can have its rows, in locking order.
func (b *Binding) SitesOf(g *Gather, f *Fragment) (sites []schema.Site) {
	for _, shard := range b.ShardsOf(f) {
		var parts schema.ShardSet
		if f.Reach >= 0 && g.Route.Tables[f.Reach].Table.Split != nil {
			parts = b.parts(&g.Route, f.Reach, shard)
		}
		sites = appendSites(sites, shard, &parts)
	}
	return sites
}

// RowsOf returns how many of a fragment's rows each shard needs to send, at most.
func (b *Binding) RowsOf(f *Fragment) (uint64, error) {
	switch {
	case f.Exists:
		return 1, nil
	case f.Limit.Count.Empty():
		return math.MaxUint64, nil
	}
	offset, count, err := b.Window(f.Limit)
	return offset + count, err
}
