package draft

import (
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

// AfterTheMove is the remedy for what is refused while tables are resharded.
const AfterTheMove = "wait until SHOW RESHARD says done or cancelled"

// ErrProgramInMove refuses a change of stored programs while tables are resharded.
var ErrProgramInMove = wire.Refuse("changing stored programs now", "the database is being resharded", AfterTheMove)

// CheckAtRest refuses DDL that involves a moving table.
func CheckAtRest(t *schema.Table) error {
	if t.Moving {
		return wire.Refuse("DDL that involves "+t.Name()+" now", "that table is being resharded", AfterTheMove)
	}
	return nil
}

// ErrUnevenStar is for a statement that depends on the columns of a table while only some shards have a new one.
var ErrUnevenStar = plan.NeedsGather("this * or NATURAL JOIN during a schema change", "the shards have different columns", "name the columns")
