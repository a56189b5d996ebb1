package plan

import (
	"cmp"
	"encoding/binary"
	"errors"
	"slices"
	"strconv"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// Batch divides the rows of an Insert among the shards. The caller, in order:
//  1. calls Survey;
//  2. if there are Questions, has a server answer them and calls Survey again with the answers;
//  3. if the table has a parent, finds the Roots of the ParentKeys;
//  4. raises the table's counter to HighestID, and takes NewIDs ids;
//  5. calls Divide, and sends the Parts; or, if some Claims are contested, calls Restart, and sends the rows as DivideUpTo makes Parts of them.
//
// A session has one, and reuses its memory.
type Batch struct {
	Rows      int
	Questions []Question
	NewIDs    uint64
	HighestID uint64  // of those that the client gave
	Parts     []Part  // in locking order; a global table has one
	Claims    []Claim // in the rows' order; there are none unless the table has IDKeys, and the client gives an id

	ParentKeys []wire.Value // by row
	Roots      []schema.Constant
	Known      []KnownRow // the rows of the Parts, if the insert is Kept and DivideUpTo has made those

	firstID, nextID, idStep uint64

	binding *Binding
	insert  *Insert
	answers []schema.Constant
	asked   int
	scanner sqltext.RowScanner
	row     int
	fills   []fill // for the current row, by field
	idBytes [8]byte
	keys    []schema.Constant // of the rows that have been divided, unless there are more than maxKeys
}

const bytesPerQuestion = 256

// Question is an expression of which only a server can tell the value.
type Question struct {
	Column *schema.Column
	Value  wire.Query
}

// Part is the statement for one physical table.
type Part struct {
	Site  schema.Site
	Query wire.Query
	Rows  []int32 // for each of its rows, the number of that row in the client's statement

	Clashes wire.Query // a condition for the rows that share one of Insert.Clashes with it; empty if no stray can
}

// A fill is the value of a field in one row.
type fill struct {
	value  schema.Constant
	source fillSource
}

type fillSource uint8

const (
	asGiven fillSource = iota
	answered
	generated
	byDefault
)

// Survey reads the rows, to learn what is needed to place them.
func (t *Batch) Survey(b *Binding, insert *Insert, answers []schema.Constant) error {
	t.binding, t.insert, t.answers = b, insert, answers
	t.Questions, t.NewIDs, t.HighestID, t.ParentKeys, t.Roots = nil, 0, 0, nil, nil
	covered := 0
	for t.rewind(); t.next(); {
		if err := t.readRow(); err != nil {
			return err
		}
		if err := b.Statement.Memory.Cover(&covered, (len(t.Questions)+len(t.ParentKeys))*bytesPerQuestion); err != nil {
			return err
		}
		if err := t.noteID(); err != nil {
			return err
		}
		t.noteParentKey()
	}
	t.Rows = t.row
	return nil
}

// noteID notes the current row's id, unless that is still a question.
func (t *Batch) noteID() error {
	for i, f := range t.fills {
		switch field := &t.insert.Fields[i]; {
		case !field.IsID || f.value.Kind == schema.Unknown:
		case f.source == generated:
			t.NewIDs++
			return t.checkNewIDs(field.Column, f)
		default:
			return cmp.Or(t.checkNewIDs(field.Column, f), t.noteGiven(field.Column, f.value.AsInteger()))
		}
	}
	return nil
}

// noteGiven notes an id that the client gives. One that is out of range is clipped, unless it fails the statement.
func (t *Batch) noteGiven(column *schema.Column, id schema.Constant) error {
	clips := t.insert.Ignore || t.binding.Session.Settings.Mode&sqltext.Strict == 0
	switch _, greatest := column.Limits(); {
	case id.Negative && column.Unsigned && clips:
		return NeedsGather("a negative value of "+column.Name, "it would become 0, for which a shard would generate an id of its own", "give NULL")
	case !id.Negative && (id.Magnitude <= greatest || clips):
		t.HighestID = max(t.HighestID, min(id.Magnitude, greatest))
	}
	return nil
}

// GivenID returns the id that the client gives in the last row that has been divided, or 0. A negative one counts as none.
func (t *Batch) GivenID() uint64 {
	for i, f := range t.fills {
		if id := f.value.AsInteger(); t.insert.Fields[i].IsID && f.source != generated && !id.Negative {
			return id.Magnitude
		}
	}
	return 0
}

func (t *Batch) rewind() {
	t.row, t.asked = 0, 0
	if t.insert.Cells == nil {
		t.scanner.Reset(t.binding.Statement, t.insert.Rows)
	}
}

func (t *Batch) next() bool {
	if t.insert.Cells == nil && !t.scanner.Next() || t.insert.Cells != nil && t.row > 0 {
		return false
	}
	if t.insert.Cells != nil {
		t.scanner.Cells = t.scanner.Cells[:0]
		for _, span := range t.insert.Cells {
			t.scanner.Cells = append(t.scanner.Cells, t.binding.Statement.CellOf(span))
		}
	}
	t.row++
	return true
}

func (t *Batch) readRow() error {
	if n := len(t.scanner.Cells); n != t.insert.Given && (n > 0 || !t.insert.Unlisted) {
		return wire.Errorf(mysql.ER_WRONG_VALUE_COUNT_ON_ROW, "Column count doesn't match value count at row %d", t.row)
	}
	t.fills = t.fills[:0]
	for i := range t.insert.Fields {
		field := &t.insert.Fields[i]
		if field.IsDefaultUnsure && (field.Index >= len(t.scanner.Cells) || t.isDefault(t.scanner.Cells[field.Index])) {
			return wire.Refuse("the default of "+field.Column.Name+" in this INSERT", "the server's catalog may not show it exactly", "write out its value")
		}
		t.fills = append(t.fills, t.readField(field))
	}
	return nil
}

func (t *Batch) readField(field *Field) fill {
	b := t.binding
	var cell sqltext.Cell
	if field.Index < len(t.scanner.Cells) {
		cell = t.scanner.Cells[field.Index]
	}
	isDefault := field.Index >= len(t.scanner.Cells) || t.isDefault(cell)
	var f fill
	switch isNeeded := field.Places != nil || field.IsID || field.IsPinned; {
	case field.Column.Name == schema.RootColumn && t.Roots != nil:
		return fill{t.Roots[t.row-1], answered}
	case !isNeeded && isDefault:
		return fill{source: byDefault}
	case !isNeeded:
		return f
	case isDefault && field.Default == nil:
		f.value.Kind = schema.Null
	case !isDefault:
		f.value = b.cellConstant(cell)
	}
	if !t.isSettled(field, f.value) {
		t.asked++
		if t.asked > len(t.answers) {
			t.ask(field, cell, isDefault)
			return fill{}
		}
		f = fill{t.answers[t.asked-1], answered}
	}
	if field.IsID && t.asksForID(f.value) {
		f.source = generated
	}
	return f
}

// asksForID reports whether a server would generate an id in the place of a value.
func (t *Batch) asksForID(value schema.Constant) bool {
	id := value.AsInteger()
	isZero := id.Kind == schema.Integer && id.Magnitude == 0
	return value.Kind == schema.Null || isZero && t.binding.Session.Settings.Mode&sqltext.NoAutoValueOnZero == 0
}

func (t *Batch) isSettled(field *Field, value schema.Constant) bool {
	if field.Column.KeyKind() == schema.IntegerKey {
		return value.Kind == schema.Null || value.AsInteger().Kind == schema.Integer
	}
	if field.IsPinned && value.Kind == schema.Unknown {
		return false
	}
	return !slices.ContainsFunc(field.Places, func(level *schema.Table) bool {
		_, err := level.Place(value)
		return errors.Is(err, schema.ErrUnsure)
	})
}

func (t *Batch) ask(field *Field, cell sqltext.Cell, isDefault bool) {
	q := Question{Column: field.Column}
	if isDefault {
		t.binding.Append(&q.Value, field.Default)
	} else {
		t.binding.appendText(&q.Value, cell.Start, cell.End, logical)
	}
	t.Questions = append(t.Questions, q)
}

// Divide writes each row into the part for its site. New ids count up from firstID, in steps.
func (t *Batch) Divide(firstID, step uint64) error {
	t.firstID, t.idStep, t.Claims = firstID, step, nil
	if t.insert.IDKeys != nil && t.NewIDs < uint64(t.Rows) {
		if err := t.binding.Statement.Memory.Reserve(t.claimsFootprint()); err != nil {
			return err
		}
		t.Claims = make([]Claim, 0, t.Rows)
	}
	t.Restart()
	return t.divideUpTo(t.Rows, nil, false)
}

// Restart has DivideUpTo go on from the first row.
func (t *Batch) Restart() {
	t.rewind()
	t.nextID, t.keys = t.firstID, t.keys[:0]
}

// DivideUpTo makes the Parts of the next rows, up to and with the given one. A row that has a detour goes there, and not to its own site.
func (t *Batch) DivideUpTo(lastRow int, detours map[int]schema.Site) error {
	return t.divideUpTo(lastRow, detours, t.insert.Kept != nil)
}

func (t *Batch) divideUpTo(lastRow int, detours map[int]schema.Site, tellsRows bool) error {
	t.Parts, t.Known = t.Parts[:0], nil
	for t.row < lastRow && t.next() {
		if err := t.readRow(); err != nil {
			return err
		}
		for i := range t.fills {
			if f := &t.fills[i]; f.source == generated {
				f.value = schema.Constant{Kind: schema.Integer, Magnitude: t.nextID}
				t.nextID += t.idStep
			}
		}
		site, err := t.placeRow()
		if err != nil {
			return err
		}
		if t.Claims != nil && len(t.Claims) < t.row {
			t.Claims = append(t.Claims, t.claim(site))
		}
		if detour, ok := detours[t.row]; ok {
			site = detour
		}
		if tellsRows {
			t.Known = append(t.Known, t.knownRow(site))
		}
		part := t.startRow(site)
		part.Rows = append(part.Rows, int32(t.row))
		t.appendRow(&part.Query, site)
		if table := t.insert.Table; t.insert.Clashes != nil && (table.Strays.Has(site.Shard) || table.Rule.Global) {
			t.appendClashes(&part.Clashes, site)
		}
	}
	for i := range t.Parts {
		part := &t.Parts[i]
		t.binding.appendAt(&part.Query, t.insert.Tail, part.Site)
		if err := t.appendKeyCheck(part); err != nil {
			return err
		}
		t.binding.appendAt(&part.Query, t.insert.Returns, part.Site)
	}
	return nil
}

func (t *Batch) placeRow() (site schema.Site, err error) {
	site.Shard = t.insert.Table.Holders.First()
	for i := range t.fills {
		for _, level := range t.insert.Fields[i].Places {
			place := &site.Shard
			if level.IsSplit {
				place = &site.Part
			} else if t.Rows <= maxKeys {
				t.keys = append(t.keys, t.fills[i].value)
			}
			*place, err = level.Place(t.fills[i].value)
			if errors.Is(err, schema.ErrUnsure) {
				return site, UnsureKey(level.Key)
			} else if err != nil {
				return site, err
			}
		}
	}
	return site, nil
}

// startRow returns the part for a site, with its SQL ready for a further row.
func (t *Batch) startRow(site schema.Site) *Part {
	i, found := slices.BinarySearchFunc(t.Parts, site, func(p Part, site schema.Site) int { return p.Site.Compare(site) })
	if found {
		t.Parts[i].Query.SQL = append(t.withRoom(t.Parts[i].Query.SQL), ',')
		return &t.Parts[i]
	}
	n := len(t.Parts)
	t.Parts = slices.Grow(t.Parts, 1)[:n+1]
	spare := t.Parts[n] // with the memory of an earlier statement
	copy(t.Parts[i+1:], t.Parts[i:])
	t.Parts[i] = Part{Site: site, Query: wire.Query{SQL: spare.Query.SQL[:0], Params: spare.Query.Params[:0], Prepared: t.binding.Prepared}, Rows: spare.Rows[:0]}
	t.binding.appendAt(&t.Parts[i].Query, t.insert.Head, site)
	return &t.Parts[i]
}

// withRoom grows a large part to the size that its share of the rows so far predicts. Growing by append would leave five times that as garbage.
func (t *Batch) withRoom(sql []byte) []byte {
	const large = 64 << 10
	if len(sql) < large || cap(sql)-len(sql) > large/8 {
		return sql
	}
	rest := float64(len(sql)) * float64(t.Rows-t.row) / float64(t.row)
	return slices.Grow(sql, min(int(1.1*rest), len(t.binding.Statement.Text)))
}

// Sites returns those of the Parts. The result is valid until the binding's next use of its own.
func (t *Batch) Sites() []schema.Site {
	b := t.binding
	b.sites = b.sites[:0]
	for i := range t.Parts {
		b.sites = append(b.sites, t.Parts[i].Site)
	}
	return b.sites
}

// UnsureKey is the refusal of a value that cannot be placed.
func UnsureKey(column *schema.Column) error {
	return wire.Refuse("this value of "+column.Name, "the proxy cannot tell what the server would store, and so on which shard",
		"give a valid value of type "+column.Type+" that does not depend on other columns")
}

func (t *Batch) appendRow(q *wire.Query, site schema.Site) {
	q.SQL = append(q.SQL, '(')
	field := 0
	for i := range t.insert.Width {
		if i > 0 {
			q.SQL = append(q.SQL, ',')
		}
		var f fill
		if field < len(t.fills) && t.insert.Fields[field].Index == i {
			f = t.fills[field]
			field++
		}
		switch {
		case f.source == generated:
			t.appendID(q, f.value.Magnitude)
		case f.source == answered:
			q.SQL = append(q.SQL, f.value.SQL()...)
		case f.source == byDefault:
			t.binding.Append(q, t.insert.Fields[field-1].Default)
		case i < len(t.scanner.Cells):
			t.binding.appendText(q, t.scanner.Cells[i].Start, t.scanner.Cells[i].End, site)
		default:
			q.SQL = append(q.SQL, "DEFAULT"...)
		}
	}
	q.SQL = append(q.SQL, ')')
}

// appendID passes a lone id as a parameter, so that the shard's prepared statement is used again.
func (t *Batch) appendID(q *wire.Query, id uint64) {
	if !q.Prepared || t.Rows > 1 {
		q.SQL = strconv.AppendUint(q.SQL, id, 10)
		return
	}
	binary.LittleEndian.PutUint64(t.idBytes[:], id)
	q.SQL = append(q.SQL, '?')
	q.Params = append(q.Params, wire.Value{Type: mysql.MYSQL_TYPE_LONGLONG, Unsigned: true, Packed: true, Data: t.idBytes[:]})
}

// Release drops every reference to the statement, and the memory that a large one took.
func (t *Batch) Release() {
	if t.insert == nil {
		return
	}
	for i := range t.Parts {
		recycle(&t.Parts[i].Query)
		t.Parts[i].Clashes = wire.Query{}
		if cap(t.Parts[i].Rows) > 1024 {
			t.Parts[i].Rows = nil
		}
	}
	t.Parts = t.Parts[:0]
	if cap(t.Parts) > 64 {
		t.Parts = nil
	}
	clear(t.fills)
	clear(t.keys)
	t.scanner = sqltext.RowScanner{Cells: t.scanner.Cells}
	t.insert, t.answers, t.Questions, t.Claims = nil, nil, nil, nil
	t.ParentKeys, t.Roots, t.Known = nil, nil, nil
}
