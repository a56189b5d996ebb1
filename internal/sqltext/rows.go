package sqltext

import "slices"

// awaitsRows reports whether the tokens so far are an INSERT or REPLACE up to its VALUES.
func (s *Statement) awaitsRows() bool {
	last := len(s.Tokens) - 1
	return s.Is(last, "VALUES", "VALUE") && s.Is(0, "INSERT", "REPLACE") && last > 1 && !s.Is(last-1, "INTO") &&
		s.Find(Span{2, last}, "VALUES", "SELECT", "SET", "UPDATE") == last && !s.hasRows()
}

func (s *Statement) hasRows() bool {
	return slices.ContainsFunc(s.Tokens, func(t Token) bool { return t.Kind == Rows })
}

// foldRows turns first, the parenthesis that opens the first row, into one token
// for all the rows, unless one of them holds more than data and pure functions.
// A bulk INSERT then takes no memory per value, and shares its plan with any other.
func (s *Statement) foldRows(scanner *Scanner, first *Token) bool {
	ahead, markers, rows := *scanner, len(s.Markers), 0
	depth, previous := 1, *first
	for t := ahead.Next(); depth <= MaxNesting && s.isPlain(previous, t); previous, t = t, ahead.Next() {
		if t.Kind == Word {
			t = ahead.asConstant(t)
		}
		if t.Kind == Marker {
			push(s, &s.Markers, t.Start)
		}
		if t.Kind != Symbol {
			continue
		}
		depth += nestingStep(s.Text[t.Start])
		if depth > 0 {
			continue
		}
		if rows == 0 && previous == *first { // a row of defaults, which through a view needs another plan
			break
		}
		afterRow := ahead
		rows++
		if next := ahead.Next(); !s.IsSymbol(next, ',') {
			*scanner, *first, s.rows = afterRow, Token{Rows, first.Start, t.End}, rows
			scanner.inVersionComment = ahead.inVersionComment // the look ahead has blanked any marks
			return true
		}
		t = ahead.Next()
		if !s.IsSymbol(t, '(') {
			break
		}
		depth = 1
	}
	// Marks of version comments that the look ahead blanked are gone for the rescan too.
	scanner.inVersionComment = ahead.inVersionComment
	s.Markers = s.Markers[:markers]
	return false
}

// RowCount returns the most rows that the statement can list, if it is an INSERT.
func (s *Statement) RowCount() int {
	const leastTokensPerRow = 3
	return s.rows + len(s.Tokens)/leastTokensPerRow
}

// isPlain reports whether t may follow previous in a folded row.
func (s *Statement) isPlain(previous, t Token) bool {
	if previous.Kind == Word {
		word := s.Bytes(previous)
		switch {
		case s.IsSymbol(t, '('):
			return FunctionOf(word) == Pure
		case word[0] == '_':
			return t.Kind == String || t.Kind == Hex
		case !EqualWord(word, "NULL") && !EqualWord(word, "DEFAULT") && !EqualWord(word, "TRUE") && !EqualWord(word, "FALSE"):
			return false
		}
	}
	return t.Kind == Word || t.Kind >= Marker || t.Kind == Symbol && s.Text[t.Start] != ';' && s.Text[t.Start] != '.'
}

// IsSymbol reports whether t is the given one-character symbol.
func (s *Statement) IsSymbol(t Token, symbol byte) bool {
	return t.Kind == Symbol && t.End == t.Start+1 && s.Text[t.Start] == symbol
}

// Cell is one value in a row of an INSERT.
type Cell struct {
	Start, End int32
	Tokens     int
	First      [2]Token // enough for a literal with its sign or introducer
}

// RowScanner walks the rows of an INSERT, folded or not.
type RowScanner struct {
	statement *Statement
	scanner   Scanner

	Start, End int32  // of the current row, with its parentheses
	Cells      []Cell // of the current row
}

// Reset prepares to scan the rows that span covers.
func (r *RowScanner) Reset(s *Statement, span Span) {
	text := s.Text[:s.Tokens[span.To-1].End]
	*r = RowScanner{statement: s, scanner: NewScanner(text, int(s.Tokens[span.From].Start), s.Dialect), Cells: r.Cells}
}

// Next moves to the next row and reports whether there is one. Rows that are
// not well formed are left for the server to reject.
func (r *RowScanner) Next() bool {
	s := r.statement
	t := r.scanner.Next()
	for t.Kind != End && !s.IsSymbol(t, '(') {
		t = r.scanner.Next()
	}
	r.Start, r.Cells = t.Start, r.Cells[:0]
	var cell Cell
	for depth := 1; t.Kind != End; {
		t = r.scanner.Next()
		if t.Kind == Symbol {
			depth += nestingStep(s.Text[t.Start])
		}
		switch {
		case depth == 0:
			r.End = t.End
			if cell.Tokens > 0 || len(r.Cells) > 0 {
				r.Cells = append(r.Cells, cell)
			}
			return true
		case depth == 1 && s.IsSymbol(t, ','):
			if len(r.Cells) <= maxColumns {
				r.Cells = append(r.Cells, cell)
			}
			cell = Cell{}
		case t.Kind != Hint:
			cell.add(t)
		}
	}
	return false
}

// maxColumns is more than any table has, so a row that is cut off here is still too long.
const maxColumns = 5000

func (c *Cell) add(t Token) {
	if c.Tokens == 0 {
		c.Start = t.Start
	}
	if c.Tokens < len(c.First) {
		c.First[c.Tokens] = t
	}
	c.End = t.End
	c.Tokens++
}

// CellOf returns the value that a span covers.
func (s *Statement) CellOf(span Span) Cell {
	var cell Cell
	for _, t := range s.Tokens[span.From:span.To] {
		cell.add(t)
	}
	return cell
}
