package plan

import (
	"slices"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// Kept is what an Insert has if the proxy keeps constraints of its table.
type Kept struct {
	schema.Duties
	Known []KeyPart // the table's WatchedParts that a row's values can tell
	// Trial is the Head without its verb. Where only a server can tell a row's values, it stores them for a moment.
	Trial Template
	// ShardSettlesRivals says that nothing is left to the proxy if a row meets a rival at its own site.
	ShardSettlesRivals bool
}

// A KnownRow is what the values of one row of an Insert tell of how it will be stored.
type KnownRow struct {
	Site  schema.Site
	Parts schema.Parts
	Cells []wire.Value
}

func (t *Batch) knownRow(site schema.Site) KnownRow {
	all := t.insert.Kept.Known
	row := KnownRow{site, make(schema.Parts, 0, len(all)), make([]wire.Value, 0, len(all))}
	for _, known := range all {
		part := schema.Part{Column: known.Column, Prefix: known.Prefix}
		value := t.valueOf(known)
		if cell, ok := part.Stored(value); ok && (!part.Column.AutoIncrement || !t.asksForID(value)) {
			row.Parts, row.Cells = append(row.Parts, part), append(row.Cells, cell)
		}
	}
	return row
}

// valueOf returns what the current row gives a column.
func (t *Batch) valueOf(part KeyPart) schema.Constant {
	switch f := t.fillOf(part.Column); {
	case f.source == answered || f.source == generated:
		return f.value
	case !t.takesDefault(part):
		return t.binding.cellConstant(t.scanner.Cells[part.Index])
	case part.Column.Default == "":
		return schema.Constant{Kind: schema.Null}
	}
	return schema.Constant{}
}

// noteParentKey notes the key by which the current row names its parent. If that is not stored as it is given, it is NULL for now.
func (t *Batch) noteParentKey() {
	if l := t.insert.Table.Lineage; l != nil {
		cell, ok := schema.Part{Column: l.Key}.Stored(t.fillOf(l.Key).value)
		t.ParentKeys = append(t.ParentKeys, wire.Value{Null: !ok || cell.Null, Data: slices.Clone(cell.Data)})
	}
}

// A Bookmark is a place between two rows of a Batch.
type Bookmark struct {
	scanner    sqltext.RowScanner
	row, asked int
	nextID     uint64
}

// Bookmark returns the place from which DivideUpTo will go on.
func (t *Batch) Bookmark() Bookmark { return Bookmark{t.scanner, t.row, t.asked, t.nextID} }

// Return goes back to such a place.
func (t *Batch) Return(to Bookmark) {
	t.scanner, t.row, t.asked, t.nextID = to.scanner, to.row, to.asked, to.nextID
}

// DivideTrial is DivideUpTo for the next row, with another verb and nothing behind its values.
func (t *Batch) DivideTrial(verb string) error {
	insert := t.insert
	defer func() { t.insert = insert }()
	trial := *insert
	trial.Head, trial.Tail, trial.Returns, trial.NewKeys = Wrap(verb, insert.Kept.Trial, ""), nil, nil, nil
	t.insert = &trial
	return t.DivideUpTo(t.row+1, nil)
}
