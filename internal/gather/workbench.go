package gather

import (
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/plan"
	"shardgate/internal/wire"
)

// A gather that may wait for row locks takes its place and its workbench only when it has all its rows: the locks' holder may need them.
// Until then, what the workbench is to be sent is deferred.

// deferredInMemory is how much of that is held before it goes to a file.
const deferredInMemory = 4 << 20

func (r *Run) admit() (err error) {
	r.leave, err = r.Tx.AdmitGather()
	return err
}

func (r *Run) takeWorkbench() (err error) {
	if r.bench, err = r.Tx.Workbench(r.loading(), checkBinlog); err == nil {
		r.bench.ChargeTo(r.Memory)
	}
	return err
}

func (r *Run) create(c *plan.Copy, more string) error {
	r.created = append(r.created, c)
	return r.store(fmt.Appendf(nil, "CREATE TEMPORARY TABLE %s (%s%s) ENGINE = InnoDB", c.Name, c.Declared, more), 0)
}

// store has the workbench run a statement that makes or fills a copy, with so many error values of ENUMs. It does not wait for the reply.
func (r *Run) store(sql []byte, errorValues int) error {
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

// catchUp takes a workbench, unless the run has one, and sends it what has been deferred.
func (r *Run) catchUp() error {
	if r.bench != nil {
		return nil
	}
	if err := r.admit(); err != nil {
		return err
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

// clearUp drops the copies, and gives everything back. A workbench that is in the middle of something is closed, which drops them too.
func (r *Run) clearUp() {
	r.deferred.Close()
	if r.leave != nil {
		defer r.leave()
	}
	if r.bench == nil {
		return
	}
	if r.created != nil && !r.bench.Busy() && !r.bench.Lost() {
		names := make([]string, len(r.created))
		for i, c := range r.created {
			names[i] = c.Name
		}
		r.bench.PostAndForget("DROP TEMPORARY TABLE IF EXISTS " + strings.Join(names, ", "))
	}
	r.bench.Shelve()
}
