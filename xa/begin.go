package xa

import (
	"cmp"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

const readOnly = "READ ONLY"

// SetNext sets characteristics of the next transaction.
func (t *Transaction) SetNext(c plan.Characteristics) error {
	if t.session.InTransaction {
		return wire.Errorf(mysql.ER_CANT_CHANGE_TX_CHARACTERISTICS, "Transaction characteristics can't be changed while a transaction is in progress")
	}
	t.next = plan.Characteristics{Isolation: cmp.Or(c.Isolation, t.next.Isolation), Access: cmp.Or(c.Access, t.next.Access)}
	return nil
}

// DropNext notes that the session's own isolation level or access mode has been set, which overrides SetNext.
func (t *Transaction) DropNext(isolation, access bool) {
	if isolation {
		t.next.Isolation = ""
	}
	if access {
		t.next.Access = ""
	}
}

// Begin commits any open transaction and starts another. No shard hears of it until it is needed.
func (t *Transaction) Begin(access string) error {
	commit := t.CommitInPassing
	if t.session.MariaDB {
		commit = t.commit
	}
	if err := commit(); err != nil {
		return err
	}
	t.open(access)
	return nil
}

// CommitInPassing is the commit of SET autocommit and of MySQL's BEGIN, after which a server keeps the characteristics.
func (t *Transaction) CommitInPassing() error {
	last := t.characteristics
	err := t.commit()
	if err == nil {
		t.carryOver(last)
	}
	return err
}

func (t *Transaction) carryOver(last plan.Characteristics) {
	if last != t.defaults() {
		t.next = cmp.Or(last, t.next)
	}
}

// End commits or rolls back and, with chain, starts a transaction like the last.
func (t *Transaction) End(commit, chain bool) error {
	last := cmp.Or(t.characteristics, t.next)
	var err error
	t.next = plan.Characteristics{}
	if commit {
		err = t.commit()
	}
	t.Rollback() // of all that ask for a commit, only this ends a doomed transaction
	if chain && err == nil {
		t.next = last
		t.open("")
	}
	return err
}

// CommitImplicitly is the commit that comes before DDL.
func (t *Transaction) CommitImplicitly() error {
	t.next = plan.Characteristics{}
	return t.commit()
}

// open fixes the characteristics, which later changes to the session's leave alone.
func (t *Transaction) open(access string) {
	session := t.defaults()
	t.characteristics = plan.Characteristics{Isolation: cmp.Or(t.next.Isolation, session.Isolation), Access: cmp.Or(access, t.next.Access, session.Access)}
	t.next = plan.Characteristics{}
	t.session.InTransaction, t.session.ReadOnly = true, t.characteristics.Access == readOnly
}

func (t *Transaction) defaults() plan.Characteristics {
	if t.session.Settings.ReadOnly {
		return plan.Characteristics{Isolation: t.session.Settings.Isolation, Access: readOnly}
	}
	return plan.Characteristics{Isolation: t.session.Settings.Isolation, Access: "READ WRITE"}
}

const maxSavepoints, maxSavepointBytes = 100_000, 256

// Savepoint sets, releases or rolls back to a savepoint, on the shards that join later too.
func (t *Transaction) Savepoint(verb plan.SavepointVerb, name string) error {
	if err := t.bufferSavepoint(verb, name); err != nil {
		return err
	}
	err := confirmSent(connsOf(t.branches))
	if err != nil {
		t.Doom(err)
	}
	return err
}

// bufferSavepoint is Savepoint without the round trip.
func (t *Transaction) bufferSavepoint(verb plan.SavepointVerb, name string) error {
	if t.doomed != nil {
		return t.doomed
	}
	i := schema.IndexOf(t.savepoints, name)
	switch {
	case verb != plan.SetSavepoint && i < 0:
		return wire.Errorf(mysql.ER_SP_DOES_NOT_EXIST, "SAVEPOINT %s does not exist", name)
	case !t.session.InTransaction && t.session.Autocommit:
		return nil
	case len(name) > maxSavepointBytes:
		return wire.Errorf(mysql.ER_TOO_LONG_IDENT, "Identifier name '%.100s' is too long", name)
	case i < 0 && len(t.savepoints) >= maxSavepoints:
		return wire.Errorf(mysql.ER_OUT_OF_RESOURCES, "A transaction can have %d savepoints; release some", maxSavepoints)
	}
	prepend(connsOf(t.branches), string(verb)+sqltext.QuoteName(name))
	switch {
	case verb == plan.RollbackSavepoint:
		t.early.inserted = 0
		t.savepoints = t.savepoints[:i+1]
	case verb == plan.ReleaseSavepoint:
		t.savepoints = t.savepoints[:i]
	case i >= 0:
		t.savepoints = append(slices.Delete(t.savepoints, i, i+1), name)
	default:
		t.savepoints = append(t.savepoints, name)
	}
	return nil
}
