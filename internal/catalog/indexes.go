package catalog

import "shardgate/internal/schema"

// planIndexes places the table of entries, and connects the tables.
func (tp *tablePlanner) planIndexes() error {
	p := placement{location: location{Key: schema.EntryKey, Algorithm: "hash", VirtualNodes: 256}}
	for _, m := range tp.next.Shards {
		p.Over = append(p.Over, weighted{m.Name, 1})
	}
	entries, err := tp.placed(schema.EntryTable, p, tp.database)
	if err != nil {
		return err
	}
	tp.database.Entries = entries.With(&schema.Definition{Name: schema.EntryTable, Columns: []schema.Column{{Name: schema.EntryKey, Type: "varbinary", Length: 64}}})
	tp.database.Connect()
	for _, t := range tp.database.Tables {
		for _, x := range t.Indexes {
			x.Ready = true
		}
	}
	return nil
}
