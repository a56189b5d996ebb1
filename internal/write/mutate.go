// Package write changes rows. Whatever its input, a change goes through one operator, the mutation, which:
//
//  1. has its duties check what they must before anything is written;
//  2. locks the global tables that it changes, on the home shard;
//  3. sends each site its part, all at the same time, and adds up their replies;
//  4. has its duties maintain what rests on the rows, and commits or undoes all of it.
//
// An input that needs old rows reads and locks them first: see gathered.go and rivals.go.
package write

import (
	"fmt"
	"slices"

	"shardgate/internal/backend"
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// Run runs a Mutate. sites are those that a Choose above it has found.
func Run(j *job.Job, m *plan.Mutate, sites []schema.Site) error {
	switch input := m.Input.(type) {
	case *plan.Write:
		return inPlace(j, input, sites)
	case *plan.Insert:
		return insert(j, input, sites)
	case *plan.Gather:
		return gathered(j, input)
	case *plan.Load:
		return load(j, input)
	}
	return fmt.Errorf("no operator for %T", m.Input)
}

// A mutation is one write to some sites. With one site and no duties, it is a plain relay.
type mutation struct {
	job      *job.Job
	database *schema.Database
	sites    []schema.Site // in locking order; none if any shard will do
	parts    parts
	duties   []duty

	global   []string // the global tables that it changes, in lower case and in order
	order    xa.Order
	searches bool // each site finds its rows by the statement's conditions
	streams  bool // the parts return rows, which take relays
	isPiece  bool // its statement has other mutations, so that no part's reply is the whole outcome
	undoable bool // it must be possible to undo it after it has succeeded
}

// parts are what a mutation's sites are sent.
type parts interface {
	// send runs part i, and keeps its reply. It runs beside the other shards' parts, and may be undone and called again.
	send(conn *backend.Conn, i int) error
	// take adds the reply to the statement's outcome. It is called in the parts' order.
	take(conn *backend.Conn, i int) error
}

// A relayer has a cheaper way for a part that is the only one, and whose reply is the statement's.
type relayer interface {
	relay(conn *backend.Conn) error
}

// A duty is something that comes with a write, such as keeping ids unique over all shards. Either function may be nil.
type duty struct {
	// check precedes the write. It may take connections and locks of its own.
	check func() error
	// maintain follows the write, before that commits. It gets a connection for each site.
	maintain func(conns []*backend.Conn) error
	// mayUndo says that maintain fails if it finds the write wrong, so that the write cannot commit by itself.
	mayUndo bool
}

func (m *mutation) add(duties ...duty) { m.duties = append(m.duties, duties...) }

// isUndoable reports whether the write will still be uncommitted when its duties maintain it.
func (m *mutation) isUndoable() bool { return len(m.sites) > 1 || m.use() == xa.Atomic }

func (m *mutation) use() xa.Use {
	if m.undoable || slices.ContainsFunc(m.duties, func(d duty) bool { return d.mayUndo }) {
		return xa.Atomic
	}
	return xa.Write
}

func (m *mutation) run() error {
	for _, d := range m.duties {
		if d.check == nil {
			continue
		}
		if err := d.check(); err != nil {
			return err
		}
	}
	conns, err := m.enter()
	if err != nil {
		return err
	}
	err = m.apply(conns)
	for _, d := range m.duties {
		if err == nil && d.maintain != nil {
			err = d.maintain(conns)
		}
	}
	return m.job.Shards.Leave(err)
}

func (m *mutation) enter() ([]*backend.Conn, error) {
	if m.searches {
		return m.job.Shards.Search(m.database, m.sites, m.use(), m.order)
	}
	return m.job.Shards.Enter(m.database, m.sites, m.use())
}

func (m *mutation) apply(conns []*backend.Conn) error {
	if only, ok := m.parts.(relayer); ok && len(conns) == 1 && !m.isPiece {
		return only.relay(conns[0])
	}
	if m.global != nil {
		if err := lockGlobal(conns[schema.Home], m.global); err != nil {
			return err
		}
	}
	together := len(conns)
	if m.streams && plan.SharesShard(m.sites) { // a connection has room for one result
		together = 1
	}
	for first := 0; first < len(conns); first += together {
		some := conns[first : first+together]
		err := m.job.Shards.FanOut(some, m.order, func(i int) error { return m.parts.send(some[i], first+i) })
		for i := 0; err == nil && i < len(some); i++ {
			err = m.parts.take(some[i], first+i)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// A reply is a site's answer to its part.
type reply struct {
	job.Ending
	columns int // of a result that has yet to be read
}

// ask sends a part, and reads its reply unless that is a result.
func (r *reply) ask(conn *backend.Conn, q wire.Query) (err error) {
	*r = reply{}
	r.columns, err = conn.Ask(q)
	if err != nil || r.columns > 0 {
		return err
	}
	r.Ending, err = job.ReadEnding(conn)
	return err
}

// addTo relays the reply's rows, if it has any, and adds it to a job's outcome.
func (r *reply) addTo(j *job.Job, conn *backend.Conn) (err error) {
	if r.columns > 0 {
		if err := j.RelayMore(conn, r.columns); err != nil {
			return err
		}
		r.Ending, err = job.ReadEnding(conn)
	}
	j.Add(r.Ending)
	return err
}
