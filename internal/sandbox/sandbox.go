// Package sandbox runs throwaway MySQL and MariaDB servers for the demo, the tests
// and the benchmark. They listen on loopback only, and live in one temporary folder.
package sandbox

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
)

// User is the account that a proxy should use. It has no SUPER.
const User = "shardgate"

// Sandbox is a set of servers of one flavor.
type Sandbox struct {
	Flavor   Flavor
	Dir      string
	Password string // of User and of the servers' administrator

	program string

	mu      sync.Mutex
	servers []*Server
}

// New finds the flavor's server program and initialises the data folder that servers are copied from.
func New(ctx context.Context, flavor Flavor) (*Sandbox, error) {
	program, err := flavor.Find()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "shardgate-")
	if err != nil {
		return nil, err
	}
	box := &Sandbox{Flavor: flavor, Dir: dir, Password: rand.Text(), program: program}
	if err := box.initialise(ctx); err != nil {
		box.Close()
		return nil, err
	}
	return box, nil
}

func (b *Sandbox) template() string { return filepath.Join(b.Dir, "template") }

// accounts runs at each start of a server, before it accepts connections.
const accounts = `SET sql_log_bin = 0;
CREATE USER IF NOT EXISTS 'sandbox'@'127.0.0.1' IDENTIFIED BY '%[1]s';
GRANT ALL ON *.* TO 'sandbox'@'127.0.0.1' WITH GRANT OPTION;
CREATE USER IF NOT EXISTS '%[2]s'@'127.0.0.1' IDENTIFIED BY '%[1]s';
DROP USER IF EXISTS 'root'@'localhost', 'root'@'127.0.0.1';
`

func (b *Sandbox) initialise(ctx context.Context) error {
	if err := os.WriteFile(filepath.Join(b.Dir, "accounts.sql"), fmt.Appendf(nil, accounts+b.Flavor.grants(), b.Password, User), 0o600); err != nil {
		return err
	}
	if err := writeCertificate(b.CertificateFile(), b.KeyFile()); err != nil {
		return err
	}
	return b.makeDataFolder(ctx, b.template())
}

func (b *Sandbox) makeDataFolder(ctx context.Context, dir string, options ...string) error {
	program, extra := b.program, []string{"--initialize-insecure"}
	if b.Flavor == MariaDB {
		var err error
		if program, err = findInstaller(b.program); err != nil {
			return err
		}
		extra = []string{"--skip-test-db", "--skip-name-resolve"}
	}
	command := exec.CommandContext(ctx, program, slices.Concat(b.storageOptions(dir), extra, options)...)
	command.Env = append(os.Environ(), "TMPDIR="+filepath.Dir(dir)) // servers that share one remove each other's files
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("initialising a data folder with %s: %w\n%s", program, err, output)
	}
	// Without this file, each copy makes a server UUID of its own.
	return os.RemoveAll(filepath.Join(dir, "auto.cnf"))
}

func (b *Sandbox) storageOptions(dataDir string) []string {
	options := []string{"--no-defaults", "--datadir=" + dataDir}
	if os.Geteuid() == 0 {
		options = append(options, "--user=root")
	}
	if b.Flavor == MariaDB {
		return append(options, "--innodb-log-file-size=32M")
	}
	return append(options, "--innodb-redo-log-capacity=32M")
}

// StartMany starts n servers at once.
func (b *Sandbox) StartMany(ctx context.Context, n int, options ...string) ([]*Server, error) {
	servers := make([]*Server, n)
	var group errgroup.Group
	for i := range servers {
		group.Go(func() (err error) {
			servers[i], err = b.Start(ctx, options...)
			return err
		})
	}
	return servers, group.Wait()
}

// Close ends every server and removes the folder.
func (b *Sandbox) Close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, server := range b.servers {
		server.Kill()
		_ = server.Root.Close() // its server is gone
	}
	_ = os.RemoveAll(b.Dir) // nothing better can be done with a folder that will not go
}
