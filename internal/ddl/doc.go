// Package ddl runs schema changes, table locks, table maintenance and stored programs.
//
// A change reaches all of a table's physical tables or none, and no statement sees the table in between. Changes to
// several shards take turns across the cluster, so that every shard gets them in one order. Nothing here waits long
// for a lock at a stretch, since no server sees a deadlock that spans shards (patience.go).
//
// No server can undo DDL, so a change to several physical tables rules out each cause of failure before it touches the first:
//
//  1. It is tried on a scratch table, which shows what it means (trial.go).
//  2. The tables are held on all shards, so that no later step waits, and no row comes or goes (hold.go).
//  3. If rows can defeat it, it is rehearsed on a copy of each table (rehearse.go).
//  4. Its intent is stored on the shards (intent.go).
//  5. It is made on one table, the likeliest to fail. Until that succeeds, nothing has changed.
//  6. It is made on the others, and a shard that is lost meanwhile is waited for (step.go). Then the intent is removed.
//
// Every proxy watches the table from before the hold, and refuses it if the intent outlasts that. Only the
// same statement, or DROP TABLE, then gets through, and takes the intent over (complete.go).
//
// What can be undone, a new table or a stored program, is undone instead.
//
// A running change (change.go) has four parts: a waiter for locks and its turn, a holder, an intentLog, and a runner of steps.
package ddl
