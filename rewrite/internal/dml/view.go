package dml

import (
	"cmp"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/access"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/syntax"
)

// A viewWrite is an INSERT, an UPDATE or a DELETE of one view, while it is put in the terms of the view's table.
type viewWrite struct {
	*draft.Builder
	*simpleView
	name  sqltext.Span // of the view, with any alias
	alias string       // by which the statement qualifies its columns
	edits []syntax.Edit
}

// ThroughView plans a write to a view of one table that no one shard has. It returns nil for any other statement.
func ThroughView(b *draft.Builder) (plan.Action, error) {
	w := &viewWrite{Builder: b}
	view := w.findView()
	if view == nil {
		return nil, nil
	}
	if err := b.CheckWritable(); err != nil {
		return nil, err
	}
	if !view.ViewWrites.Allowed {
		return nil, w.errNotWritable()
	}
	w.simpleView = readSimpleView(b.Plan.Database, view, b.Dialect)
	if w.simpleView == nil {
		return nil, w.refuse("it is not a plain selection from one table")
	}
	if err := cmp.Or(w.check(view), access.Uses(b, b.Plan.Database, view, true)); err != nil {
		return nil, err
	}
	table := sqltext.QuoteName(b.Plan.Database.Name) + "." + sqltext.QuoteName(w.base.Name())
	w.edits = append(w.edits, syntax.Replace(w.name, plan.SQL(" %s ", table)))
	var err error
	if w.inserts() {
		err = w.planInsert()
	} else {
		err = w.planChange()
	}
	return &plan.Expand{SQL: syntax.Splice(b.All(), w.edits)}, err
}

func (w *viewWrite) inserts() bool { return w.Is(0, "INSERT", "REPLACE") }

// findView returns the statement's only target, if that is such a view.
func (w *viewWrite) findView() *schema.Table {
	from := targetAt(w.SQL)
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
	isClause := func(i int) bool { return w.Is(i, "SET", "WHERE", "ORDER", "LIMIT", "RETURNING") || i == len(w.Tokens) }
	if alias := w.Skip(end, "AS"); !w.inserts() && !isClause(alias) && w.IsName(alias) {
		end = alias + 1
	}
	w.name, w.alias = syntax.Span(from, end), w.Name(end-1)
	if !w.inserts() && !isClause(end) {
		return nil
	}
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
	switch mayFailCheck := w.condition != "" || w.base.ViewText != ""; {
	case view.ViewWrites.Checked && mayFailCheck && !w.Is(0, "DELETE"):
		return w.refuse("no shard would apply its CHECK OPTION")
	case w.Find(rest, "RETURNING") < rest.To || w.Is(rest.From, "PARTITION"):
		return w.refuse("it has RETURNING or PARTITION")
	case !w.inserts() && (w.namesTable(rest, w.base.Name()) || w.namesTable(rest, w.alias)):
		return w.refuse("a subquery names the same table")
	}
	return w.CheckNotHidden(w.Plan.Database, w.base, "the view "+w.alias)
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
	return w.translate(syntax.Span(w.name.To, len(w.Tokens)))
}

func (w *viewWrite) planInsert() error {
	var all []string
	for _, column := range w.columns {
		switch {
		case column.base != nil && !slices.Contains(all, column.base.Name):
			all = append(all, column.base.Name)
		case column.base != nil || !w.Dialect.MariaDB || w.gives(column.name):
			return w.errNotWritable()
		}
	}
	body := w.name.To
	switch {
	case w.HasPhrase(body, "(", ")"):
	case w.Is(body, "(") && !w.Is(body+1, "SELECT", "WITH", "TABLE", "("):
		if err := w.translate(w.Inside(body)); err != nil {
			return err
		}
		body = w.After(body)
	case !w.Is(body, "SET"):
		w.edits = append(w.edits, syntax.Insertion(body, plan.SQL(" (%s) ", sqltext.QuoteNames(all))))
	}
	if err := w.checkDefaults(all); err != nil {
		return err
	}
	if !w.Is(body, "SET", "VALUES", "VALUE") { // a query has names of its own
		body = w.OnDuplicate()
	}
	return w.translate(syntax.Span(body, len(w.Tokens)))
}

