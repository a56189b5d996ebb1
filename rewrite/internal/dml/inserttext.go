package dml

import (
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/access"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/physical"
	"shardgate/rewrite/internal/syntax"
)

// An InsertText is the parts of an INSERT or REPLACE. They are found by tokens,
// as the parser needs a hundred times the size of a bulk INSERT and rejects common forms.
type InsertText struct {
	Target   draft.TableName
	Head     sqltext.Span // up to the column list
	Columns  []string     // nil if there is no list
	Body     int          // the token after that
	IsListed bool         // it has VALUES or SET, in a form that is understood

	rows  sqltext.Span   // of the VALUES form
	Cells []sqltext.Span // of the SET form

	Tail         sqltext.Span // all that follows the rows or the query
	alias        string       // of the new row
	aliasColumns sqltext.Span
	updates      sqltext.Span // the assignments of ON DUPLICATE KEY UPDATE
	Returning    sqltext.Span // with its keyword
}

// ReadInsert finds the parts of an INSERT, and notes that it changes its table.
func ReadInsert(b *draft.Builder) (*InsertText, error) {
	i := targetAt(b.SQL)
	target, err := b.TableAt(i)
	if err != nil {
		return nil, err
	}
	i = target.To
	if b.Is(i, "PARTITION") {
		i = b.After(i + 1)
	}
	if err := access.Changes(b, b.Plan.Database, target.Table); err != nil {
		return nil, err
	}
	text := &InsertText{Target: target, Head: syntax.Span(0, i), IsListed: true}
	if b.Is(i, "(") && !b.Is(i+1, "SELECT", "WITH", "TABLE", "(") {
		for _, name := range b.Split(b.Inside(i)) {
			text.addColumn(b.SQL, name)
		}
		i = b.After(i)
		text.IsListed = text.IsListed && !b.Is(i-2, ",") && !b.Is(i, "SET")
	}
	text.Body = i
	end := b.Find(syntax.Span(i, len(b.Tokens)), "AS", "ON", "RETURNING")
	switch {
	case b.Is(i, "SET"):
		for _, assignment := range b.Split(syntax.Span(i+1, end)) {
			equals := b.Find(assignment, "=", ":=")
			text.addColumn(b.SQL, syntax.Span(assignment.From, equals))
			text.Cells = append(text.Cells, syntax.Span(min(equals+1, assignment.To), assignment.To))
		}
		text.IsListed = text.IsListed && text.Cells != nil && !b.Is(end-1, ",")
	case b.Is(i, "VALUES", "VALUE"):
		text.rows = syntax.Span(i+1, end)
		isQueryWithAlias := b.Is(i+1, "ROW") && b.Is(end, "AS") // which a server rejects
		text.IsListed = text.IsListed && areRows(b.SQL, text.rows) && !isQueryWithAlias
	default:
		text.IsListed = false
	}
	if !text.IsListed { // a query has AS and ON of its own
		end = min(b.OnDuplicate(), b.Find(syntax.Span(i, len(b.Tokens)), "RETURNING"))
	}
	text.readTail(b.SQL, syntax.Span(end, len(b.Tokens)))
	return text, nameInsertedPart(b, text)
}

func (t *InsertText) readTail(s *syntax.SQL, tail sqltext.Span) {
	t.Tail, t.Returning = tail, syntax.Span(s.Find(tail, "RETURNING"), tail.To)
	if s.Is(tail.From, "AS") {
		t.alias = s.Name(tail.From + 1)
	}
	if t.alias != "" && s.Is(tail.From+2, "(") {
		t.aliasColumns = s.Inside(tail.From + 2)
	}
	if update := s.Find(tail, "UPDATE"); s.HasPhrase(update-2, "DUPLICATE", "KEY") {
		t.updates = syntax.Span(update+1, t.Returning.From)
	}
}

func (t *InsertText) hasSubqueryOutsideUpdates(s *syntax.SQL) bool {
	return s.HasSubquery(syntax.Span(t.Head.To, t.updates.From)) || s.HasSubquery(t.Returning)
}

