package dml

import (
	"cmp"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/plan"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/syntax"
)

// planInsert plans an INSERT or a REPLACE, which gives the table's other columns their defaults.
func (w *viewWrite) planInsert() error {
	list, body := syntax.Span(w.name.To, w.name.To), w.name.To
	if w.Is(body, "(") && !w.Is(body+1, "SELECT", "WITH", "TABLE", "(") {
		list, body = w.Inside(body), w.After(body)
	}
	isQuery := !w.Is(body, "SET", "VALUES", "VALUE")
	rest := syntax.Span(body, len(w.Tokens))
	if isQuery { // which has names of its own
		rest.From = w.OnDuplicate()
	}
	if err := cmp.Or(w.translate(list), w.translate(rest)); err != nil {
		return err
	}
	given := w.givenColumns(list, body)
	stored, ok := basesOf(given)
	if _, allArePlain := basesOf(w.columns); !ok || !allArePlain && !w.Dialect.MariaDB {
		return w.errNotWritable()
	}
	if list.Empty() && given != nil && !w.Is(body, "SET") {
		w.edits = append(w.edits, syntax.Replace(syntax.Span(w.name.To, body), plan.SQL(" (%s) ", sqltext.QuoteNames(stored))))
	}
	if isQuery && !w.Dialect.MariaDB { // MySQL misses a value only once there is a row
		stored, _ = basesOf(w.columns)
	}
	mayBeFilled := w.Plan.Database.HasTriggers(w.base) && (!isQuery || !w.Dialect.MariaDB)
	if !mayBeFilled && MissingValue(w.SQL, w.base.Definition, stored) != nil {
		return wire.Errorf(mysql.ER_NO_DEFAULT_FOR_VIEW_FIELD, "Field of view '%s.%s' underlying table doesn't have a default value",
			w.Plan.Database.Name, w.alias)
	}
	return nil
}

// givenColumns returns those that an INSERT gives values. Its VALUES, SET or query starts at token body.
func (w *viewWrite) givenColumns(list sqltext.Span, body int) (given []viewColumn) {
	isRowOfDefaults := w.Is(body, "VALUES", "VALUE") && w.HasPhrase(body+1, "(", ")") && !w.Dialect.MariaDB
	switch {
	case w.Is(body, "SET"):
		list = syntax.Span(body+1, w.Find(syntax.Span(body, len(w.Tokens)), "AS", "ON"))
	case list.Empty() && !isRowOfDefaults:
		return w.columns
	}
	for _, item := range w.Split(list) {
		if column := w.column(w.Name(w.EndOfName(item.From) - 1)); column != nil {
			given = append(given, *column)
		}
	}
	return given
}

// basesOf returns the table's columns behind some of a view's. It fails if one of those is computed, or two are the same.
func basesOf(columns []viewColumn) (names []string, ok bool) {
	for _, column := range columns {
		if column.base == nil || slices.Contains(names, column.base.Name) {
			return nil, false
		}
		names = append(names, column.base.Name)
	}
	return names, true
}
