package proxy

import (
	"slices"

	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// A bulkText writes a prepared statement out for some rows of a bulk command.
type bulkText struct {
	*sqltext.Statement
	inserts bool

	// from and to enclose the bytes that are repeated for each row: an INSERT's rows if they have all its markers, and otherwise the whole text.
	from, to   int32
	repeatable bool

	columns map[int32]string // by the offset of a marker that is a column's whole value: in an UPDATE, that column's name
}

var errIndicatorMisplaced = wire.Errorf(wire.CodeInvalidDefaultParam, "Default/ignore value is not supported for such parameter usage")

// readBulkText returns an error for the statements that MariaDB does not run in bulk.
func readBulkText(s *sqltext.Statement) (*bulkText, error) {
	t := &bulkText{Statement: s, inserts: s.Is(0, "INSERT", "REPLACE"), to: int32(len(s.Text)), columns: map[int32]string{}}
	switch body := t.insertBody(); {
	case t.inserts && s.Is(body, "VALUES", "VALUE"):
		t.readRows(sqltext.Span{From: body + 1, To: s.Find(sqltext.Span{From: body, To: len(s.Tokens)}, "ON", "RETURNING")})
	case t.inserts && s.Is(body, "SET"), s.Is(0, "UPDATE"), t.deletesFromOneTable():
	default:
		return nil, wire.ErrUnsupportedPrepared
	}
	t.readAssignments("SET")
	t.readAssignments("UPDATE") // after ON DUPLICATE KEY
	return t, nil
}

// insertBody returns the token after an INSERT's table and columns.
func (t *bulkText) insertBody() int {
	table := 1
	for t.Is(table, "LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "IGNORE", "INTO") {
		table++
	}
	if t.Is(table+1, ".") {
		table += 2
	}
	return t.Find(sqltext.Span{From: min(table+1, len(t.Tokens)), To: len(t.Tokens)}, "VALUES", "VALUE", "SET", "SELECT")
}

func (t *bulkText) deletesFromOneTable() bool {
	from := 1
	for t.Is(from, "LOW_PRIORITY", "QUICK", "IGNORE") {
		from++
	}
	return t.Is(0, "DELETE") && t.Is(from, "FROM") && !t.Is(t.Find(t.All(), "USING", "WHERE"), "USING")
}

func (t *bulkText) readRows(rows sqltext.Span) {
	if rows.Empty() {
		return
	}
	var scanner sqltext.RowScanner
	for scanner.Reset(t.Statement, rows); scanner.Next(); {
		for _, cell := range scanner.Cells {
			if cell.Tokens == 1 && cell.First[0].Kind == sqltext.Marker {
				t.columns[cell.Start] = ""
			}
		}
	}
	from, to := t.At(rows.From).Start, t.At(rows.To-1).End
	if !slices.ContainsFunc(t.Markers, func(marker int32) bool { return marker < from || marker >= to }) {
		t.from, t.to, t.repeatable = from, to, true
	}
}

// readAssignments reads the list that follows a word, unless that starts the statement.
func (t *bulkText) readAssignments(word string) {
	start := min(t.Find(sqltext.Span{From: 1, To: len(t.Tokens)}, word)+1, len(t.Tokens))
	end := t.Find(sqltext.Span{From: start, To: len(t.Tokens)}, "WHERE", "ORDER", "LIMIT", "ON", "RETURNING")
	for _, item := range t.Split(sqltext.Span{From: start, To: end}) {
		equals := t.Find(item, "=", ":=")
		if value := t.At(equals + 1); item.To == equals+2 && value.Kind == sqltext.Marker {
			t.columns[value.Start] = string(t.Source(sqltext.Span{From: item.From, To: equals}))
		}
	}
}

func (t *bulkText) returnsRows() bool { return t.Find(t.All(), "RETURNING") < len(t.Tokens) }

// appendRow adds the repeated part of the text to a query, with a marker for each value and SQL for each other indicator.
func (t *bulkText) appendRow(q *wire.Query, values []wire.Value, indicators []wire.Indicator) error {
	done := t.from
	for i, marker := range t.Markers {
		if indicators[i] < wire.UseDefault {
			q.Params = append(q.Params, values[i])
			continue
		}
		value, isWhole := t.columns[marker]
		if !isWhole {
			return errIndicatorMisplaced
		}
		if t.inserts || indicators[i] == wire.UseDefault {
			value = "DEFAULT"
		}
		q.SQL, done = append(append(q.SQL, t.Text[done:marker]...), " "+value+" "...), marker+1
	}
	q.SQL = append(q.SQL, t.Text[done:t.to]...)
	return nil
}
