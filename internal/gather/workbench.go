package gather

import (
	"encoding/binary"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/plan"
	"shardgate/internal/wire"
)

// A run takes its workbench when it has all its rows, or many. Until then, what that is to be sent is deferred.
// One that may wait for row locks always waits for the last row, also to take its place among those who gather: the locks' holder may need both.
//
// A read fills the copies in a transaction. If they are small, it rolls that back and leaves them for the next statement of its shape.

const (
	maxKeptRows, maxKeptBytes = 2000, 1 << 20 // past either, the copies are dropped
	maxUnanalyzedRows         = 300           // with so few, any plan is quick
)

// deferredInMemory is how much of that is held before it goes to a file.
const deferredInMemory = 4 << 20

func (r *Run) admit() (err error) {
	r.leave, err = r.Tx.AdmitGather()
	return err
}

func (r *Run) takeWorkbench() (err error) {
	if r.bench, err = r.Tx.Workbench(r.loading(), checkBinlog); err != nil {
		return err
	}
	r.bench.ChargeTo(r.Memory)
	for i, c := range r.created {
		r.bench.ProvideTable(c.Name, r.layouts[i])
	}
	if r.keepsCopies() {
		r.bench.Prepend("BEGIN")
	}
	return nil
}

// keepsCopies is false for a statement that could notice the transaction, or that it keeps a variable from being set back.
func (r *Run) keepsCopies() bool {
	return !r.writes() && r.Plan.Effects == nil && !r.Statement.HasSystemVariable(r.Statement.All())
}

// keepsStatements reports whether what the workbench prepares is likely to serve again.
func (r *Run) keepsStatements() bool {
	return r.IsFlat && r.keepsCopies() && r.areCopiesSmall() && r.Now().IsZero()
}

func (r *Run) areCopiesSmall() bool {
	return r.rows <= maxKeptRows && r.bytes <= maxKeptBytes && !r.isAnalyzed
}

// analyze has the workbench count the values in the copies' indexes. Until then, it takes each value to have one row.
// That commits, so the copies cannot be kept.
func (r *Run) analyze() {
	var names []string
	for _, c := range r.created {
		if c.HasIndexes && r.rows > maxUnanalyzedRows {
			names = append(names, c.Name)
		}
	}
	if names != nil {
		r.isAnalyzed = true
		r.bench.Prepend("ANALYZE LOCAL TABLE " + strings.Join(names, ", "))
	}
}

func (r *Run) create(c *plan.Copy, more string) {
	layout := "(" + c.Declared + more + ") ENGINE = InnoDB"
	r.created, r.layouts = append(r.created, c), append(r.layouts, layout)
	if r.bench != nil {
		r.bench.ProvideTable(c.Name, layout)
	}
}

// store has the workbench run a statement that fills a copy, with so many error values of ENUMs. It does not wait for the reply.
func (r *Run) store(sql []byte, errorValues int) error {
	if r.bench == nil && r.bytes >= batchBytes/2 && !r.mayWaitForLocks() {
		if err := r.catchUp(); err != nil {
			return err
		}
	}
	switch {
	case r.bench == nil:
		return r.deferred.Add(binary.BigEndian.AppendUint32(sql, uint32(errorValues)))
	case errorValues > 0:
		if err := Store(r.bench, r.loading(), string(sql), errorValues); err != nil {
			return r.blameLoading(err)
		}
		return r.bench.Adapt(r.loading())
	case len(sql) < batchBytes/2:
		r.bench.Prepend(string(sql))
		return nil
	}
	err := r.bench.Settle() // so that one batch is stored while the next is read
	r.bench.PostAndForget(string(sql))
	return r.blameLoading(err)
}

// fillMeanwhile has the workbench store the rows of earlier rounds while the shards work on the next.
// A transaction's run may yet go on in a further step, which would not watch a workbench that it has taken.
func (r *Run) fillMeanwhile() error {
	if r.created == nil || r.bench == nil && r.Tx.KeepsSnapshots() {
		return nil
	}
	if err := r.catchUp(); err != nil {
		return err
	}
	r.bench.Flush()
	return nil
}

// catchUp takes a workbench, unless the run has one, and sends it what has been deferred.
func (r *Run) catchUp() error {
	if r.bench != nil {
		return nil
	}
	if r.leave == nil {
		if err := r.admit(); err != nil {
			return err
		}
	}
	if err := r.takeWorkbench(); err != nil {
		return err
	}
	statements, err := r.deferred.Cut()
	for err == nil {
		var record []byte
		record, err = statements.Next()
		if record == nil {
			break
		}
		end := len(record) - 4
		err = r.store(record[:end], int(binary.BigEndian.Uint32(record[end:])))
	}
	return err
}

// observeWorkbench makes the wait for the copies a step of its own, if the statement is traced.
func (r *Run) observeWorkbench() error {
	if !r.Tracing() {
		return nil
	}
	defer r.Step("gather: wait for the copies")()
	r.bench.Flush()
	defer r.Observe(r.bench)
	return r.bench.Settle()
}

// blameLoading explains an error that has closed the workbench, as only one of a statement that was not awaited does.
func (r *Run) blameLoading(err error) error {
	switch code := wire.Code(err); {
	case code == 0 || r.bench == nil || !r.bench.Lost() || backend.Blame(err) != nil:
		return err
	case code == mysql.ER_NET_PACKET_TOO_LARGE: // on which a driver would drop its connection
		return wire.Refuse("bringing this row to another server", "as SQL it is longer than max_allowed_packet", "raise that, or leave the long column out")
	case code == mysql.ER_QUERY_INTERRUPTED:
		return err
	default:
		return wire.Errorf(code, "The rows could not be brought together on one server: %v", err)
	}
}

// clearUp empties or drops the copies, and gives everything back. A workbench that is in the middle of something is closed, which drops them too.
func (r *Run) clearUp() {
	r.deferred.Close()
	if r.leave != nil {
		defer r.leave()
	}
	if r.bench == nil {
		return
	}
	defer r.bench.Shelve()
	if r.bench.Busy() || r.bench.Lost() {
		return
	}
	if r.keepsCopies() && r.areCopiesSmall() {
		r.bench.Prepend("ROLLBACK")
		return
	}
	if r.keepsCopies() { // a rollback would take as long as the filling
		r.bench.Prepend("COMMIT")
	}
	names := make([]string, len(r.created))
	for i, c := range r.created {
		names[i] = c.Name
	}
	if len(names) > 0 {
		r.bench.DropTables(names)
	}
}
