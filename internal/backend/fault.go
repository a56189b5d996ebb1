package backend

import (
	"errors"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/wire"
)

// A fault is an error that lies with a backend rather than with the statement, which might succeed on another.
type fault struct {
	reply   *wire.Error
	backend *Backend

	rerouted bool
}

func (f fault) Error() string { return f.reply.Error() }
func (f fault) Unwrap() error { return f.reply }

// Blame returns the backend that an error lies with, if it says that one was unavailable, lost or read-only.
func Blame(err error) *Backend {
	f, _ := errors.AsType[fault](err)
	return f.backend
}

// IsRefusal reports whether an error is the answer of a server that is up.
func IsRefusal(err error) bool { return wire.Code(err) != 0 && Blame(err) == nil }

// Unavailable is the error for a statement that was not sent, because the backend cannot be used.
func (b *Backend) Unavailable(cause error) error {
	return fault{backend: b, reply: wire.Errorf(mysql.ER_CONNECT_TO_FOREIGN_DATA_SOURCE,
		"Shard %s of %s is unavailable: %v", b.Shard.Name, b.Shard.Database, b.Conceal(cause))}
}

// ReadOnly is the error for a write that was not sent, because the backend must not get it.
func (b *Backend) ReadOnly(cause error) error {
	return fault{backend: b, reply: wire.Errorf(mysql.ER_OPTION_PREVENTS_STATEMENT, "Shard %s of %s takes no writes: %v",
		b.Shard.Name, b.Shard.Database, cause)}
}
