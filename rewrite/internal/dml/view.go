package dml

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/access"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/screen"
	"shardgate/rewrite/internal/syntax"
)

// A viewWrite is an INSERT, an UPDATE or a DELETE of one view, while it is put in the terms of the view's table.
type viewWrite struct {
	*draft.Builder
	*simpleView
	name  sqltext.Span // of the view, with any alias
	alias string       // by which the statement qualifies its columns
	edits []syntax.Edit

	isJoined bool // the statement has other tables too, so the view's table takes its alias
}

// mistakes are the errors that each server words in its own way, and that the home shard can give, since it has the view.
var mistakes = []uint16{mysql.ER_BAD_FIELD_ERROR, mysql.ER_NON_INSERTABLE_TABLE}

// ThroughView plans a write to a view of one table that no one shard has. It returns nil for any other statement,
// and for a join that cannot be put in the table's terms. That is gathered, which can still read the view.
func ThroughView(b *draft.Builder) (plan.Action, error) {
	w := &viewWrite{Builder: b}
	view := w.viewAt(targetAt(b.SQL))
	if view != nil && (w.inserts() || w.startsClause(w.name.To)) {
		action, err := w.plan(view)
		if slices.Contains(mistakes, wire.Code(err)) {
			return screen.LetHomeReject(b, err)
		}
		return action, err
	}
	for _, at := range joinedTables(b.SQL) {
		w := &viewWrite{Builder: b, isJoined: true}
		view := w.viewAt(at)
		mayBeDeletedByDatabase := b.Is(0, "DELETE") && b.Is(at+1, ".") && w.name.To == at+3 // which an alias cannot be
		if view == nil || mayBeDeletedByDatabase || b.Is(w.name.To, "USE", "FORCE", "IGNORE") {
			continue
		}
		if action, err := w.plan(view); err == nil {
			return action, nil
		}
	}
	return nil, nil
}

// joinedTables returns the tokens at which an UPDATE or a DELETE names its tables, if it has only inner joins with ON or commas.
func joinedTables(s *syntax.SQL) (tables []int) {
	list := syntax.Span(0, s.Find(s.All(), "SET", "WHERE"))
	joined := list
	if using := s.Find(list, "USING"); s.Is(0, "DELETE") && using < list.To && !s.Is(using+1, "(") { // the targets stand before it
		joined.From = using + 1
	}
	if !s.Is(0, "UPDATE", "DELETE") || s.Mentions(joined, "LEFT", "RIGHT", "NATURAL", "USING", "SELECT", "TABLE") {
		return nil
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(syntax.TableNames(s.Statement, list))), func(at int) bool { return at < joined.From })
}

func (w *viewWrite) plan(view *schema.Table) (plan.Action, error) {
	if err := w.CheckWritable(); err != nil {
		return nil, err
	}
	if !view.ViewWrites.Allowed {
		return nil, w.errNotWritable()
	}
	d, alias := w.Plan.Database, ""
	if w.isJoined {
		alias = w.alias
	}
	w.simpleView = readSimpleView(d, view, alias, w.Dialect)
	if w.simpleView == nil {
		return nil, w.refuse("it is not a plain selection from one table")
	}
	if err := cmp.Or(w.check(view), access.Uses(w.Builder, d, view, !w.isJoined)); err != nil {
		return nil, err
	}
	table := sqltext.QuoteName(d.Name) + "." + sqltext.QuoteName(w.base.Name())
	if w.isJoined {
		table += " AS " + sqltext.QuoteName(alias)
	}
	w.edits = append(w.edits, syntax.Replace(w.name, plan.SQL(" %s ", table)))
	var err error
	if w.inserts() {
		err = w.planInsert()
	} else {
		err = w.planChange()
	}
	return &plan.Expand{SQL: syntax.Splice(w.All(), w.edits)}, err
}

func (w *viewWrite) inserts() bool { return w.Is(0, "INSERT", "REPLACE") }

func (w *viewWrite) startsClause(i int) bool {
	return w.Is(i, "SET", "WHERE", "ORDER", "LIMIT", "RETURNING") || i == len(w.Tokens)
}

