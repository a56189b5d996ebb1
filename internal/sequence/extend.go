package sequence

import (
	"context"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
)

// A proxy that is the only one to use a counter need not read it first. It renews its block with one UPDATE, which finds no row if it is wrong.

// mayExtend reports whether the counter is probably as the block has left it.
func (b *block) mayExtend(tenure uint64) bool {
	return b.tenancy != nil && !b.isShared && b.tenure == tenure && b.resolved == none
}

// extend renews a block, unless another proxy or another run of the server has written the counter since.
func (s *Sequence) extend(ctx context.Context, b *block, r Request) (done bool, err error) {
	_, last, fits := r.place(b.used, s.greatest)
	if !fits {
		return false, nil
	}
	host := s.host.Primary()
	conn, err := host.Leased.Conn(ctx)
	if err != nil {
		return false, host.Unavailable(err)
	}
	defer conn.Close()
	end, now, holder := max(b.end, last+min(b.spare, s.greatest-last)), backend.Now(), b.run+":"+s.holder
	result, err := conn.ExecContext(ctx, "UPDATE "+host.Table(Table)+` SET last_id = ?,
		held_until = IF(?, UTC_TIMESTAMP(6) + INTERVAL ? MICROSECOND, held_until), others_until = GREATEST(others_until, UTC_TIMESTAMP(6))
		WHERE name = ? AND last_id = ? AND holder = ? AND `+presentRun+" = ? AND "+backend.Writable,
		end, r.Count > 0, hold.Microseconds(), s.stored.Name(), b.end, holder, b.run)
	switch {
	case backend.ErrorNumber(err) == mysql.ER_LOCK_WAIT_TIMEOUT:
		return false, nil
	case err != nil:
		return false, host.Unavailable(err)
	}
	if changed, _ := result.RowsAffected(); changed == 0 { // the driver always knows
		return false, nil
	}
	if host.Server.IgnoresReadOnly() {
		if err := confirmWritable(ctx, conn); err != nil {
			return false, host.Unavailable(err)
		}
	}
	b.extendedFrom, b.end, b.renewed = b.end, end, now
	if r.Count > 0 {
		b.expires = now + idLease
		b.tenancy.until.Store(int64(now + hold))
	}
	return true, nil
}

// ExpectsUnused reports whether an id is probably above all that have been generated or given. IDs.Floor tells for sure.
func (s *Sequence) ExpectsUnused(id uint64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.renewing && s.block.mayExtend(s.host.Tenure()) && id > s.block.used
}
