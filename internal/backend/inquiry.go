package backend

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

const (
	inquiryTimeout = 3 * time.Second

	// controlPatience is how long a question that cannot wait gives the control pool, which may be full or silent itself.
	controlPatience = 500 * time.Millisecond
)

// A peerState is what a server says of one of its connections.
type peerState uint8

const (
	unknown peerState = iota // it could not be asked
	gone
	idle // it waits for the proxy: for a request, or for room to write a reply
	atWork
)

// A finding is a question about a stall, and then the answer.
type finding struct {
	stall      *stall // for the watch alone
	peer       *peer
	killIfIdle bool
	state      peerState
}

// investigate fills in the findings. Each account is asked about its own connections, which needs no privilege.
func (s *Server) investigate(findings []finding) {
	byAccount := map[*account][]*finding{}
	for i := range findings {
		a := findings[i].peer.account
		byAccount[a] = append(byAccount[a], &findings[i])
	}
	for a, findings := range byAccount {
		ctx, cancel := context.WithTimeout(context.Background(), inquiryTimeout)
		_ = s.liveControl(ctx, a, func(conn *sql.Conn) error { return askAbout(ctx, conn, findings) }) // their states are then unknown
		cancel()
	}
}

// isIdle is a condition on PROCESSLIST. MariaDB shows an idle connection as killed from a KILL QUERY until its next command.
const isIdle = `COMMAND = 'Sleep' OR COMMAND = 'Killed' AND INFO IS NULL AND COALESCE(STATE, '') = ''
	OR STATE IN ('Sending to client', 'Writing to net', 'Receiving from client', 'Reading from net')`

func askAbout(ctx context.Context, conn *sql.Conn, findings []*finding) error {
	var asker peer
	if err := conn.QueryRowContext(ctx, peerQuery).Scan(&asker.id, &asker.user, &asker.server, &asker.start); err != nil {
		return err
	}
	var ids []string
	for _, f := range findings {
		ids = append(ids, fmt.Sprint(f.peer.id))
	}
	listed := map[string]peerState{}
	query := fmt.Sprintf("SELECT ID, %s FROM information_schema.PROCESSLIST WHERE ID IN (%s)", isIdle, strings.Join(ids, ", "))
	if err := EachRow(ctx, conn, query, nil, func(row []string) {
		listed[row[0]] = atWork
		if row[1] == "1" {
			listed[row[0]] = idle
		}
	}); err != nil {
		return err
	}
	var err error
	for i, f := range findings {
		switch state, isListed := listed[ids[i]]; {
		case f.peer.server != asker.server: // the address has passed to another
			f.state = gone
		case state == idle && f.killIfIdle:
			f.state, err = gone, killOrphan(ctx, conn, f.peer, asker.start)
		case isListed:
			f.state = state
		case f.peer.user == asker.user: // another user's connections may be hidden
			f.state = gone
		}
		if err != nil {
			f.state = unknown
			return err
		}
	}
	return nil
}

// killOrphan spares a stranger who has the same id, which a server hands out again only after a restart.
func killOrphan(ctx context.Context, conn *sql.Conn, p *peer, start string) error {
	const rounding = 1 // second
	age := Now() - p.since
	var uptime string
	if err := conn.QueryRowContext(ctx, "SHOW GLOBAL STATUS LIKE 'Uptime'").Scan(new(string), &uptime); err != nil {
		return err
	}
	seconds, _ := strconv.Atoi(uptime) // a server wrote it
	if mayBeYounger := time.Duration(seconds-rounding)*time.Second < age; mayBeYounger && start != p.start {
		return nil
	}
	_, err := conn.ExecContext(ctx, fmt.Sprint("KILL ", p.id))
	if ErrorNumber(err) != 0 { // it has ended by itself
		return nil
	}
	return err
}

// liveControl calls work with a control connection that has just answered: one of the pool, or else an extra one.
func (s *Server) liveControl(ctx context.Context, a *account, work func(*sql.Conn) error) error {
	quick, cancel := context.WithTimeout(ctx, controlPatience)
	defer cancel()
	conn, err := answering(quick, a.Control)
	if err != nil {
		if !s.extraSlots.Take(inquiryTimeout) {
			return err
		}
		defer s.extraSlots.Give()
		conn, err = answering(ctx, a.Leased)
	}
	if err != nil {
		return err
	}
	defer conn.Close()
	return work(conn)
}

func answering(ctx context.Context, pool *sql.DB) (*sql.Conn, error) {
	conn, err := pool.Conn(ctx)
	if err != nil {
		return nil, err
	}
	if err := conn.PingContext(ctx); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}
