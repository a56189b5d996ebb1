package xa

import (
	"fmt"
	"strings"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
)

// Most transactions that span shards write to two. So when one first writes to its second, the decision row is inserted beside that write,
// and COMMIT can begin with the prepare. The row commits only with the decider, and so means nothing until then.

// earlyRowLife bounds how much too early the row's time may be, by which it is forgotten.
const earlyRowLife = time.Second

// An earlyRow is a decision row that has been inserted before the commit, for the second branch alone.
type earlyRow struct {
	isDue    bool           // its reply has yet to be read
	wasTried bool           // so the row may be there
	inserted backend.Moment // 0 unless it surely is
}

// decisionRow returns the statement that inserts a transaction's decision row.
func decisionRow(gtrid string, participants []branch) string {
	var shards []string
	for _, b := range participants {
		shards = append(shards, label(b.conn.Shard))
	}
	return fmt.Sprintf("INSERT INTO %s "+decisionColumns+" VALUES ('%s', TRUE, '%s', UTC_TIMESTAMP(6))", catalog.DecisionTable, gtrid, strings.Join(shards, " "))
}

// sendEarlyRow sends the row if the step is such a write.
func (t *Transaction) sendEarlyRow() {
	s := &t.step
	if t.early.wasTried || s.use < Write || len(s.conns) != 1 || len(t.branches) != 2 {
		return
	}
	decider, second := t.branches[0], t.branches[1]
	if _, entries := splitOffEntries(t.branches); entries == nil && decider.wrote && s.conns[0] == second.conn && decider.conn.InTransaction() {
		t.early = earlyRow{isDue: true, wasTried: true}
		decider.conn.Post(decisionRow(t.gtrid, t.branches[1:]))
	}
}

// awaitEarlyRow returns an error only if the INSERT has cost the decider its transaction. After any other, the commit tries again.
func (t *Transaction) awaitEarlyRow() error {
	if !t.early.isDue {
		return nil
	}
	t.early.isDue = false
	decider := t.branches[0].conn
	_, err := decider.Await()
	if err == nil {
		t.early.inserted = backend.Now()
	} else if decider.Ping() == nil && decider.InTransaction() {
		return nil
	}
	return err
}

// hasEarlyRow reports whether the decider has the row for a commit's participants already.
func (t *Transaction) hasEarlyRow(participants []branch) bool {
	isForThem := len(participants) == 1 && participants[0].conn == t.branches[1].conn
	return isForThem && t.early.inserted != 0 && backend.Now()-t.early.inserted < earlyRowLife
}
