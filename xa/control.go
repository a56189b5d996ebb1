package xa

import (
	"context"
	"database/sql"
	"slices"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/sqltext"
)

func execAll(ctx context.Context, conn *sql.Conn, statements ...string) error {
	for _, statement := range statements {
		if _, err := conn.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

// rollBackAndClose gives back a control connection.
func rollBackAndClose(conn *sql.Conn, timeout time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	defer conn.Close()
	if err := execAll(ctx, conn, "ROLLBACK"); err != nil {
		backend.Discard(conn)
	}
}

// deleteByKey locks only the rows that it deletes. A scan would wait for others', and lock out new ones.
func deleteByKey(ctx context.Context, conn *sql.Conn, table, key string, values []any) error {
	for chunk := range slices.Chunk(values, 1000) {
		rows := sqltext.ByKey(table+" FORCE INDEX (PRIMARY)", key, slices.Repeat([]string{"?"}, len(chunk)))
		if _, err := conn.ExecContext(ctx, "DELETE "+table+" FROM "+rows, chunk...); err != nil {
			return err
		}
	}
	return nil
}
