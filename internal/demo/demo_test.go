package demo

import (
	"bufio"
	"bytes"
	"context"
	"database/sql"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
)

func TestTheDemoAnswersItsOwnQueriesAndCleansUp(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	output, printer := io.Pipe()
	ended := make(chan error, 1)
	go func() {
		err := Run(ctx, printer, slog.New(slog.DiscardHandler))
		printer.CloseWithError(err)
		ended <- err
	}()
	var printed string
	for lines := bufio.NewReader(output); !strings.Contains(printed, "Ctrl-C"); {
		line, err := lines.ReadString('\n')
		printed += line
		if err != nil {
			t.Fatalf("%v after %s", err, printed)
		}
	}
	find := func(pattern string) string { return regexp.MustCompile(pattern).FindStringSubmatch(printed)[1] }
	defer func() {
		stop()
		if err := <-ended; err != nil {
			t.Error(err)
		}
		if _, err := os.Stat(filepath.Dir(find(`Configuration: +(\S+)`))); err == nil {
			t.Error("the servers' folder is still there")
		}
	}()

	db, err := sql.Open("mysql", "demo:demo@tcp(127.0.0.1:"+find(`-P (\d+)`)+")/shop")
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	db.SetMaxOpenConns(1)
	for query := range strings.SplitSeq(find(`(?s)and try:(.*);`), ";") {
		if _, err := db.Exec(query); err != nil {
			t.Errorf("%s: %v", query, err)
		}
	}
	var credit string
	if err := db.QueryRow("SELECT credit FROM customers ORDER BY credit DESC LIMIT 1").Scan(&credit); err != nil || credit != "110.00" {
		t.Errorf("got the credit %s, %v", credit, err)
	}
	addShard(t, db, find(`Configuration: +(\S+)`))
	var customers, grams int
	err = db.QueryRow("SELECT (SELECT COUNT(*) FROM customers), SUM(grams) FROM parcels WHERE order_id = 4").Scan(&customers, &grams)
	if err != nil || customers != 8 || grams != 4500 {
		t.Errorf("got %d customers and %d grams, %v; the email that is taken must be refused", customers, grams, err)
	}
}

// addShard does what docs/resharding.md says.
func addShard(t *testing.T, db *sql.DB, path string) {
	text, err := os.ReadFile(path)
	if err == nil {
		err = os.WriteFile(path, bytes.Replace(text, []byte("#- "), []byte("- "), 1), 0o600)
	}
	for _, statement := range []string{"RESHARD PLAN", "RESHARD START", "RESHARD SWITCH", "RESHARD FINISH"} {
		for deadline := time.Now().Add(time.Minute); err == nil; time.Sleep(50 * time.Millisecond) {
			_, err = db.Exec(statement)
			if err == nil || !strings.Contains(err.Error(), "state copying") || time.Now().After(deadline) {
				break
			}
			err = nil
		}
	}
	var orders int
	if err == nil {
		err = db.QueryRow("SELECT COUNT(*) FROM orders").Scan(&orders)
	}
	if err != nil || orders != 18 {
		t.Errorf("after adding a shard, got %d orders, %v", orders, err)
	}
}
