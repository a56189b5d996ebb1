package route

import (
	"shardgate/rewrite/internal/physical"
	"shardgate/rewrite/internal/syntax"
)

// nameParts puts a part in the place of each split table.
func (r *Routing) nameParts() error {
	for _, src := range r.Sources {
		if src.Table == nil || src.Table.Split == nil {
			continue
		}
		if src.At == 0 {
			return syntax.ErrNotParsed
		}
		physical.AliasPart(r.Builder, src.TableRef, physical.PartName(src.Table))
		if err := physical.CheckPartsUnnamed(r.SQL, src.Table, src.TakesNoAlias); err != nil {
			return err
		}
		for _, ref := range r.References {
			if src.TakesNoAlias && ref.Column.Source == src && ref.Name.Table.O != "" {
				r.Requalified = append(r.Requalified, physical.Requalify(src.Table, r.EndOfName(ref.At)-3))
			}
		}
		if src.TakesNoAlias {
			edits, err := physical.RequalifyAll(r.Builder, src.Table, src.Spelled, r.Clause("RETURNING"))
			if err != nil {
				return err
			}
			r.Requalified = append(r.Requalified, edits...)
		}
	}
	return nil
}
