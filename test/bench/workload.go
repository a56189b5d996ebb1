package main

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sync/errgroup"
)

//go:embed workloads
var workloadFiles embed.FS

// A workload is a folder of workloads/, whose files make its tables, add their indexes and query them.
type workload struct {
	name string
	rows int               // the files' @rows
	keys map[string]string // the shard key of each table, or "" for a global one
}

// A query is a statement of a workload, under the comment that names it.
type query struct{ name, sql string }

func workloadFile(path string) string {
	text, err := workloadFiles.ReadFile("workloads/" + path)
	if err != nil {
		panic(err) // the files are part of the program
	}
	return string(text)
}

func (w workload) queries() (queries []query) {
	for text := range strings.SplitSeq(workloadFile(w.name+"/queries.sql"), "\n\n") {
		comment, sql, _ := strings.Cut(text, "\n")
		queries = append(queries, query{strings.TrimPrefix(comment, "-- "), strings.TrimRight(sql, ";\n")})
	}
	return queries
}

func (w workload) rules() (rules []string) {
	for table, key := range w.keys {
		if key == "" {
			rules = append(rules, table+": {global: true}")
		} else {
			rules = append(rules, fmt.Sprintf("%s: {key: %s, algorithm: mod}", table, key))
		}
	}
	return rules
}

// fillShard is the script that copies a shard's rows from the plain database.
func (w workload) fillShard(shard int) string {
	var script strings.Builder
	for table, key := range w.keys {
		fmt.Fprintf(&script, "CREATE TABLE %s LIKE %s.%[1]s; INSERT INTO %[1]s SELECT * FROM %[2]s.%[1]s", table, w.name)
		if key != "" {
			fmt.Fprintf(&script, " WHERE %s %% %d = %d", key, shards, shard)
		}
		script.WriteString(";")
	}
	return script.String()
}

// finish is the script that adds the indexes, which is quicker once the rows are there, and takes fresh statistics.
func (w workload) finish() string {
	script := workloadFile(w.name + "/indexes.sql")
	for table := range w.keys {
		script += "ANALYZE TABLE " + table + ";"
	}
	return script
}

// serveWorkload loads a workload into a plain database and into shards, and starts a proxy with default settings on those.
func (r *rig) serveWorkload(ctx context.Context, w workload) (plain, proxied *endpoint, err error) {
	if _, err := r.server.Root.ExecContext(ctx, "DROP DATABASE IF EXISTS "+w.name); err != nil {
		return nil, nil, err
	}
	if err := errors.Join(r.server.CreateDatabase(ctx, w.name), r.recreate(ctx, w.name, shards)); err != nil {
		return nil, nil, err
	}
	if err := r.loadWorkload(ctx, w); err != nil {
		return nil, nil, fmt.Errorf("loading %s: %w", w.name, err)
	}
	plain = r.direct()
	plain.database = w.name
	proxied, err = r.serve(ctx, "", r.layout(w.name, shards, w.rules()...))
	return plain, proxied, err
}

func (r *rig) loadWorkload(ctx context.Context, w workload) error {
	run := func(database, script string) error {
		_, err := r.server.Root.ExecContext(ctx, "USE "+database+"; SET sql_log_bin = 0;"+script+"SET sql_log_bin = 1; USE bench")
		return err
	}
	tables := fmt.Sprintf("SET @rows = %d;\n%s%sDROP TEMPORARY TABLE numbers;", w.rows, workloadFile("numbers.sql"), workloadFile(w.name+"/tables.sql"))
	if err := run(w.name, tables); err != nil {
		return err
	}
	var group errgroup.Group
	for i := range shards {
		group.Go(func() error { return run(fmt.Sprint(w.name, "_", i), w.fillShard(i)+w.finish()) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return run(w.name, w.finish())
}
