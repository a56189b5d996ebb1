package sandbox

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
)

// Follow makes the server a read-only replica of primary.
func (s *Server) Follow(ctx context.Context, primary *Server) error {
	_, err := s.Root.ExecContext(ctx, fmt.Sprintf(s.box.Flavor.replicate(), primary.Port, s.box.Password))
	return err
}

// CopyData kills the server and another, and replaces its data by the other's.
func (s *Server) CopyData(from *Server) error {
	s.Kill()
	from.Kill()
	data := filepath.Join(s.dir, "data")
	if err := os.RemoveAll(data); err != nil {
		return err
	}
	return os.CopyFS(data, os.DirFS(filepath.Join(from.dir, "data")))
}

// Demote makes a primary read-only.
func (s *Server) Demote(ctx context.Context) error {
	_, err := s.Root.ExecContext(ctx, "SET GLOBAL read_only = ON")
	return err
}

// AwaitReplicated returns once the server has all that primary has now.
func (s *Server) AwaitReplicated(ctx context.Context, primary *Server) error {
	ask, await := "SELECT @@global.gtid_executed", "DO WAIT_FOR_EXECUTED_GTID_SET('%s')"
	if s.box.Flavor == MariaDB {
		ask, await = "SELECT @@gtid_binlog_pos", "DO MASTER_GTID_WAIT('%s')"
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	var position string
	err := primary.Root.QueryRowContext(ctx, ask).Scan(&position)
	if err == nil {
		_, err = s.Root.ExecContext(ctx, fmt.Sprintf(await, position))
	}
	return err
}

// Promote makes a replica a primary.
func (s *Server) Promote(ctx context.Context) error {
	_, err := s.Root.ExecContext(ctx, "STOP REPLICA; RESET REPLICA ALL; SET GLOBAL read_only = OFF")
	return err
}
