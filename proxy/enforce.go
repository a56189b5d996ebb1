package proxy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"time"

	"shardgate/conf"
	"shardgate/internal/backend"
	"shardgate/internal/ddl"
	"shardgate/internal/engine"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// This file adds the foreign keys that were left out of a table, once its rule no longer has `foreign_keys: unenforced`.

// checkLeftOut returns why some key that a configuration is the first to ask for cannot be added. It changes nothing.
func (s *Server) checkLeftOut(ctx context.Context, next *conf.Config) error {
	var faults []error
	for _, file := range next.Databases {
		d := s.catalog.Current().Database(file.Name)
		for _, t := range withLeftOut(d) {
			if rule := file.Table(t.Name()); t.Rule.UnenforcedForeignKeys && (rule == nil || !rule.UnenforcedForeignKeys) {
				faults = append(faults, s.addLeftOut(ctx, d, t, true))
			}
		}
	}
	return errors.Join(faults...)
}

// enforceLeftOut adds the keys that the record asks for, and logs those that it cannot.
func (s *Server) enforceLeftOut(ctx context.Context) {
	for _, d := range s.catalog.Current().Databases {
		for _, t := range withLeftOut(d) {
			if t.Rule.UnenforcedForeignKeys {
				continue
			}
			err := s.addLeftOut(ctx, d, t, false)
			now := s.catalog.Current().Database(d.Name).Table(t.Name())
			if err != nil && ddl.AddingLeftOut(now, now.LeftOut) != "" { // or another proxy has added them
				s.log.Warn("foreign keys are still not enforced; reload to try again", "reason", err)
			}
		}
	}
}

// enforceLeftOutAtStart is for a file that has been edited while no proxy ran.
func (s *Server) enforceLeftOutAtStart(ctx context.Context) {
	s.reloading.Lock()
	s.enforceLeftOut(ctx)
	s.reloading.Unlock()
	<-ctx.Done()
}

// withLeftOut returns the tables that have such keys. d may be nil.
func withLeftOut(d *schema.Database) (tables []*schema.Table) {
	if d == nil {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(d.Tables)) {
		if t := d.Tables[name]; t.LeftOut != nil {
			tables = append(tables, t)
		}
	}
	return tables
}

func (s *Server) addLeftOut(ctx context.Context, d *schema.Database, t *schema.Table, onlyProves bool) error {
	sql := ddl.AddingLeftOut(t, t.LeftOut)
	if sql == "" {
		return nil
	}
	err := s.alterAsProxy(ctx, d.Name, sql, onlyProves)
	if err != nil {
		return fmt.Errorf("table %s.%s cannot get the foreign keys that were left out, by %s: %w", d.Name, t.Name(), sql, err)
	}
	return nil
}

// lockPatience is how long the proxy's own ALTER TABLE waits for the transactions that use its tables.
const lockPatience = time.Minute

// alterAsProxy runs ALTER TABLE in a session that has no client.
func (s *Server) alterAsProxy(ctx context.Context, database, sql string, onlyProves bool) error {
	socket, other := net.Pipe()
	_ = other.Close() // the statement's reply is its error
	c := s.newClient(socket)
	defer c.job.Memory.Close()
	defer c.conn.Close()
	defer c.release()
	const utf8mb4 = 45
	c.dialect, c.session.User, c.session.Database = s.catalog.Profile().Dialect, &conf.User{Name: "shardgate"}, database
	c.initialSettings = s.catalog.SessionFor(wire.Login{Collation: utf8mb4, Database: database}).
		With(map[string]string{"foreign_key_checks": "1", "lock_wait_timeout": fmt.Sprint(lockPatience.Seconds())})
	c.resetSession()
	c.session.OnlyProvesKeys = onlyProves
	defer context.AfterFunc(ctx, func() { c.job.Tx.Interrupt(xa.ErrKilled) })()
	err := c.text.Read([]byte(sql), c.currentDialect())
	if err != nil {
		return err
	}
	return c.engine.Run(engine.Statement{Text: &c.text, Database: database}, backend.Now())
}
