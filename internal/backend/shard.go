// Package backend connects to the servers behind the proxy and lends those connections out.
//
// A connection in the pool is outside any transaction, and remembers the
// settings that it carries. It is brought to the borrower's before it is lent, and one
// that is given back in any doubtful state is closed. It sends nothing twice.
package backend

import (
	"database/sql"
	"errors"
	"sync/atomic"
)

// Shard is one part of a logical database.
type Shard struct {
	Database string // the logical one
	Name     string
	Index    int // in the order in which files have named shards

	IsVetted atomic.Bool // the proxy has looked for prepared branches of format 1 there

	logicalName []byte // Database, ready for a column's definition
	backends    atomic.Pointer[[]*Backend]
	primary     atomic.Pointer[Backend]
	tenure      atomic.Uint64
	changed     atomic.Int64
	generation  atomic.Int64
	standing    atomic.Pointer[standing]
	held        atomic.Pointer[chan struct{}]
}

// Identity is what a shard must say of itself before a connection is used for it.
type Identity struct {
	Cluster string
	Number  int // never reused within the cluster
	Epoch   int64
}

type standing struct {
	Identity
	since   uint64 // the first version of the catalog that has this epoch
	refusal error
	outside bool // it has left its cluster, or has not joined it
}

// Admit lets the shard be used, through connections on which it confirms its identity. catalog is the version that follows.
func (s *Shard) Admit(id Identity, catalog uint64) {
	if old := s.standing.Load(); old.refusal != nil || old.Identity != id {
		s.standing.Store(&standing{Identity: id, since: catalog})
	}
}

// Bar makes the shard unavailable, for the given reason.
func (s *Shard) Bar(reason error) { s.standing.Store(&standing{refusal: s.Unavailable(reason)}) }

// Dismiss is Bar for a shard that its cluster does not have. The fleet forgets it once the file does.
func (s *Shard) Dismiss(catalog uint64) {
	if !s.standing.Load().outside {
		s.standing.Store(&standing{refusal: s.Unavailable(errors.New("it has left the cluster")), since: catalog, outside: true})
	}
}

// Identity returns what Admit was given. It is empty while the shard is barred.
func (s *Shard) Identity() Identity { return s.standing.Load().Identity }

// Backends returns the shard's copies, in the file's order.
func (s *Shard) Backends() []*Backend { return *s.backends.Load() }

// Primary returns the backend that has, or last had, that role.
func (s *Shard) Primary() *Backend { return s.primary.Load() }

// SetPrimary gives one of Backends that role.
func (s *Shard) SetPrimary(b *Backend) {
	s.tenure.Add(1)
	s.primary.Store(b)
}

// Tenure changes whenever the role has passed to another server, which may lack the last commits.
func (s *Shard) Tenure() uint64 { return s.tenure.Load() }

// Control returns the primary's connections for the proxy's own work.
func (s *Shard) Control() *sql.DB { return s.Primary().Control }

// Table returns SQL that names one of the primary's tables on a Control connection.
func (s *Shard) Table(name string) string { return s.Primary().Table(name) }

// SeemsUp reports whether the shard was usable when it was last tried.
func (s *Shard) SeemsUp() bool {
	server := s.Primary().Server
	return s.standing.Load().refusal == nil && !server.down.Load() && !server.silent.Load()
}

func (s *Shard) String() string { return s.Primary().String() }

// Unavailable is the error for a statement that was not sent, because the shard's primary cannot be used.
func (s *Shard) Unavailable(cause error) error { return s.Primary().Unavailable(cause) }

// NoteChange marks a change that all sessions must see from now on, even on a replica.
func (s *Shard) NoteChange() { s.changed.Store(int64(Now())) }

// LastChange returns when NoteChange was last called.
func (s *Shard) LastChange() Moment { return Moment(s.changed.Load()) }
