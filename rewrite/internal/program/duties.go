package program

import (
	"shardgate/internal/schema"
	"shardgate/rewrite/internal/syntax"
)

// checkDuties refuses the current statement of a program if it would leave the proxy constraints to keep. It sees none of those rows.
func (w *programWalk) checkDuties(written []*schema.Table) error {
	for _, t := range written {
		if t.Definition == nil {
			continue
		}
		write := w.writeTo(t, len(written) > 1)
		duties := w.Database.DutiesOf(t, write)
		if duties.NeedRows() || duties.ChecksOff && (write.Inserts || write.Deletes) {
			return w.refuse("its write to " + t.Name() + " concerns a unique key, a lookup, a foreign key or a parent that the proxy keeps over all shards")
		}
		if duties.MeetsForeignKey {
			w.MeetsKeys = t
		}
	}
	return nil
}

// writeTo returns what the current statement may do to a table. Through a view, its columns have other names.
func (w *programWalk) writeTo(t *schema.Table, throughView bool) schema.Write {
	statement := syntax.Span(w.verb, w.Find(syntax.Span(w.verb, len(w.Tokens)), ";"))
	write := schema.Write{Inserts: w.Is(w.verb, "INSERT", "REPLACE"), Deletes: w.Is(w.verb, "DELETE", "REPLACE")}
	update := w.Find(statement, "UPDATE")
	if update == statement.To {
		return write
	}
	if throughView {
		write.Assigned = schema.AnyWrite(t).Assigned
		return write
	}
	for i, end := update, w.Find(syntax.Span(update, statement.To), "WHERE"); i < end; i = w.After(i) {
		if column := t.Definition.Column(w.Name(i)); column != nil && w.Is(i+1, "=", ":=") {
			write.Assigned = append(write.Assigned, column)
		}
	}
	return write
}
