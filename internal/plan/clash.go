package plan

import (
	"cmp"
	"slices"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// appendClashes adds the current row's values of the Insert's Clashes to a condition.
func (t *Batch) appendClashes(q *wire.Query, site schema.Site) {
	for _, key := range t.insert.Clashes {
		if slices.ContainsFunc(key.Parts, t.isNewID) {
			continue
		}
		if len(q.SQL) > 0 {
			q.SQL = append(q.SQL, " OR "...)
		}
		t.appendEquals(q, key.Parts, site)
	}
}

// appendEquals writes a condition for the rows that have the current row's values in some parts of a key.
func (t *Batch) appendEquals(q *wire.Query, parts []KeyPart, site schema.Site) {
	for i, part := range parts {
		if i > 0 {
			q.SQL = append(q.SQL, " AND "...)
		}
		before, after := part.Comparison()
		q.SQL = append(q.SQL, before...)
		switch f := t.fillOf(part.Column); {
		case f.source == answered || f.source == generated:
			q.SQL = append(q.SQL, f.value.SQL()...)
		case t.takesDefault(part):
			q.SQL = append(q.SQL, cmp.Or(part.Column.Default, "NULL")...)
		default:
			t.binding.appendText(q, t.scanner.Cells[part.Index].Start, t.scanner.Cells[part.Index].End, site)
		}
		q.SQL = append(q.SQL, after...)
	}
}

func (t *Batch) fillOf(column *schema.Column) fill {
	if i := slices.IndexFunc(t.insert.Fields, func(f Field) bool { return f.Column == column }); i >= 0 {
		return t.fills[i]
	}
	return fill{}
}

func (t *Batch) isNewID(part KeyPart) bool { return t.fillOf(part.Column).source == generated }

func (t *Batch) takesDefault(part KeyPart) bool {
	cells := t.scanner.Cells
	return part.Index < 0 || part.Index >= len(cells) || t.isDefault(cells[part.Index])
}

func (t *Batch) isDefault(cell sqltext.Cell) bool {
	return cell.Tokens == 1 && sqltext.EqualWord(t.binding.Statement.Bytes(cell.First[0]), "DEFAULT")
}