// unfoldedRows returns the values of each listed row. Rows of plain data, which are one token, have none.
func (t *InsertText) unfoldedRows(s *syntax.SQL) [][]sqltext.Span {
	if t.Cells != nil {
		return [][]sqltext.Span{t.Cells}
	}
	var rows [][]sqltext.Span
	for _, row := range s.Split(t.rows) {
		rows = append(rows, s.Split(s.Inside(s.Skip(row.From, "ROW"))))
	}
	return rows
}

// CountDefaults returns the number of listed rows and, by a value's place in its row, how many of them have DEFAULT there.
func (t *InsertText) CountDefaults(s *syntax.SQL) (rows int, defaults map[int]int) {
	defaults = map[int]int{}
	count := func(cells []sqltext.Cell) {
		rows++
		for i, cell := range cells {
			if cell.Tokens == 1 && sqltext.EqualWord(s.Bytes(cell.First[0]), "DEFAULT") {
				defaults[i]++
			}
		}
	}
	var scanner sqltext.RowScanner
	if t.Cells != nil {
		for _, value := range t.Cells {
			scanner.Cells = append(scanner.Cells, s.CellOf(value))
		}
		count(scanner.Cells)
	} else if t.IsListed {
		for scanner.Reset(s.Statement, t.rows); scanner.Next(); {
			count(scanner.Cells)
		}
	}
	return rows, defaults
}

// targetAt returns the token at which an INSERT, an UPDATE or a DELETE names its first table.
func targetAt(s *syntax.SQL) int {
	i := 1
	for s.Is(i, "LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "IGNORE", "INTO", "FROM") || s.Is(i, "QUICK") && s.Is(i+1, "IGNORE", "LOW_PRIORITY", "FROM") {
		i++
	}
	return i
}

func (t *InsertText) addColumn(p *syntax.SQL, name sqltext.Span) {
	length := name.To - name.From
	t.IsListed = t.IsListed && p.IsName(name.To-1) && (length == 1 || p.Is(name.To-2, ".") && length <= 5)
	t.Columns = append(t.Columns, p.Name(name.To-1))
}

func areRows(s *syntax.SQL, rows sqltext.Span) bool {
	for _, row := range s.Split(rows) {
		if !s.Dialect.MariaDB && s.Is(rows.From, "ROW") != s.Is(row.From, "ROW") {
			return false
		} else if !s.Dialect.MariaDB {
			row.From = s.Skip(row.From, "ROW")
		}
		folded := s.At(row.From).Kind == sqltext.Rows
		if s.After(row.From) != row.To || !folded && (!s.Is(row.From, "(") || !s.Is(row.To-1, ")")) {
			return false
		}
	}
	depth := 0
	for i := rows.From; i < rows.To; i++ {
		if s.Is(i, "(") {
			depth++
		} else if s.Is(i, ")") {
			depth--
		}
	}
	return depth == 0 && !rows.Empty() && !s.Is(rows.To-1, ",")
}

// InsertedColumns returns the columns that a list names or, if it is nil, the visible ones.
func InsertedColumns(d *schema.Definition, names []string) (columns []*schema.Column, err error) {
	for i := range d.Columns {
		if names == nil && !d.Columns[i].Invisible {
			columns = append(columns, &d.Columns[i])
		}
	}
	for _, name := range names {
		switch column := d.Column(name); {
		case column == nil:
			return nil, wire.Errorf(mysql.ER_BAD_FIELD_ERROR, "Unknown column '%s' in 'field list'", name)
		case slices.Contains(columns, column):
			return nil, wire.Errorf(mysql.ER_FIELD_SPECIFIED_TWICE, "Column '%s' specified twice", name)
		default:
			columns = append(columns, column)
		}
	}
	return columns, nil
}

// nameInsertedPart names the physical table that is the target of an INSERT, which can have no alias.
func nameInsertedPart(b *draft.Builder, text *InsertText) error {
	if text.Target.Split == nil {
		return nil
	}
	if err := physical.CheckPartsUnnamed(b.SQL, text.Target.Table, true); err != nil {
		return err
	}
	physical.NameOfPart(b, text.Target, physical.PartName)
	rest := syntax.Span(text.Head.To, len(b.Tokens))
	if b.HasSubquery(rest) {
		rest.From = b.OnDuplicate()
	}
	edits, err := physical.RequalifyAll(b, text.Target.Table, text.Target.Spelled, rest)
	for _, e := range edits {
		b.SubstitutePhysical(e.Span, e.With)
	}
	return err
}
