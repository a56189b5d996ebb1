package xa

import (
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/madeup"
	"shardgate/internal/marks"
	"shardgate/internal/session"
	"shardgate/internal/wire"
)

var (
	quoted  = regexp.MustCompile(`( X?'| VALUES| \(gtrid|\('shardgate:door).*?(;|$| ONE PHASE)`)
	leasing = regexp.MustCompile(`SET wait_timeout = \d+(; |$)`)
)

// commitOn runs a commit in two phases on made-up shards: a decider, and two participants. One statement on one shard fails.
func commitOn(t *testing.T, faultyShard int, faultyStart string, fault madeup.Reply) (heard []string, inDoubt bool, err error) {
	servers := madeup.Serve(t, 3, func(shard int, sql string) madeup.Reply {
		if shard == faultyShard && strings.HasPrefix(sql, faultyStart) {
			return fault
		}
		return madeup.Reply{OK: wire.OK{Status: mysql.SERVER_STATUS_IN_TRANS, AffectedRows: 2}}
	})
	coordinator := &Coordinator{log: slog.New(slog.DiscardHandler), lanes: marks.NewLanes()}
	tx := &Transaction{coordinator: coordinator, session: &session.State{}, Clock: Clock{stop: backend.NewStop()}}
	for i, conn := range servers.Conns {
		tx.addBranch(conn)
		tx.branches[i].wrote = true
	}
	c := commit{Coordinator: coordinator, of: tx, gtrid: tx.gtrid, decider: tx.branches[0], participants: tx.branches[1:]}
	err = c.run()
	for _, transcript := range servers.Heard() {
		heard = append(heard, strings.TrimSuffix(leasing.ReplaceAllString(quoted.ReplaceAllString(transcript, "$2"), ""), "; "))
	}
	_, inDoubt = coordinator.recoverers.Load(servers.Conns[2].Backend.Server)
	return heard, inDoubt, err
}

func TestACommitThatFailsAtEachStep(t *testing.T) {
	const decision, mark = "INSERT INTO " + catalog.DecisionTable, "INSERT INTO " + marks.Table
	const prepared, decided = mark + "; XA END; XA PREPARE; ", decision + "; " + mark + "; DO IS_FREE_LOCK; COMMIT"
	const undecided = decision + "; " + mark + "; ROLLBACK"
	const committed, rolledBack = prepared + "XA COMMIT", "XA END; XA ROLLBACK"
	refusal := madeup.Reply{Err: wire.Errorf(1114, "The table is full")}
	for _, c := range []struct {
		name    string
		shard   int
		start   string
		fault   madeup.Reply
		code    uint16
		heard   []string
		inDoubt bool // the last shard's branch is left to recovery
	}{
		{name: "nowhere", shard: -1, heard: []string{decided, committed, committed}},
		{name: "the decision row", start: "INSERT", fault: refusal, code: 1114, heard: []string{decision + "; ROLLBACK", rolledBack, rolledBack}},
		{name: "the decider had lost its transaction", start: "SET", code: 1402, heard: []string{decision + "; ROLLBACK", rolledBack, rolledBack}},
		{
			name: "a prepare", shard: 2, start: "XA PREPARE", fault: refusal, code: 1114,
			heard: []string{undecided, prepared + rolledBack, prepared + rolledBack},
		},
		{
			name: "a shard lacks the head that the lane has left", shard: 1, start: mark, code: 1213,
			fault: madeup.Reply{OK: wire.OK{Status: mysql.SERVER_STATUS_IN_TRANS, AffectedRows: 1}},
			heard: []string{undecided, prepared + rolledBack, prepared + rolledBack},
		},
		{
			name: "after the decision", shard: 2, start: "XA COMMIT", fault: madeup.Reply{HangsUp: true}, inDoubt: true,
			heard: []string{decided, committed, committed},
		},
	} {
		heard, inDoubt, err := commitOn(t, c.shard, c.start, c.fault)
		if wire.Code(err) != c.code || !slices.Equal(heard, c.heard) || inDoubt != c.inDoubt {
			t.Errorf("%s: got %v, in doubt %v, after %q", c.name, err, inDoubt, heard)
		}
	}
}
