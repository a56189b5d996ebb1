package sandbox

import (
	"context"
	"database/sql"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"

	"shardgate/internal/sqltext"
)

const startTimeout = 2 * time.Minute

// Server is one running server, with a binary log and GTIDs.
type Server struct {
	Port int
	Root *sql.DB // has every privilege, and takes several statements at once

	// TimeZone is that of its host from the next Restart on, in the form of TZ. Empty is this machine's.
	TimeZone string

	box     *Sandbox
	dir     string
	options []string
	process *Process
}

// Start starts a server on a free port. options are added to its command line.
func (b *Sandbox) Start(ctx context.Context, options ...string) (*Server, error) {
	dir, err := os.MkdirTemp(b.Dir, "server-")
	if err != nil {
		return nil, err
	}
	const foldsNames = "--lower-case-table-names=1" // which MySQL fixes when it makes the folder
	if b.Flavor == MySQL && slices.Contains(options, foldsNames) {
		err = b.makeDataFolder(ctx, filepath.Join(dir, "data"), foldsNames)
	} else {
		err = os.CopyFS(filepath.Join(dir, "data"), os.DirFS(b.template()))
	}
	if err != nil {
		return nil, err
	}
	port, err := FreePort()
	if err != nil {
		return nil, err
	}
	s := &Server{Port: port, box: b, dir: dir, options: options}
	config := mysql.NewConfig()
	config.User, config.Passwd, config.Net, config.Addr = "sandbox", b.Password, "tcp", s.Addr()
	config.MultiStatements, config.Logger = true, &mysql.NopLogger{}
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, err
	}
	s.Root = sql.OpenDB(connector)
	b.mu.Lock()
	b.servers = append(b.servers, s)
	b.mu.Unlock()
	return s, s.Restart(ctx)
}

// Restart starts the server again, on the same port and data, and waits until it answers.
func (s *Server) Restart(ctx context.Context) error {
	s.Kill()
	b, port, log := s.box, strconv.Itoa(s.Port), filepath.Join(s.dir, "error.log")
	options := append(b.storageOptions(filepath.Join(s.dir, "data")),
		"--bind-address=127.0.0.1", "--port="+port, "--socket="+s.Socket(), "--skip-name-resolve",
		"--tmpdir="+s.dir, "--log-error="+log, "--pid-file="+filepath.Join(s.dir, "pid"), "--init-file="+filepath.Join(b.Dir, "accounts.sql"),
		"--server-id="+port, "--log-bin=binlog", "--relay-log=relay", "--binlog-format=ROW",
		"--ssl-cert="+b.CertificateFile(), "--ssl-key="+b.KeyFile(),
		"--max-connections=1000", "--max-allowed-packet=64M")
	command := exec.Command(b.program, append(append(options, b.Flavor.options()...), s.options...)...)
	if s.TimeZone != "" {
		command.Env = append(os.Environ(), "TZ="+s.TimeZone)
	}
	var err error
	if s.process, err = StartProcess(command); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	if err := s.process.Await(ctx, s.Root.PingContext); err != nil {
		text, _ := os.ReadFile(log) // without a log, the error has to do
		return fmt.Errorf("starting %s: %w\n%s", b.program, err, text[max(0, len(text)-2000):])
	}
	return nil
}

// Kill ends the server at once, as a crash would.
func (s *Server) Kill() {
	if s.process != nil {
		s.process.Kill()
	}
}

// Process returns the server's present process.
func (s *Server) Process() *Process { return s.process }

// Addr returns the server's host and port.
func (s *Server) Addr() string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(s.Port)) }

// Socket returns the path of the server's Unix socket.
func (s *Server) Socket() string { return filepath.Join(s.dir, "socket") }

// DSN returns the address of a database for User.
func (s *Server) DSN(database string) string {
	return fmt.Sprintf("%s:%s@tcp(%s)/%s", User, s.box.Password, s.Addr(), database)
}

// CreateDatabase makes a database on which User may do everything.
func (s *Server) CreateDatabase(ctx context.Context, name string) error {
	_, err := s.Root.ExecContext(ctx, fmt.Sprintf("CREATE DATABASE %s; GRANT %s TO '%s'@'127.0.0.1'", sqltext.QuoteName(name), allOn(name), User))
	return err
}

// Hide takes back the rights that CreateDatabase gave.
func (s *Server) Hide(ctx context.Context, name string) error {
	_, err := s.Root.ExecContext(ctx, fmt.Sprintf("REVOKE %s FROM '%s'@'127.0.0.1'", allOn(name), User))
	return err
}

func allOn(database string) string {
	return "ALL ON " + strings.ReplaceAll(sqltext.QuoteName(database), "_", `\_`) + ".*"
}
