// Command generate reads, from a server, the weight tables that do not exist yet.
// It leaves the others alone, since stored rows depend on them.
package main

import (
	"bytes"
	"compress/gzip"
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"strings"

	"shardgate/internal/sandbox"
)

var collations = map[sandbox.Flavor][]string{
	sandbox.MySQL: {
		"ascii_general_ci", "gbk_chinese_ci", "latin1_bin", "latin1_general_ci", "latin1_general_cs", "latin1_swedish_ci",
		"utf8mb4_0900_ai_ci", "utf8mb4_general_ci", "utf8mb4_unicode_520_ci", "utf8mb4_unicode_ci",
	},
	sandbox.MariaDB: {"utf8mb4_uca1400_ai_ci"},
}

var allKeys = flag.String("allkeys", "allkeys.txt", "Unicode's default collation table, which lists the contractions of MariaDB's uca1400")

func main() {
	flag.Parse()
	for flavor, names := range collations {
		if err := generate(context.Background(), flavor, names); err != nil {
			log.Fatal(err)
		}
	}
}

func generate(ctx context.Context, flavor sandbox.Flavor, names []string) error {
	box, err := sandbox.New(ctx, flavor)
	if err != nil {
		return err
	}
	defer box.Close()
	server, err := box.Start(ctx)
	if err != nil {
		return err
	}
	for _, name := range names {
		path := "tables/" + name + ".txt.gz"
		if _, err := os.Stat(path); err == nil {
			continue
		}
		var packed bytes.Buffer
		table := gzip.NewWriter(&packed)
		err := writeRuns(ctx, table, server.Root, name)
		if err == nil && strings.Contains(name, "uca1400") {
			err = writeContractions(ctx, table, server.Root, name)
		}
		if err := errors.Join(err, table.Close()); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		if err := os.WriteFile(path, packed.Bytes(), 0o644); err != nil {
			return err
		}
	}
	return nil
}

// everyWeight lists the characters that survive a trip through the character set.
const everyWeight = `
WITH RECURSIVE d (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM d WHERE n < 255),
  codes (code) AS (SELECT a.n * 65536 + b.n * 256 + c.n FROM d a, d b, d c WHERE a.n <= 16),
  chars (code, ch) AS (SELECT code, CONVERT(UNHEX(LPAD(HEX(code), 8, '0')) USING utf32) FROM codes WHERE code NOT BETWEEN 55296 AND 57343)
SELECT code, WEIGHT_STRING(CONVERT(ch USING %[1]s) COLLATE %[2]s) FROM chars
WHERE HEX(CONVERT(CONVERT(ch USING %[1]s) USING utf32)) = HEX(ch) ORDER BY code`

type run struct {
	first, last int
	step        byte
	weight      []byte
}

func writeRuns(ctx context.Context, out io.Writer, db *sql.DB, collation string) error {
	charset, _, _ := strings.Cut(collation, "_")
	rows, err := db.QueryContext(ctx, fmt.Sprintf(everyWeight, charset, collation))
	if err != nil {
		return err
	}
	defer rows.Close()
	var runs []run
	for rows.Next() {
		var code int
		var weight []byte
		if err := rows.Scan(&code, &weight); err != nil {
			return err
		}
		if len(runs) == 0 || !runs[len(runs)-1].extend(code, weight) {
			runs = append(runs, run{first: code, last: code, weight: weight})
		}
	}
	for _, r := range runs {
		if _, err := fmt.Fprintf(out, "%x %x %x %x\n", r.first, r.last, r.step, r.weight); err != nil {
			return err
		}
	}
	return rows.Err()
}

func (r *run) extend(code int, weight []byte) bool {
	end := len(weight) - 1
	if code != r.last+1 || len(weight) != len(r.weight) || end >= 0 && !bytes.Equal(weight[:end], r.weight[:end]) {
		return false
	}
	if end >= 0 && r.first == r.last {
		r.step = weight[end] - r.weight[end]
	}
	if end >= 0 && weight[end] != r.weight[end]+r.step*byte(code-r.first) {
		return false
	}
	r.last = code
	return true
}
