package dml

import (
	"slices"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/access"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/route"
	"shardgate/rewrite/internal/syntax"
)

// This file plans what writes need where the proxy keeps constraints: global indexes, foreign keys that cross shards, and parents.

// keptInsert returns what an INSERT leaves to the proxy, or nil. Its Known and its Trial are still missing.
func keptInsert(b *draft.Builder, text *InsertText) *plan.Kept {
	d, t := b.Plan.Database, text.Target.Table
	if t.Definition == nil {
		return nil
	}
	onRival := schema.Write{Deletes: b.Is(0, "REPLACE"), Assigned: assignedIn(b.SQL, text)}
	ofRival := d.DutiesOf(t, onRival)
	kept := &plan.Kept{Duties: d.DutiesOf(t, schema.Write{Inserts: true}).With(ofRival)}
	if kept.Maintains && (onRival.Deletes || !text.updates.Empty() || b.Mentions(text.Head, "IGNORE")) { // so a row may be sent to another's site
		onRival.Moves = slices.ContainsFunc(onRival.Assigned, t.IsKey)
		kept.ChecksOff = kept.ChecksOff || kept.MeetsForeignKey || d.DutiesOf(t, onRival).ChecksOff
	}
	kept.ShardSettlesRivals = !ofRival.Maintains && !ofRival.MeetsForeignKey && t.Heirs == nil
	if !kept.Exist() {
		return nil
	}
	return kept
}

// assignedIn returns the columns to which an upsert may give new values.
func assignedIn(s *syntax.SQL, text *InsertText) (assigned []*schema.Column) {
	for _, assignment := range s.Split(text.updates) {
		equals := s.Find(assignment, "=", ":=")
		column := text.Target.Definition.Column(s.Name(equals - 1))
		if column != nil && originOf(s, syntax.Span(equals+1, assignment.To), column.Name, text, nil) != oldRow {
			assigned = append(assigned, column)
		}
	}
	return assigned
}

// completeKept notes how an INSERT of the given columns tells its rows.
func completeKept(b *draft.Builder, insert *plan.Insert, text *InsertText, columns []string) error {
	if insert.Kept == nil {
		return nil
	}
	for _, part := range insert.Table.WatchedParts() {
		if !part.IsComputed() && !b.Plan.Database.TriggerMayAssign(insert.Table, "INSERT", part.Column) {
			known := plan.KeyPart{Index: schema.IndexOf(columns, part.Column.Name), Column: part.Column, Prefix: part.Prefix}
			insert.Kept.Known = append(insert.Kept.Known, known)
		}
	}
	insert.Kept.Trial = plan.Wrap(" INTO ", plan.Source(syntax.Span(text.Target.From, text.Head.To)), " ("+sqltext.QuoteNames(columns)+") VALUES ")
	return access.CheckDuties(b, insert.Table, insert.Kept.Duties)
}

// isPinned reports whether a kept INSERT has a column's value computed first: to find its parent, or to find the row again.
func isPinned(t *schema.Table, column *schema.Column) bool {
	isPrimary := schema.IndexOf(t.Definition.Primary, column.Name) >= 0 && column.KeyKind() != "" && !column.Generated
	return isPrimary || column.AutoIncrement || t.Lineage != nil && t.Lineage.Key == column
}

// planKept notes the duties of an UPDATE or a DELETE, and how it follows its rows if it must. assigned is nil for a DELETE.
func planKept(r *route.Routing, write *plan.Write, targets []*resolve.Source, assigned map[*resolve.Source][]*schema.Column) error {
	for _, src := range targets {
		if src.Table == nil || src.Definition() == nil {
			continue
		}
		write.Duties = write.Duties.With(src.Database.DutiesOf(src.Table, schema.Write{Deletes: assigned == nil, Assigned: assigned[src]}))
		if err := access.CheckDuties(r.Builder, src.Table, write.Duties); err != nil {
			return err
		}
	}
	if !write.Duties.NeedRows() {
		return nil
	}
	t := targets[0].Table
	search := syntax.Span(r.Clause("WHERE").From, len(r.Tokens))
	isPlain := len(r.Sources) == 1 && len(r.Blocks) == 0 && r.Is(0, "UPDATE", "DELETE") && !write.Returning && r.Plan.Effects == nil && r.Functions == nil
	isMultiple := r.Is(0, "DELETE") && (!r.Is(targetAt(r.SQL)-1, "FROM") || r.Find(r.All(), "USING") < len(r.Tokens))
	if !isPlain || isMultiple || r.Calls(search, sqltext.Volatile) || t.Rule.Global || t.Definition.Primary == nil {
		return plan.NeedsGather("this write to "+t.Name(), "the proxy must know its rows, to keep their constraints over all shards",
			"name one table, and find its rows by plain conditions")
	}
	write.Followed = follow(r, t, assigned == nil)
	return nil
}

func follow(r *route.Routing, t *schema.Table, deletes bool) *plan.Followed {
	head := syntax.Span(0, targetAt(r.SQL))
	f := &plan.Followed{Table: t, Parts: t.WatchedParts(), Deletes: deletes, Ignores: r.Mentions(head, "IGNORE"), IsOrdered: !r.Clause("ORDER").Empty()}
	edits, tail := []syntax.Edit{syntax.Replace(head, plan.SQL("SELECT %s FROM ", f.Parts.Exports()))}, " FOR UPDATE"
	if set := r.Assignments(); !deletes {
		edits = append(edits, syntax.Edit{Span: syntax.Span(set.From-1, set.To)})
	}
	if r.Clause("LIMIT").Empty() {
		tail = " LIMIT " + sqltext.NoLimit + tail
	}
	f.Find = plan.Wrap("", syntax.Splice(r.All(), edits, r.PartEdits(r.Top, nil)), tail)
	f.Apply = syntax.Splice(r.All(), r.PartEdits(r.Top, plan.Template{{Kind: plan.Bounds}}))
	return f
}
