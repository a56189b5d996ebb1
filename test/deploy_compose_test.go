//go:build deploy

package test

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"shardgate/internal/sandbox"
)

type composeService struct {
	Command     []string
	Environment map[string]string
	Volumes     []struct{ Type, Source, Target string }
	Ports       []struct {
		HostIP string `json:"host_ip"`
	}
	Healthcheck struct{ Test []string }
}

// mounted returns the file that the container sees at a path, or under it.
func (s composeService) mounted(t *testing.T, target string) string {
	t.Helper()
	for _, volume := range s.Volumes {
		if volume.Type == "bind" && strings.HasPrefix(volume.Target, target) {
			return volume.Source
		}
	}
	t.Fatalf("nothing is mounted at %s", target)
	return ""
}

// variables returns the service's environment, with the sandbox's addresses.
func (s composeService) variables(addresses *strings.Replacer) (variables []string) {
	for name, value := range s.Environment {
		variables = append(variables, name+"="+addresses.Replace(value))
	}
	return variables
}

// composePasswords have characters that SQL and the shell would take for their own.
func composePasswords() (variables []string) {
	for _, name := range []string{"ROOT", "DB", "REPLICATION", "APP", "OPS"} {
		variables = append(variables, name+"_PASSWORD="+rand.Text()+`'\ &`)
	}
	return variables
}

func composeConfig(t *testing.T) []string {
	home, err := os.UserHomeDir()
	must(t, err)
	return []string{filepath.Join(home, ".cache/shardgate/docker-compose-5/bin/docker-compose"), "--env-file", os.DevNull, "config", "--format", "json"}
}

func composeServices(t *testing.T) map[string]composeService {
	var project struct{ Services map[string]composeService }
	must(t, json.Unmarshal([]byte(outputIn(t, "..", composePasswords(), composeConfig(t)...)), &project))
	return project.Services
}

