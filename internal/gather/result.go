package gather

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/index"
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// EachRow visits the rows of a result that Start has returned the columns of. They count against the limits.
func (r *Run) EachRow(columns []wire.Column, packed bool, visit func([]wire.Value) error) (err error) {
	var cells []wire.Value
	for err == nil {
		var payload []byte
		payload, err = r.bench.ReadRow()
		if payload == nil {
			break
		}
		if cells, err = wire.ParseRow(cells[:0], payload, columns, packed); err == nil {
			if err = cmp.Or(r.count(payload, ""), r.Memory.Reserve(heldBytes(payload, cells))); err == nil {
				err = visit(cells)
			}
		}
	}
	return err
}

// heldBytes estimates the memory that a write holds for one row, as literals.
func heldBytes(payload []byte, cells []wire.Value) int {
	const growth, bytesPerRow, bytesPerCell = 3, 96, 24
	return growth*len(payload) + bytesPerRow + bytesPerCell*len(cells)
}

// Ranks returns, by row number, the places of a target's rows in the order of an UPDATE. It must precede Start.
func (r *Run) Ranks() (map[uint64]int, error) {
	q := r.Query(r.Change.Order, 0)
	q.Prepared, q.Once = len(q.Params) > 0, true
	n, err := r.bench.Ask(q)
	if err != nil {
		return nil, err
	}
	columns, err := r.bench.ReadColumns(n)
	if err != nil {
		return nil, err
	}
	ranks := map[uint64]int{}
	r.rows, r.bytes, r.GatheredRows = 0, 0, r.GatheredRows+r.rows // they have been counted once
	defer func() { r.rows = 0 }()
	return ranks, r.EachRow(columns, q.Prepared, func(cells []wire.Value) error {
		_, number := cells[0].Integer()
		ranks[number] = len(ranks)
		return nil
	})
}

// ReadBack visits, in order, the rows of a copy that meet a condition: the exported values of some columns, and then the row's number.
func (r *Run) ReadBack(c *plan.Copy, columns []*schema.Column, condition string, local bool, visit func([]wire.Value) error) error {
	settings := r.loading().Settings
	if local {
		settings = settings.With(map[string]string{"time_zone": r.Session.Settings.Value("time_zone")})
	}
	var sql strings.Builder
	sql.WriteString("SELECT ")
	for _, column := range columns {
		sql.WriteString(column.Export(sqltext.QuoteName(column.Name), local) + ", ")
	}
	sql.WriteString(plan.RowColumn + " FROM " + c.Name + " WHERE " + condition + " ORDER BY " + plan.RowColumn + " LIMIT " + sqltext.NoLimit)
	if err := r.bench.Adapt(r.need(settings)); err != nil {
		return err
	}
	n, err := r.bench.Ask(wire.Query{SQL: []byte(sql.String())})
	if err != nil {
		return err
	}
	described, err := r.bench.ReadColumns(n)
	if err != nil {
		return err
	}
	r.rows, r.bytes, r.GatheredRows = 0, 0, r.GatheredRows+r.rows // what is written has limits of its own
	defer func() { r.rows = 0 }()
	return r.EachRow(described, false, func(cells []wire.Value) error {
		for i, column := range columns {
			if err := column.CheckExported(&cells[i]); err != nil {
				return err
			}
		}
		return visit(cells)
	})
}

// Describe returns the columns of a query that no shard has all the tables of.
func Describe(j *job.Job, g *plan.Gather) (columns []wire.Column, err error) {
	if g.Change != nil || g.Into != nil {
		return nil, nil
	}
	empty := *g
	empty.Fragments, empty.Locks, empty.Page = nil, false, nil
	err = Do(j, &empty, func(r *Run) error {
		if err := r.bench.Adapt(r.loading()); err != nil {
			return err
		}
		for _, f := range g.Fragments {
			if slices.Contains(r.created, f.Copies[0]) {
				continue
			}
			r.create(f.Copies[0], "")
		}
		if err := r.bench.Adapt(r.need(r.finalSettings())); err != nil {
			return err
		}
		statement, err := r.bench.DescribeOnce(r.Query(g.Final, 0).SQL)
		if err != nil {
			return err
		}
		columns = statement.Columns
		for i := range columns {
			r.restoreColumn(&columns[i], i)
		}
		return nil
	})
	return columns, err
}

