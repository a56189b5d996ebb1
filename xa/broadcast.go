package xa

import (
	"cmp"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
)

// broadcast sends each branch its statements at once, and returns the first error.
func broadcast(branches []branch, statements func(branch) []string) (first error) {
	for _, b := range branches {
		b.conn.Post(statements(b)...)
	}
	for _, b := range branches {
		for b.conn.Busy() {
			if _, err := b.conn.Await(); first == nil {
				first = err
			}
		}
	}
	return first
}

// prepend has statements travel with each connection's next command.
func prepend(conns []*backend.Conn, statements ...string) {
	for _, conn := range conns {
		conn.Prepend(statements...)
	}
}

// confirmSent sends what has been prepended, on all the connections at once, and returns the first error.
func confirmSent(conns []*backend.Conn) (first error) {
	for _, conn := range conns {
		conn.Flush()
	}
	for _, conn := range conns {
		first = cmp.Or(first, conn.Settle())
	}
	return first
}

// askEach asks something on all the connections at once, and returns the first error.
func askEach(conns []*backend.Conn, ask func(*backend.Conn) error) error {
	switch len(conns) {
	case 0:
		return nil
	case 1:
		return ask(conns[0])
	}
	return cmp.Or(guard.Each(conns, func(_ int, conn *backend.Conn) error { return ask(conn) })...)
}

func toAll(statements ...string) func(branch) []string {
	return func(branch) []string { return statements }
}
