package dml

import (
	"slices"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/syntax"
)

// planClashes finds the keys in which an INSERT could take a stray for a duplicate, or change a row that strays refer to.
func planClashes(b *draft.Builder, insert *plan.Insert, columns []string) error {
	assigns := b.Mentions(b.All(), ":=") // so its values cannot be computed twice
	t := insert.Table
	uniques := t.LooseUniques()
	if t.Rule.Global && b.Plan.Database.Moving && (insert.Replace || insert.Upsert) {
		uniques = t.Definition.Uniques
	}
	for _, unique := range uniques {
		key := keyOf(t.Definition, unique, columns)
		if t.Sharded() && insert.OutlivesDuplicates() && (key.Vague || assigns) {
			return refuseClash(t, unique)
		}
		if key.Parts != nil && !assigns {
			insert.Clashes = append(insert.Clashes, key)
		}
	}
	return nil
}

// noteClash notes an UPDATE that may meet a stray, and refuses one with IGNORE that it could make skip a row.
func noteClash(s *syntax.SQL, write *plan.Write, t *schema.Table, assigned *schema.Column) error {
	for _, unique := range t.LooseUniques() {
		if !slices.Contains(write.Clashing, t) {
			write.Clashing = append(write.Clashing, t)
		}
		if s.Is(s.Skip(s.Find(s.All(), "UPDATE")+1, "LOW_PRIORITY"), "IGNORE") && (unique.Partial || schema.IndexOf(unique.Columns, assigned.Name) >= 0) {
			return refuseClash(t, unique)
		}
	}
	return nil
}

func refuseClash(t *schema.Table, unique schema.Unique) error {
	return plan.NeedsGather("this way to treat duplicates of the key "+unique.Name+" now",
		t.Name()+" is being resharded, and a row that belongs to another shard could pass for one", "use a plain INSERT or UPDATE, or "+draft.AfterTheMove)
}
