package backend

import "shardgate/internal/wire"

// Conflict is the error for a statement that has been rolled back for a conflict that one server would not have had.
// Blame finds the backend in it, so that the statement is run again.
func (b *Backend) Conflict(cause error) error { return fault{backend: b, reply: wire.AsError(cause)} }
