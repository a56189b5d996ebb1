package main

import (
	"bufio"
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"shardgate/internal/sandbox"
)

const (
	sysbenchRows = 100_000
	manyThreads  = 16
	mallocs      = "go_memstats_mallocs_total"
)

// A load works an endpoint for a while. It calls begin once it has logged in.
type load func(ctx context.Context, e *endpoint, begin func()) (operations, perSecond float64, err error)

// A trial is a load on an endpoint.
type trial struct {
	*endpoint
	load load
}

// A cost has the medians of a trial's runs. All but the rate are of the endpoint's process, for one operation.
type cost struct{ perSecond, micros, allocations float64 }

// interleave runs the trials in turn, again and again.
func interleave(ctx context.Context, rounds int, trials ...trial) ([]cost, error) {
	runs := make([]struct{ perSecond, micros, allocations []float64 }, len(trials))
	for range rounds {
		for i, t := range trials {
			c, err := t.run(ctx)
			if err != nil {
				return nil, fmt.Errorf("on %s: %w", t.name, err)
			}
			r := &runs[i]
			r.perSecond, r.micros, r.allocations = append(r.perSecond, c.perSecond), append(r.micros, c.micros), append(r.allocations, c.allocations)
		}
	}
	costs := make([]cost, len(trials))
	for i, r := range runs {
		costs[i] = cost{median(r.perSecond), median(r.micros), median(r.allocations)}
	}
	return costs, nil
}

func (t trial) run(ctx context.Context) (cost, error) {
	var cpuBefore float64
	var errBefore error
	mallocsBefore, errMetric := t.metric(mallocs)
	operations, perSecond, errLoad := t.load(ctx, t.endpoint, func() { cpuBefore, errBefore = t.cpuSeconds() })
	cpuAfter, errAfter := t.cpuSeconds()
	mallocsAfter, errAgain := t.metric(mallocs)
	return cost{perSecond, 1e6 * (cpuAfter - cpuBefore) / operations, (mallocsAfter - mallocsBefore) / operations},
		errors.Join(errMetric, errBefore, errLoad, errAfter, errAgain)
}

// loadSysbench makes sysbench's table anew behind each endpoint.
func (r *rig) loadSysbench(ctx context.Context, endpoints ...*endpoint) error {
	for _, e := range endpoints {
		for _, step := range []string{"cleanup", "prepare"} {
			command, err := r.sysbenchCommand(ctx, e, "oltp_point_select", step)
			if err != nil {
				return err
			}
			if output, err := command.CombinedOutput(); err != nil {
				return fmt.Errorf("sysbench on %s: %w\n%s", e.name, err, output)
			}
		}
	}
	return nil
}

// sysbench returns the load of one of its scripts, whose operations are that script's events.
func (r *rig) sysbench(script string, threads int, options ...string) load {
	return func(ctx context.Context, e *endpoint, begin func()) (operations, perSecond float64, err error) {
		command, err := r.sysbenchCommand(ctx, e,
			append([]string{script, "run", fmt.Sprint("--threads=", threads), fmt.Sprint("--time=", *seconds)}, options...)...)
		if err != nil {
			return 0, 0, err
		}
		pipe, err := command.StdoutPipe()
		command.Stderr = command.Stdout
		if err == nil {
			err = command.Start()
		}
		if err != nil {
			return 0, 0, err
		}
		var output []byte
		for lines := bufio.NewScanner(pipe); lines.Scan(); {
			output = fmt.Appendln(output, lines.Text())
			if bytes.HasPrefix(lines.Bytes(), []byte("Threads started")) {
				begin()
			}
		}
		if err := command.Wait(); err != nil {
			return 0, 0, fmt.Errorf("sysbench: %w\n%s", err, output)
		}
		operations, errCount := findNumber(output, `transactions:\s+(\d+)`)
		perSecond, errRate := findNumber(output, `transactions:\s+\d+\s+\(([\d.]+) per sec`)
		return operations, perSecond, errors.Join(errCount, errRate)
	}
}

func (r *rig) sysbenchCommand(ctx context.Context, e *endpoint, args ...string) (*exec.Cmd, error) {
	certificate, errCertificate := os.ReadFile(r.box.CertificateFile())
	key, errKey := os.ReadFile(r.box.KeyFile())
	err := errors.Join(errCertificate, errKey)
	// The password is in a file, as a command line is for all to see. For TLS, sysbench insists on the other three.
	for name, content := range map[string][]byte{
		"sysbench.conf": []byte("mysql-password=" + r.box.Password + "\n"), "cacert.pem": certificate, "client-cert.pem": certificate, "client-key.pem": key,
	} {
		err = errors.Join(err, os.WriteFile(filepath.Join(r.box.Dir, name), content, 0o600))
	}
	command := exec.CommandContext(ctx, "sysbench", append([]string{
		"--config-file=sysbench.conf", "--mysql-host=127.0.0.1", fmt.Sprint("--mysql-port=", e.port), "--mysql-user=" + sandbox.User,
		"--mysql-db=bench", fmt.Sprint("--table-size=", sysbenchRows), "--rand-type=uniform",
	}, args...)...)
	command.Dir = r.box.Dir
	return command, err
}

// driven returns the load of go-sql-driver on 16 connections. query makes each statement, which must return rows.
func (r *rig) driven(query func() (text string, args []any)) load {
	return r.drivenBy(manyThreads, func(ctx context.Context, conn *sql.Conn) error {
		text, args := query()
		return needRows(conn.QueryContext(ctx, text, args...))
	})
}

// drivenBy returns the load of some connections that each repeat an operation.
func (r *rig) drivenBy(connections int, operate func(context.Context, *sql.Conn) error) load {
	return func(ctx context.Context, e *endpoint, begin func()) (operations, perSecond float64, err error) {
		var sessions []*session
		for range connections {
			s := r.session(ctx, e)
			defer s.close()
			sessions = append(sessions, s)
			if s.err != nil {
				return 0, 0, s.err
			}
		}
		begin()
		var count atomic.Int64
		var clients errgroup.Group
		start := time.Now()
		for _, s := range sessions {
			clients.Go(func() (err error) {
				for ; err == nil && time.Since(start).Seconds() < float64(*seconds); count.Add(1) {
					err = operate(context.WithoutCancel(ctx), s.conn)
				}
				return err
			})
		}
		err = clients.Wait()
		return float64(count.Load()), float64(count.Load()) / time.Since(start).Seconds(), err
	}
}

func needRows(rows *sql.Rows, err error) error {
	if err != nil {
		return err
	}
	if !rows.Next() {
		err = sql.ErrNoRows
	}
	return errors.Join(err, rows.Err(), rows.Close())
}

func anyID(rows int) int { return 1 + rand.IntN(rows) }
