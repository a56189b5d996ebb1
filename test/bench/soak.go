package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"shardgate/internal/sandbox"
)

// soakWork is what its clients do. Some vanish at a random moment of that, and all do at the end.
var soakWork = [][]string{
	{"SELECT * FROM accounts WHERE id = %d"},
	{"SELECT * FROM accounts WHERE id > %d ORDER BY balance LIMIT 20"},
	{"BEGIN", "UPDATE accounts SET balance = balance + 1 WHERE id = %d", "UPDATE accounts SET balance = balance - 1 WHERE id = %d + 1", "COMMIT"},
	{"SELECT a.id FROM accounts a JOIN accounts b ON b.id = a.id + 1 WHERE a.id = %d"},
	{"SET @v = %d", "PREPARE s FROM 'SELECT * FROM accounts WHERE id = ?'", "EXECUTE s USING @v"},
	{"DO GET_LOCK('soak%d', 0)", "CREATE TEMPORARY TABLE mine (id INT)", "DROP TABLE mine"},
	{"SELECT id AS name%d, REPEAT('x', 5000) FROM accounts"},
}

func soak(ctx context.Context, r *rig) error {
	if err := r.openAccounts(ctx, "bench"); err != nil {
		return err
	}
	e, err := r.shardgate(ctx, "")
	if err != nil {
		return err
	}
	defer e.process.Kill()
	goroutines, err := e.metric("go_goroutines")
	if err != nil {
		return err
	}
	var statements, vanished atomic.Int64
	running, stop := context.WithTimeout(ctx, *soakFor)
	defer stop()
	var clients errgroup.Group
	for i := range uint64(16) {
		clients.Go(func() error {
			for random := rand.New(rand.NewPCG(1, i)); running.Err() == nil; vanished.Add(1) {
				n, err := r.visit(running, e, random)
				statements.Add(n)
				if err != nil {
					return err
				}
			}
			return nil
		})
	}
	var quarters [4][]float64
	for start := time.Now(); running.Err() == nil && err == nil; time.Sleep(*soakFor / 100) {
		var megabytes float64
		megabytes, err = e.residentMegabytes()
		quarter := &quarters[min(3, 4*time.Since(start) / *soakFor)]
		*quarter = append(*quarter, megabytes)
	}
	if err = errors.Join(err, clients.Wait()); err != nil {
		return err
	}
	leaks, err := r.leaks(ctx, e, goroutines)
	fmt.Printf("\nA mixed run of %v: %d statements, %d clients that vanished; resident MB by quarter %.0f, %.0f, %.0f, %.0f; leaked: %v\n",
		*soakFor, statements.Load(), vanished.Load(), median(quarters[0]), median(quarters[1]), median(quarters[2]), median(quarters[3]), leaks)
	r.require(median(quarters[3]) < 1.1*median(quarters[1]) && len(leaks) == 0, "the mixed run has grown or leaked")
	return err
}

// visit works until it drops its connection, most often in the middle of a statement.
func (r *rig) visit(ctx context.Context, e *endpoint, random *rand.Rand) (statements int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(random.Int64N(int64(2*time.Second))))
	end, _ := ctx.Deadline() // a dial can time out just before ctx says so
	defer cancel()
	s := r.session(ctx, e)
	for s.err == nil {
		id := strconv.Itoa(random.IntN(399))
		for _, sql := range soakWork[random.IntN(len(soakWork))] {
			s.run("%s", strings.ReplaceAll(sql, "%d", id))
			statements++
		}
		if s.err == nil && random.IntN(20) == 0 {
			_, s.err = s.conn.ExecContext(ctx, "SELECT balance FROM accounts WHERE id = ?", id)
		}
	}
	err = s.close()
	if !time.Now().Before(end) || strings.Contains(err.Error(), "Error 1213") {
		return statements, nil
	}
	return statements, err
}

// leaks returns what is still left some seconds after the last client.
func (r *rig) leaks(ctx context.Context, e *endpoint, goroutines float64) (leaks map[string]float64, err error) {
	read := func(name string) float64 {
		value, unread := e.metric(name)
		err = errors.Join(err, unread)
		return value
	}
	ask := func(query string) (value float64) {
		err = errors.Join(err, r.server.Root.QueryRowContext(ctx, query).Scan(&value))
		return value
	}
	const controls = 16 // the proxy's own connections, which have a goroutine each, and its workbenches
	server := `{server="` + r.server.Addr() + `"}`
	for range 20 {
		time.Sleep(500 * time.Millisecond)
		open := read("shardgate_pool_open_connections" + server)
		leaks = map[string]float64{
			"goroutines": read("go_goroutines") - goroutines - controls, "clients": read("shardgate_client_connections"),
			"lent connections":    open - read("shardgate_pool_idle_connections"+server),
			"backend connections": ask("SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE USER = '"+sandbox.User+"'") - open - controls,
			"transactions":        ask("SELECT COUNT(*) FROM information_schema.INNODB_TRX"),
			"running statements":  ask("SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE INFO IS NOT NULL AND TIME > 1"),
			"prepared statements": float64(r.preparedStatements(ctx)) - 100*open,
		}
		maps.DeleteFunc(leaks, func(_ string, n float64) bool { return n <= 0 })
		if len(leaks) == 0 {
			break
		}
	}
	return leaks, err
}

func (r *rig) preparedStatements(ctx context.Context) (n int) {
	if r.server.Root.QueryRowContext(ctx, "SHOW GLOBAL STATUS LIKE 'Prepared_stmt_count'").Scan(new(string), &n) != nil {
		return math.MaxInt32
	}
	return n
}