// Start sends the statement to the workbench, and returns its columns. After its rows, Finish must follow.
func (r *Run) Start() ([]wire.Column, error) {
	if err := r.checkStrict(r.warnings); err != nil {
		return nil, err
	}
	if err := r.Prime(r.bench); err != nil {
		return nil, err
	}
	q := r.Query(r.Final, 0)
	q.Once = !r.keepsStatements()
	if r.Change != nil && r.Change.Deletes && !r.Change.Returns {
		q.Prepared = len(q.Params) > 0
	}
	r.Packed = q.Prepared
	n, err := r.askWorkbench(q)
	if err != nil {
		return nil, err
	}
	columns, err := r.bench.ReadColumns(n)
	for i := range columns {
		r.restoreColumn(&columns[i], i)
	}
	return columns, err
}

// askWorkbench confirms the values that have been looked up while the query runs, unless that has been done.
func (r *Run) askWorkbench(q wire.Query) (columns int, err error) {
	if len(r.Unsure) == 0 {
		return r.bench.Ask(q)
	}
	if err := r.bench.Send(q); err != nil {
		return 0, err
	}
	if err := index.ConfirmWithin(r.Job); err != nil {
		return 0, err
	}
	return r.bench.ReadReply()
}

// Finish gives the job the statement's outcome. The shards have evaluated some conditions too, and what both warn of counts once.
func (r *Run) Finish() error {
	err := r.Absorb(r.bench, r.Collect(r.bench))
	for i, c := range r.Diagnostics.Conditions {
		r.Diagnostics.Conditions[i].Message = r.logicalNames(c.Message)
	}
	if err == nil && r.Change != nil && r.Change.Deletes {
		err = r.checkStrict(r.Diagnostics)
	}
	said := r.Diagnostics.Conditions
	for _, c := range r.warnings.Conditions {
		if !slices.Contains(said, c) {
			r.Diagnostics.Add(c)
		}
	}
	return err
}

// restoreColumn describes a column of the result as if it came from the tables themselves.
func (r *Run) restoreColumn(column *wire.Column, i int) {
	if i < len(r.described) {
		d := &r.described[i]
		if bytes.EqualFold(d.Name, column.Name) { // MySQL's information_schema has its own way with letter case
			column.Name = d.Name
		}
		class := wire.ClassOf(d.Type)
		// the catalog knows its types only roughly
		isListed := r.Peeks && class == wire.ClassOf(column.Type) && (d.Type == mysql.MYSQL_TYPE_STRING || !r.Prepared)
		if (isListed || d.Type == column.Type && d.Decimals == column.Decimals) && d.Collation == column.Collation && d.Unsigned() == column.Unsigned() {
			name := column.Name // which may have a parameter in it
			*column = *d
			column.Name = name
			return
		}
	}
	for _, c := range r.created {
		if string(column.OriginalTable) == c.Name {
			column.Schema, column.OriginalTable = []byte(c.Database.Name), []byte(c.Table.Name())
		}
	}
}

func (r *Run) logicalNames(message string) string {
	for _, c := range r.created {
		message = strings.ReplaceAll(message, c.Name, c.Table.Name())
	}
	return message
}

func (r *Run) restoreNames(err error) error {
	if e, ok := err.(*wire.Error); ok { //nolint:errorlint // one that is wrapped is no server's
		return &wire.Error{Code: e.Code, State: e.State, Message: r.logicalNames(e.Message)}
	}
	return err
}