// viewAt reads the name and alias of a table at a token. It returns nil unless that is a view which no one shard can answer.
func (w *viewWrite) viewAt(from int) *schema.Table {
	if !w.IsName(from) {
		return nil
	}
	end, database := w.EndOfName(from), ""
	if end > from+1 {
		database = w.Name(from)
	}
	d := w.Catalog.Database(cmp.Or(database, w.Session.Database))
	if d == nil || end > from+3 || !isSpreadView(d.Tables[strings.ToLower(w.Name(end-1))]) {
		return nil
	}
	view, err := w.FindTable(database, w.Name(end-1))
	if err != nil || !isSpreadView(view) || !w.IsSameName(view.Name(), w.Name(end-1)) {
		return nil
	}
	if alias := w.Skip(end, "AS"); !w.inserts() && w.IsName(alias) && !w.startsClause(alias) && !syntax.IsKeywordAfterTable(w.Statement, alias) {
		end = alias + 1
	}
	w.name, w.alias = syntax.Span(from, end), w.Name(end-1)
	return view
}

func isSpreadView(t *schema.Table) bool {
	return t != nil && t.Definition != nil && t.Definition.Query != ""
}

func (w *viewWrite) refuse(reason string) error {
	return wire.Refuse("this write through the view "+w.alias, reason, "write to its table instead")
}

func (w *viewWrite) errNotWritable() error {
	verb := strings.ToUpper(w.Name(0))
	if w.inserts() {
		return wire.Errorf(mysql.ER_NON_INSERTABLE_TABLE, "The target table %s of the %s is not insertable-into", w.alias, verb)
	}
	return wire.Errorf(mysql.ER_NON_UPDATABLE_TABLE, "The target table %s of the %s is not updatable", w.alias, verb)
}

func (w *viewWrite) check(view *schema.Table) error {
	rest := syntax.Span(w.name.To, len(w.Tokens))
	switch {
	case view.ViewWrites.Checked && w.mayLeaveView():
		return w.refuse("no shard would apply its CHECK OPTION")
	case w.Is(0, "REPLACE") && !w.Dialect.MariaDB && w.condition != "" && w.mayClash():
		return w.refuse("it must not replace a row that the view hides")
	case w.Find(rest, "RETURNING") < rest.To || w.Is(rest.From, "PARTITION"):
		return w.refuse("it has RETURNING or PARTITION")
	case !w.inserts() && (w.namesTable(rest, w.base.Name()) || w.namesTable(rest, w.alias)):
		return w.refuse("a subquery names the same table")
	}
	return w.CheckNotHidden(w.Plan.Database, w.base, "the view "+w.alias)
}

// mayClash reports whether the table behind the view has a unique key.
func (w *viewWrite) mayClash() bool {
	return slices.ContainsFunc(append(draft.BasesOf(w.Plan.Database, w.base), w.base), func(t *schema.Table) bool { return t.Definition.Uniques != nil })
}

// mayLeaveView reports whether the statement may store a row that the view does not have.
func (w *viewWrite) mayLeaveView() bool {
	switch {
	case w.Is(0, "DELETE"):
		return false
	case w.base.ViewText != "":
		return true
	case w.inserts() || w.Plan.Database.HasTriggers(w.base):
		return w.condition != ""
	}
	for _, assignment := range w.Split(w.Assignments()) {
		if column := w.column(w.Name(w.Find(assignment, "=", ":=") - 1)); column != nil && slices.Contains(w.tested, column.base) {
			return true
		}
	}
	return slices.ContainsFunc(w.tested, func(c *schema.Column) bool { return c.Generated || c.StampsUpdates })
}

// namesTable reports whether a subquery may have a table or an alias of some name.
func (w *viewWrite) namesTable(within sqltext.Span, name string) bool {
	for i := within.From; i < within.To && w.HasSubquery(within); i++ {
		if w.IsName(i) && strings.EqualFold(w.Name(i), name) && !w.Is(i+1, ".") {
			return true
		}
	}
	return false
}

// planChange plans an UPDATE or a DELETE, which finds only the rows of the view.
func (w *viewWrite) planChange() error {
	if w.Is(0, "UPDATE") {
		for _, assignment := range w.Split(w.Assignments()) {
			name := w.Name(w.Find(assignment, "=", ":=") - 1)
			if column := w.column(name); column != nil && column.base == nil {
				return wire.Errorf(mysql.ER_NONUPDATEABLE_COLUMN, "Column '%s' is not updatable", name)
			}
		}
	}
	switch where := w.Clause("WHERE"); {
	case w.condition == "":
	case where.Empty():
		w.edits = append(w.edits, syntax.Insertion(where.From, plan.SQL(" WHERE %s ", w.condition)))
	default:
		w.edits = append(w.edits, syntax.Insertion(where.From+1, plan.SQL(" (%s) AND (", w.condition)), syntax.Insertion(where.To, plan.SQL(") ")))
	}
	return cmp.Or(w.translate(syntax.Span(1, w.name.From)), w.translate(syntax.Span(w.name.To, len(w.Tokens))))
}
