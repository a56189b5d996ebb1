package backend

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"shardgate/internal/sqltext"
)

// A workbench is a connection on which a gather has its temporary tables. Workbenches are kept apart
// from the pools, since a statement needs one while it holds connections of those.

// AdmitGather waits for one of the places that gather.max_concurrent allows. leave must follow.
func (f *Fleet) AdmitGather(stop *Stop) (leave func(), err error) {
	if !f.Gathers.TakeUnless(stop, f.Patience()) {
		return nil, cmp.Or(stop.Err(), Busy("%d other statements, which is gather.max_concurrent, are gathering rows", f.Gathers.Size()))
	}
	return f.Gathers.Give, nil
}

// Workbench returns a connection to one who has been admitted. Shelve must follow.
func (b *Backend) Workbench(need Need) (*Conn, error) {
	c, err := b.connection(need, b.Server.unshelve, func() {})
	if err == nil {
		c.isWorkbench = true
	}
	return c, err
}

// IsUnlogged reports whether NoteUnlogged has been called since the connection was last reset.
func (c *Conn) IsUnlogged() bool { return c.isUnlogged }

// NoteUnlogged notes that the connection's own settings keep its temporary tables out of the binlog.
func (c *Conn) NoteUnlogged() { c.isUnlogged = true }

// HasWorkbench reports whether one is idle that the backend has used last.
func (b *Backend) HasWorkbench() bool {
	b.Server.mu.Lock()
	defer b.Server.mu.Unlock()
	return slices.ContainsFunc(b.Server.workbenches, func(c *Conn) bool { return c.Backend == b })
}

func (s *Server) unshelve(b *Backend, _ Need) *Conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.workbenches) == 0 {
		return nil
	}
	i := slices.IndexFunc(s.workbenches, func(c *Conn) bool { return c.Backend == b })
	if i < 0 {
		i = len(s.workbenches) - 1
	}
	c := s.workbenches[i]
	s.workbenches = slices.Delete(s.workbenches, i, i+1)
	return c
}

// maxKeptTables is how many empty temporary tables a workbench keeps, as making one takes longer than filling it with a page.
const maxKeptTables = 64

// ProvideTable makes sure that the workbench has a temporary table with some name and definition. It does not wait for the server.
func (c *Conn) ProvideTable(name, definition string) {
	name = c.qualified(name)
	if c.tables[name] == definition {
		return
	}
	if c.tables[name] != "" {
		c.drop([]string{name})
	}
	if c.tables == nil {
		c.tables = map[string]string{}
	}
	c.tables[name] = definition
	c.Prepend("CREATE TEMPORARY TABLE " + name + " " + definition)
}

// DropTables drops some of those, without waiting.
func (c *Conn) DropTables(names []string) {
	qualified := make([]string, len(names))
	for i, name := range names {
		qualified[i] = c.qualified(name)
	}
	c.drop(qualified)
}

func (c *Conn) qualified(table string) string {
	return sqltext.QuoteName(c.Backend.Schema) + "." + table
}

func (c *Conn) drop(names []string) {
	for _, name := range names {
		delete(c.tables, name)
	}
	c.closeStatements() // which may name them
	c.Prepend("DROP TEMPORARY TABLE IF EXISTS " + strings.Join(names, ", "))
}

// Shelve gives back a workbench whose tables are empty, or that is closed.
func (c *Conn) Shelve() {
	c.StopCharging()
	s := c.Backend.Server
	s.lent.Add(-1)
	if !c.isClean() {
		c.wire.Close()
		return
	}
	if len(c.tables) > maxKeptTables {
		c.drop(slices.Collect(maps.Keys(c.tables)))
	}
	c.Flush()
	c.released = Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.workbenches = append(s.workbenches, c)
}
