package backend

import (
	"encoding/binary"
	"unique"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/wire"
)

const (
	// maxStatements for each of 64 connections stays well under a server's default max_prepared_stmt_count.
	maxStatements     = 100
	maxStatementBytes = 8 << 10 // a longer one is closed after use
)

// Statement is a statement that a connection has prepared.
type Statement struct {
	Params, Columns []wire.Column

	id      uint32
	types   []uint16 // of the parameters that it has run with, or 0 while they were NULL
	lastUse uint64
}

// A statementKey holds all that a server resolves when it prepares.
type statementKey struct {
	shard    *Shard
	settings unique.Handle[string]
	sql      string
}

type statementCache struct {
	statements map[statementKey]*Statement
	clock      uint64
}

// Describe returns a statement's parameters and columns.
func (c *Conn) Describe(sql []byte) (*Statement, error) { return c.describe(wire.Query{SQL: sql}) }

// DescribeOnce is Describe for a statement that the connection will not run.
func (c *Conn) DescribeOnce(sql []byte) (*Statement, error) {
	return c.describe(wire.Query{SQL: sql, Once: true})
}

func (c *Conn) describe(q wire.Query) (*Statement, error) {
	if c.observer != nil && c.cached(q) == nil {
		c.observer.Asked(c.Shard, q.SQL)
	}
	s, err := c.prepare(q)
	if err == nil && !c.isWorthKeeping(q) {
		c.closeStatement(s)
	}
	return s, err
}

func (c *Conn) execute(q wire.Query) error {
	if err := checkCollations(q.Params); err != nil {
		return err
	}
	s, err := c.prepare(q)
	if err != nil {
		return err
	}
	c.scratch = wire.AppendExecute(c.scratch[:0], s.id, q.Params)
	c.command(c.scratch[0], c.scratch[1:])
	if cap(c.scratch) > maxStatementBytes {
		c.scratch = nil
	}
	if !c.isWorthKeeping(q) {
		c.closeStatement(s)
	}
	return nil
}

// isWorthKeeping counts the settings too, as a statement's key keeps them in memory.
func (c *Conn) isWorthKeeping(q wire.Query) bool {
	return !q.Once && len(q.SQL) <= maxStatementBytes && len(c.settings.ID().Value()) <= maxStatementBytes
}

func (c *Conn) prepare(q wire.Query) (*Statement, error) {
	if !c.isWorthKeeping(q) {
		return c.prepareAnew(q.SQL)
	}
	cache := &c.prepared
	cache.clock++
	if s := c.cached(q); s != nil {
		s.lastUse = cache.clock
		return s, nil
	}
	key := statementKey{c.Shard, c.settings.ID(), string(q.SQL)}
	c.makeRoom(key)
	s, err := c.prepareAnew(q.SQL)
	if err != nil {
		return nil, err
	}
	if cache.statements == nil {
		cache.statements = map[statementKey]*Statement{}
	}
	s.accepts(q.Params)
	s.lastUse, cache.statements[key] = cache.clock, s
	return s, nil
}

// cached returns the statement that the connection has for a query, or nil.
func (c *Conn) cached(q wire.Query) *Statement {
	if !c.isWorthKeeping(q) {
		return nil
	}
	s := c.prepared.statements[statementKey{c.Shard, c.settings.ID(), string(q.SQL)}]
	if s == nil || !s.accepts(q.Params) {
		return nil
	}
	return s
}

func (c *Conn) prepareAnew(sql []byte) (*Statement, error) {
	s, err := c.askToPrepare(sql)
	if wire.Code(err) == mysql.ER_MAX_PREPARED_STMT_COUNT_REACHED && len(c.prepared.statements) > 0 {
		c.closeStatements()
		return c.askToPrepare(sql)
	}
	return s, err
}

// accepts reports whether the parameters have the types that the statement has seen so far.
// MySQL keeps types from one execution to the next, which may be another session's.
func (s *Statement) accepts(params []wire.Value) bool {
	for i := range min(len(params), len(s.types)) {
		if params[i].Null {
			continue
		}
		typ := uint16(params[i].Type) | 0x100
		if s.types[i] != 0 && s.types[i] != typ {
			return false
		}
		s.types[i] = typ
	}
	return true
}

// makeRoom closes the statement with the given key or, in a full cache, the one unused for longest.
func (c *Conn) makeRoom(victim statementKey) {
	all := c.prepared.statements
	if all[victim] == nil && len(all) >= maxStatements {
		oldest := c.prepared.clock
		for key, s := range all {
			if s.lastUse < oldest {
				victim, oldest = key, s.lastUse
			}
		}
	}
	if s := all[victim]; s != nil {
		c.closeStatement(s)
		delete(all, victim)
	}
}

func (c *Conn) askToPrepare(sql []byte) (*Statement, error) {
	c.command(mysql.COM_STMT_PREPARE, sql)
	payload, err := c.first()
	if err != nil {
		return nil, err
	}
	head, err := wire.ParsePrepared(payload)
	if err != nil {
		return nil, c.fail(err)
	}
	s := &Statement{id: head.ID, types: make([]uint16, head.Params)}
	if s.Params, err = c.ReadColumns(head.Params); err != nil {
		return nil, err
	}
	s.Columns, err = c.ReadColumns(head.Columns)
	return s, err
}

func (c *Conn) closeStatement(s *Statement) {
	c.unanswered(mysql.COM_STMT_CLOSE, binary.LittleEndian.AppendUint32(nil, s.id))
}

func (c *Conn) closeStatements() {
	for _, s := range c.prepared.statements {
		c.closeStatement(s)
	}
	clear(c.prepared.statements)
}
