package access

import (
	"cmp"

	"shardgate/internal/schema"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/program"
)

// Changes notes that the statement writes rows of a table, and so fires its triggers.
func Changes(b *draft.Builder, d *schema.Database, t *schema.Table) error {
	f := draft.NewDependencies(d)
	if err := cmp.Or(Uses(b, d, t, true), program.AddTriggers(b, f, t), CheckUnfollowed(b, d, draft.BasesOf(d, t)...)); err != nil {
		return err
	}
	if err := program.CheckHolders(f, t, "a write to "+t.Name()); err != nil {
		return err
	}
	b.Plan.ReadsClock = b.Plan.ReadsClock || f.ReadsClock
	b.Triggered = b.Triggered || len(f.Seen) > 0
	b.WrittenByTriggers = append(b.WrittenByTriggers, f.Written...)
	return Adopt(b, f)
}

// Adopt gives the plan the needs of programs that the statement runs.
func Adopt(b *draft.Builder, f *draft.Dependencies) (err error) {
	if f.Variables != nil || f.InsertID {
		leaves := b.Effects()
		leaves.Variables, leaves.InsertID = append(leaves.Variables, f.Variables...), leaves.InsertID || f.InsertID
	}
	b.KeyedByPrograms = cmp.Or(b.KeyedByPrograms, f.MeetsKeys)
	b.ProgramsReadKeyChecks = b.ProgramsReadKeyChecks || f.ReadsKeyChecks
	b.Plan.Search.Unlocked = b.Plan.Search.Unlocked || f.ReadsUnlocked
	for _, t := range f.Tables {
		err = cmp.Or(err, Reaches(b, f.Database, t, f.Writes && !t.Rule.Global))
	}
	return err
}
