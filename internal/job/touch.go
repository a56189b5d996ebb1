package job

import (
	"slices"

	"shardgate/internal/backend"
	"shardgate/internal/marks"
	"shardgate/internal/schema"
)

// Touch precedes a write of any rows of a table, such as those that a cascade reaches.
func (j *Job) Touch(d *schema.Database, t *schema.Table) {
	if name := d.NameOf(t); !slices.Contains(j.touched, name) {
		j.touched = append(j.touched, name)
	}
}

func (j *Job) addUnplanned(to *marks.Footprint, shard *backend.Shard) {
	for _, name := range j.touched {
		if name.Database == shard.Database {
			to.Add(marks.Touch{Table: name.Table, Changes: schema.AnyChange})
		}
	}
}
