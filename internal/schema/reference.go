package schema

import (
	"iter"
	"strings"
)

// References yields each table that refers to the named one, with the foreign key by which it does.
func (d *Database) References(parent string) iter.Seq2[*Table, ForeignKey] {
	return func(yield func(*Table, ForeignKey) bool) {
		for _, child := range d.Tables {
			if child.Definition == nil {
				continue
			}
			for _, key := range child.Definition.ForeignKeys {
				if strings.EqualFold(key.Parent, parent) && !yield(child, key) {
					return
				}
			}
		}
	}
}

// Acts reports whether a change of the parent can change the rows that refer to it.
func (k ForeignKey) Acts() bool { return k.Follows || k.Clears || k.Deletes }
