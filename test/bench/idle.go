package main

import (
	"context"
	"errors"
	"fmt"
)

func idleClients(ctx context.Context, r *rig) error {
	const clients, targetKB = 10_000, 30
	if err := r.openAccounts(ctx, "bench"); err != nil {
		return err
	}
	e, err := r.shardgate(ctx, "")
	if err != nil {
		return err
	}
	defer e.process.Kill()
	before, err := e.residentMegabytes()
	for i := 0; err == nil && i < clients; i++ {
		s := r.session(ctx, e)
		defer s.close()
		s.run("SET time_zone = '+01:00'")
		s.run("SELECT REPEAT('x', 100000) FROM accounts WHERE id = %d", i%400)
		err = s.err
	}
	after, unread := e.residentMegabytes()
	each := 1000 * (after - before) / clients
	fmt.Printf("\n%d idle clients, each after a SET and a result of 100 KB: %.1f KB of resident memory each\n", clients, each)
	r.require(each < targetKB, "an idle client costs %.1f KB", each)
	return errors.Join(err, unread)
}
