package job

import "shardgate/internal/schema"

// A Streak is a session's last statements, if they are INSERTs with rising ids into one table that it has locked for writing, as in a dump.
// Nothing else has changed that table meanwhile, so what the streak has read of its ids still holds.
type Streak struct {
	Table  *schema.Table
	Length int
	Last   schema.ID // that it has given

	// Up to Known, the only ids above Last that rows have are those in Taken.
	Known schema.ID
	Taken []schema.ID

	Extended bool // by the running statement
}

// EndStatement ends the streak, unless the statement has extended it and succeeded.
func (s *Streak) EndStatement(err error) {
	if s.Extended && err == nil {
		s.Extended = false
	} else if s.Table != nil {
		*s = Streak{}
	}
}
