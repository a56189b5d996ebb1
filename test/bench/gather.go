package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"
)

const (
	orders          = 1_000_000
	customers       = orders / 20
	maxJoinExtra    = 10 // milliseconds
	maxReportFactor = 1.5

	joinQuery   = "SELECT o.id, i.line, i.quantity FROM orders o JOIN items i ON i.order_id = o.id WHERE o.customer_id = %d ORDER BY 1, 2"
	reportQuery = `SELECT status, YEAR(placed), COUNT(*), SUM(total) / COUNT(*), MAX(total) FROM orders
		GROUP BY 1, 2 HAVING SUM(total) > %d ORDER BY 1, 2`
)

// loadOrders gives each customer 20 orders of two items, on the shards and in the plain database.
func (r *rig) loadOrders(ctx context.Context) error {
	script := fmt.Sprintf(`USE bench;
		CREATE TABLE orders (id INT PRIMARY KEY AUTO_INCREMENT, customer_id INT NOT NULL, status VARCHAR(10), placed DATE, total DECIMAL(10, 2), INDEX (customer_id))
		WITH RECURSIVE d (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM d WHERE n < 999), ids AS (SELECT 1000 * a.n + b.n + 1 AS id FROM d a, d b)
		SELECT id, id DIV 5 %% %d AS customer_id, ELT(1 + CRC32(id) %% 4, 'new', 'paid', 'shipped', 'returned') AS status,
			'2020-01-01' + INTERVAL id DIV 550 DAY AS placed, CRC32(-id) %% 100000 / 100 AS total FROM ids ORDER BY id;
		CREATE TABLE items (order_id INT, line INT, quantity INT, PRIMARY KEY (order_id, line))
		SELECT id AS order_id, line, id %% 7 AS quantity FROM orders, (SELECT 1 AS line UNION SELECT 2) l ORDER BY 1, 2;
		ANALYZE TABLE orders, items`, customers)
	for i := range shards {
		for table, key := range map[string]string{"orders": "customer_id", "items": "order_id"} {
			script += fmt.Sprintf("; CREATE TABLE bench_%d.%s LIKE %[2]s; INSERT INTO bench_%[1]d.%[2]s SELECT * FROM %[2]s WHERE %s %% %d = %[1]d; ANALYZE TABLE bench_%[1]d.%[2]s", i, table, key, shards)
		}
	}
	_, err := r.server.Root.ExecContext(ctx, script)
	return err
}

// gathers compares a join across shards, and a report with HAVING, with the same on one server.
func gathers(ctx context.Context, r *rig) error {
	if err := r.loadOrders(ctx); err != nil {
		return err
	}
	e, err := r.shardgate(ctx, "")
	if err != nil {
		return err
	}
	defer e.process.Kill()
	fmt.Println("\n| Gather | Rows moved | One server, ms | shardgate, ms |\n|---|---|---|---|")
	moved, plain, proxied, errJoin := r.compareAnswers(ctx, e, "a customer's orders and their items", joinQuery, 10**rounds)
	r.require(moved == 20+40, "the join moved %.0f rows", moved)
	r.require(proxied-plain < maxJoinExtra, "the join took %.1f ms more", proxied-plain)
	moved, plain, proxied, errReport := r.compareAnswers(ctx, e, "a report with HAVING", reportQuery, slowRounds)
	r.require(moved <= 4*5*shards, "the report moved %.0f rows", moved)
	r.require(proxied/plain <= maxReportFactor, "the report took %.1f times as long", proxied/plain)
	return errors.Join(errJoin, errReport)
}

// compareAnswers returns the rows that one run moves, and the median milliseconds on the plain database and through the proxy.
func (r *rig) compareAnswers(ctx context.Context, e *endpoint, work, query string, runs int) (moved, plain, proxied float64, err error) {
	const gathered = "shardgate_gathered_rows_total"
	sessions := []*session{r.session(ctx, r.direct()), r.session(ctx, e)}
	var millis [2][]float64
	before, errBefore := e.metric(gathered)
	for run := range runs {
		var answers [2]string
		for i, s := range sessions {
			start := time.Now()
			answers[i] = s.answer(fmt.Sprintf(query, 1+run*211))
			millis[i] = append(millis[i], millisSince(start))
		}
		r.require(answers[0] == answers[1] && answers[0] != "", "%s: the answers are %q", work, answers)
	}
	after, errAfter := e.metric(gathered)
	moved, plain, proxied = (after-before)/float64(runs), median(millis[0]), median(millis[1])
	fmt.Printf("| %s | %.0f | %.1f | %.1f |\n", work, moved, plain, proxied)
	return moved, plain, proxied, errors.Join(errBefore, errAfter, sessions[0].close(), sessions[1].close())
}

func (s *session) answer(query string) string {
	if s.err != nil {
		return ""
	}
	rows, err := s.conn.QueryContext(s.ctx, query)
	s.err = err
	if err != nil {
		return ""
	}
	defer rows.Close()
	columns, err := rows.Columns()
	cells := make([]any, len(columns))
	var text strings.Builder
	for err == nil && rows.Next() {
		for i := range cells {
			cells[i] = new(sql.Null[string])
		}
		err = rows.Scan(cells...)
		for _, cell := range cells {
			if value := cell.(*sql.Null[string]); value.Valid {
				text.WriteString(value.V + " ")
			} else {
				text.WriteString("NULL ")
			}
		}
	}
	s.err = errors.Join(err, rows.Err())
	return text.String()
}