// gives reports whether an INSERT may give a value for one of the view's columns.
func (w *viewWrite) gives(column string) bool {
	listed := syntax.Span(w.name.To, len(w.Tokens))
	if w.Is(listed.From, "(") {
		listed.To = w.After(listed.From)
	}
	return w.RefersTo(listed, column) || !w.Is(listed.From, "(", "SET") || w.HasSubquery(syntax.Span(listed.From, listed.From+2))
}

// checkDefaults fails as a server does if the view leaves out a column that must be given.
func (w *viewWrite) checkDefaults(shown []string) error {
	isLenient := w.Dialect.Mode&sqltext.Strict == 0 || w.Mentions(syntax.Span(0, w.name.From), "IGNORE") || w.Plan.Database.HasTriggers(w.base)
	for _, c := range w.base.Definition.Columns {
		hasValue := c.Nullable || c.Default != "" || c.AutoIncrement || c.Generated || c.Type == "enum" || slices.Contains(shown, c.Name)
		if !hasValue && !isLenient {
			return wire.Errorf(mysql.ER_NO_DEFAULT_FOR_VIEW_FIELD, "Field of view '%s.%s' underlying table doesn't have a default value",
				w.Plan.Database.Name, w.alias)
		}
	}
	return nil
}

// translate replaces the view's columns in a span by what they stand for.
func (w *viewWrite) translate(within sqltext.Span) error {
	endOfSubquery := 0
	for i := within.From; i < within.To; i++ {
		if w.Is(i, "(") && w.Is(i+1, "SELECT", "WITH", "TABLE") {
			endOfSubquery = max(endOfSubquery, w.After(i))
		}
		if !w.IsName(i) {
			continue
		}
		name := syntax.Span(i, w.EndOfName(i))
		if w.mayBeColumn(name) {
			if err := w.translateName(name, i < endOfSubquery); err != nil {
				return err
			}
		}
		i = name.To - 1
	}
	return nil
}

// mayBeColumn tells a column from a function, an alias and a keyword such as that of INTERVAL 1 DAY or DATE '2024-01-01'.
func (w *viewWrite) mayBeColumn(name sqltext.Span) bool {
	followsValue := w.At(name.From-1).Kind >= sqltext.Marker || w.Is(name.From-1, ")", "AS", "COLLATE", "USING")
	return !followsValue && !w.Is(name.To, "(") && w.At(name.To).Kind != sqltext.String
}

func (w *viewWrite) translateName(name sqltext.Span, inSubquery bool) error {
	last := name.To - 1
	column, isQualified := w.column(w.Name(last)), name.From < last
	isOwn := isQualified && w.IsSameName(w.Name(last-2), w.alias)
	isHidden := column == nil && w.base.Definition.Column(w.Name(last)) != nil
	isUnchanged := column != nil && column.base != nil && strings.EqualFold(column.base.Name, column.name)
	switch {
	case isOwn && column != nil:
	case isOwn, isQualified && w.IsSameName(w.Name(last-2), w.base.Name()) && !inSubquery, isHidden && !isQualified && !inSubquery:
		return wire.Errorf(mysql.ER_BAD_FIELD_ERROR, "Unknown column '%s' in 'field list'", w.Name(last))
	case isUnchanged || column == nil && !isHidden || isQualified && !w.inserts():
		return nil
	case isQualified || inSubquery:
		return w.refuse("the proxy cannot tell which table's column " + w.Name(last) + " is")
	}
	w.edits = append(w.edits, syntax.Replace(name, plan.SQL(" %s ", column.sql)))
	return nil
}
