package plan

import (
	"slices"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// Claim is an id that a statement stores at a site. A row at another site that equals the new one in one of the table's IDKeys is its rival.
type Claim struct {
	ID   schema.ID
	Site schema.Site

	// Rivals is a condition for them. It is nil if all rows with the id are.
	Rivals *wire.Query
	Vague  bool // others may meet that condition too
}

// claimsFootprint estimates the memory for the batch's claims, and for the probes for them.
func (t *Batch) claimsFootprint() int {
	const bytesPerClaim, bytesPerCondition = 112, 200
	size := bytesPerClaim
	if !t.insert.hasPlainID() {
		size += bytesPerCondition
	}
	return size * t.Rows
}

// hasPlainID reports whether the one of its IDKeys is the id alone.
func (in *Insert) hasPlainID() bool { return len(in.IDKeys[0].Parts) == 1 && !in.IDKeys[0].Vague }

func (t *Batch) claim(site schema.Site) Claim {
	i := slices.IndexFunc(t.insert.Fields, func(f Field) bool { return f.IsID })
	c := Claim{ID: t.insert.Fields[i].Column.ID(t.fills[i].value.AsInteger()), Site: site}
	if t.insert.hasPlainID() {
		return c
	}
	c.Rivals = &wire.Query{}
	for i, key := range t.insert.IDKeys {
		if i > 0 {
			c.Rivals.SQL = append(c.Rivals.SQL, " OR "...)
		}
		known := slices.DeleteFunc(slices.Clone(key.Parts), t.isComputed)
		c.Vague = c.Vague || key.Vague || len(known) < len(key.Parts)
		t.appendEquals(c.Rivals, known, logical)
	}
	return c
}

// isComputed reports whether the current row's value for a part of a key might come out otherwise in a condition than in the row.
func (t *Batch) isComputed(part KeyPart) bool {
	switch column := part.Column; {
	case column.AutoIncrement || t.insert.Table.IsKey(column):
		return false
	case t.takesDefault(part):
		return column.Computed || column.ReadsClock
	}
	cell := t.scanner.Cells[part.Index]
	isData := cell.First[min(cell.Tokens, 2)/2].Kind >= sqltext.Marker // alone, or behind a sign or an introducer
	return t.binding.cellConstant(cell).Kind == schema.Unknown && (cell.Tokens > 2 || !isData)
}