func TestDeployComposeFile(t *testing.T) {
	t.Parallel()
	services := composeServices(t)
	equal(t, len(services), 6)
	for name, service := range services {
		if service.Healthcheck.Test == nil && (name != "shardgate" || !strings.Contains(repositoryFile(t, "Dockerfile"), "\nHEALTHCHECK ")) {
			t.Errorf("%s has no health check", name)
		}
		for _, port := range service.Ports {
			equal(t, port.HostIP, "127.0.0.1")
		}
		for _, volume := range service.Volumes {
			if _, err := os.Stat(volume.Source); volume.Type == "bind" && err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
	for _, variable := range composePasswords() {
		name, _, _ := strings.Cut(variable, "=")
		output, err := commandIn("..", append(composePasswords(), name+"="), composeConfig(t)...).CombinedOutput()
		if err == nil || !strings.Contains(string(output), name) {
			t.Errorf("without %s: got %v, %.200s", name, err, output)
		}
	}
}

// A stack is the compose file's services as processes on loopback.
type stack struct {
	*testing.T
	services  map[string]composeService
	servers   map[string]*sandbox.Server
	addresses []string // pairs of an address in the files and its stand-in
	clientDir string
	listen    string
}

func (s *stack) replacer() *strings.Replacer { return strings.NewReplacer(s.addresses...) }

// localCopy writes a file with the sandbox's addresses into dir.
func (s *stack) localCopy(path, dir string) string {
	text, err := os.ReadFile(path)
	must(s.T, err)
	path = filepath.Join(dir, filepath.Base(path))
	must(s.T, os.WriteFile(path, []byte(s.replacer().Replace(string(text))), 0o600))
	return path
}

// inContainer runs a command with a MySQL service's environment, aimed at its server.
func (s *stack) inContainer(name string, words ...string) error {
	server := s.servers[name]
	variables := append(s.services[name].variables(s.replacer()),
		"PATH="+s.clientDir+":"+os.Getenv("PATH"), "MYSQL_UNIX_PORT="+server.Socket(), fmt.Sprint("MYSQL_TCP_PORT=", server.Port))
	if output, err := commandIn("", variables, words...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %s: %w\n%s", name, words, err, output)
	}
	return nil
}

func (s *stack) health(name string) error {
	check := s.services[name].Healthcheck.Test
	return s.inContainer(name, check[1], s.services[name].mounted(s.T, check[2]))
}

// startMySQL takes the image's steps: a root account, the script, a restart.
func (s *stack) startMySQL(box *sandbox.Sandbox, names ...string) {
	var group errgroup.Group
	servers := make([]*sandbox.Server, len(names))
	for i, name := range names {
		group.Go(func() (err error) {
			servers[i], err = box.Start(s.Context(), s.services[name].Command...)
			return err
		})
	}
	must(s.T, group.Wait())
	for i, name := range names {
		service, server := s.services[name], servers[i]
		s.Cleanup(server.Kill)
		s.servers[name], s.addresses = server, append(s.addresses, name+":3306", server.Addr())
		password := strings.NewReplacer(`\`, `\\`, `'`, `''`).Replace(service.Environment["MYSQL_ROOT_PASSWORD"])
		_, err := server.Root.Exec("CREATE USER root@localhost IDENTIFIED BY '" + password + "'; GRANT ALL ON *.* TO root@localhost WITH GRANT OPTION")
		must(s.T, err)
		mentions(s.T, s.health(name), "ERROR ")
		must(s.T, s.inContainer(name, service.mounted(s.T, "/docker-entrypoint-initdb.d/")))
		group.Go(func() error { return server.Restart(s.Context()) })
	}
	must(s.T, group.Wait())
	for _, name := range names {
		eventually(s.T, func() error { return s.health(name) })
	}
}

// checkShardKeyExamples plans the manual's statements, whose tables are the compose setup's.
func checkShardKeyExamples(t *testing.T, app *client) {
	examples := regexp.MustCompile("(?m)^\\| `(SELECT .*)` \\| (\\w+)").FindAllStringSubmatch(repositoryFile(t, "docs/shard-keys.md"), -1)
	equal(t, len(examples) > 0, true)
	for _, example := range examples {
		if route := app.text("EXPLAIN ROUTE " + example[1]); !strings.HasPrefix(route, example[2]) {
			t.Errorf("%s: got %q; want %s", example[1], route, example[2])
		}
	}
}

func (s *stack) startProxy() {
	dir, service, web := s.TempDir(), s.services["shardgate"], freeAddress(s.T)
	s.listen = freeAddress(s.T)
	s.addresses = append(s.addresses, "0.0.0.0:3307", s.listen, "0.0.0.0:9307", web, "shardgate:9307", web)
	config := s.localCopy(filepath.Join(service.mounted(s.T, "/etc/shardgate"), "shardgate.yaml"), dir)
	binary, variables := filepath.Join(dir, "shardgate"), service.variables(s.replacer())
	outputIn(s.T, "..", nil, "go", "build", "-o", binary, "./cmd/shardgate")
	if report := outputIn(s.T, dir, variables, binary, "check", "--config", config); strings.Contains(report, "warning:") {
		s.Error(report)
	}
	startDaemon(s.T, commandIn(dir, variables, binary, "serve", "--config", config), "http://"+web+"/readyz")
}

func (s *stack) connect(user string) *client {
	password := s.services["shardgate"].Environment[strings.ToUpper(user)+"_PASSWORD"]
	return connect(s.T, user+":"+password+"@tcp("+s.listen+")/shop")
}

// checkLosesNothing holds back a shard's replica, and sees that a write then waits for it, unseen.
func (s *stack) checkLosesNothing(shard string, app *client, customer int) {
	primary, replica := root(s.T, s.servers[shard]), root(s.T, s.servers[shard+"-replica"])
	primary.expect("AFTER_SYNC 4294967295 1", "SELECT @@rpl_semi_sync_source_wait_point, @@rpl_semi_sync_source_timeout, @@rpl_semi_sync_source_wait_no_replica")
	visits := fmt.Sprintf("SELECT visits FROM %s.customers WHERE id = %d", s.services[shard].Environment["SHARD_DATABASE"], customer)
	replica.exec("STOP REPLICA IO_THREAD")
	reply := app.start(fmt.Sprint("UPDATE customers SET visits = 7 WHERE id = ", customer))
	primary.sees("1", "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE INFO LIKE 'UPDATE%visits%' AND TIME >= 2")
	primary.expect("0", visits)
	equal(s.T, len(reply), 0)
	replica.exec("START REPLICA IO_THREAD")
	must(s.T, <-reply)
	replica.sees("7", visits)
	primary.expect("Rpl_semi_sync_source_no_tx 0", "SHOW GLOBAL STATUS LIKE 'Rpl_semi_sync_source_no_tx'")
}

func TestDeployStack(t *testing.T) {
	t.Parallel()
	program, err := sandbox.MySQL.Find()
	must(t, err)
	s := &stack{T: t, services: composeServices(t), servers: map[string]*sandbox.Server{}, clientDir: filepath.Join(filepath.Dir(program), "../bin")}
	s.startMySQL(sites[0].start(t).box, "s0", "s1") // which must be healthy before their replicas start
	s.startMySQL(sites[0].start(t).box, "s0-replica", "s1-replica")
	s.startProxy()

	app := s.connect("app")
	app.exec("CREATE TABLE customers (id INT PRIMARY KEY, visits INT)", "INSERT INTO customers VALUES (2, 0), (3, 0)",
		"CREATE TABLE orders (id INT PRIMARY KEY, customer_id INT, referrer_id INT, total INT)", "CREATE TABLE order_items (id INT PRIMARY KEY, order_id INT)",
		"INSERT INTO orders VALUES (3, 2, 3, 0), (2, 3, 2, 0)")
	checkShardKeyExamples(t, app)
	// Only a replica's server id ends in 1.
	app.sees("11", "SELECT @@server_id FROM customers WHERE id = 2")
	app.sees("21", "SELECT @@server_id FROM customers WHERE id = 3")
	equal(t, len(strings.Split(s.connect("ops").text("SHOW SHARDS"), "; ")), 4)
	s.checkLosesNothing("s0", app, 2)
	s.checkLosesNothing("s1", app, 3)

	prometheus := s.startPrometheus()
	traffic := func() {
		app.exec("SELECT 1", "SELECT * FROM customers WHERE id = 2", "SELECT * FROM customers ORDER BY id",
			"SELECT COUNT(*) FROM customers JOIN orders USING (id)", "UPDATE customers SET visits = visits + 1")
	}
	prometheus.checkDashboard(traffic)
	prometheus.checkAlertInputs()

	// A stopped replica fails its health check, and a dead one raises its alert.
	_, err = s.servers["s1-replica"].Root.Exec("STOP REPLICA SQL_THREAD")
	must(t, err)
	mentions(t, s.health("s1-replica"), "exit status 1")
	s.servers["s1-replica"].Kill()
	prometheus.awaitData(`ALERTS{alertname="ShardgateBackendDown", shard="s1"}`)
	s.servers["s0"].Kill()
	prometheus.awaitData(`ALERTS{alertname="ShardgateNoPrimary", shard="s0"}`)
}
