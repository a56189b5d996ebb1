// Package madeup has shards that answer from a script, for quick tests of logic. The tests in package test use real ones.
package madeup

import (
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/wire"
)

// Reply is a server's answer to a query.
type Reply struct {
	Columns []wire.Column
	Rows    []string // each with spaces between its values, of which "NULL" is NULL
	OK      wire.OK  // ends the reply
	Err     error    // ends it instead, after any rows
	HangsUp bool
}

// Script answers the queries of all shards. It is called for one at a time.
type Script func(shard int, sql string) Reply

// Servers are some made-up shards.
type Servers struct {
	Conns []*backend.Conn

	mu     sync.Mutex
	script Script
	heard  [][]string // by shard
}

// Serve starts n shards, which last for as long as the test.
func Serve(t testing.TB, n int, script Script) *Servers {
	s := &Servers{script: script, heard: make([][]string, n)}
	for shard := range n {
		near, far := socketPair(t)
		s.Conns = append(s.Conns, backend.StandIn(shard, near))
		go s.answer(shard, wire.NewConn(far, 1<<20))
	}
	return s
}

func socketPair(t testing.TB) (near, far net.Conn) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	if near, err = net.Dial("tcp", listener.Addr().String()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = near.Close() })
	if far, err = listener.Accept(); err != nil {
		t.Fatal(err)
	}
	return near, far
}

// Heard returns the queries that each shard has been sent, joined by semicolons.
func (s *Servers) Heard() (all []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, queries := range s.heard {
		all = append(all, strings.Join(queries, "; "))
	}
	return all
}

func (s *Servers) answer(shard int, conn *wire.Conn) {
	defer conn.Close()
	for conn.Flush() == nil {
		conn.ExpectSequence(0)
		command, err := conn.ReadPacket()
		if err != nil {
			return
		}
		s.mu.Lock()
		s.heard[shard] = append(s.heard[shard], string(command[1:]))
		reply := s.script(shard, string(command[1:]))
		s.mu.Unlock()
		if reply.HangsUp {
			return
		}
		reply.write(conn)
	}
}

// write leaves faults to the next Flush.
func (r Reply) write(conn *wire.Conn) {
	if r.Columns != nil {
		_, _ = conn.WriteColumnCount(len(r.Columns)), conn.WriteColumns(r.Columns, 0)
	}
	for _, row := range r.Rows {
		var cells []wire.Value
		for _, text := range strings.Fields(row) {
			cells = append(cells, wire.Value{Data: []byte(text), Null: text == "NULL"})
		}
		_ = conn.WriteRow(wire.AppendRow(nil, cells, false))
	}
	switch {
	case r.Err != nil:
		_ = conn.WriteError(wire.AsError(r.Err))
	case r.Columns != nil:
		_ = conn.WriteEOF(r.OK.Warnings, r.OK.Status)
	default:
		_ = conn.WriteOK(r.OK)
	}
}

// Columns returns a column for each letter: i for an integer, d for a DECIMAL with two decimals, f for a DOUBLE and b for bytes.
func Columns(letters string) (columns []wire.Column) {
	kinds := map[rune]wire.Column{
		'i': {Type: mysql.MYSQL_TYPE_LONGLONG},
		'd': {Type: mysql.MYSQL_TYPE_NEWDECIMAL, Decimals: 2},
		'f': {Type: mysql.MYSQL_TYPE_DOUBLE, Decimals: wire.AllDigits},
		'b': {Type: mysql.MYSQL_TYPE_VAR_STRING},
	}
	for _, letter := range letters {
		columns = append(columns, kinds[letter])
	}
	return columns
}

// Warning returns the answer to SHOW WARNINGS after one warning. Underscores in the message stay.
func Warning(code int, message string) Reply {
	return Reply{Columns: Columns("bib"), Rows: []string{fmt.Sprint("Warning ", code, " ", message)}}
}
