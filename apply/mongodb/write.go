package mongodb

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/rowtide/rowtide/apply"
	"github.com/rowtide/rowtide/internal/fault"
)

const (
	// A batch up to these sizes is one transaction. A larger one gains more from
	// being written side by side than it loses to the extra commit.
	smallOps   = 1000
	smallBytes = 1 << 20
	// Up to this many rows of tables with no key are committed with the marks.
	exactOps = 16000
	// finishAttempts is how often the last transaction may run into a row's
	// obstacle before its rows are written in parts, where obstacles cost less.
	finishAttempts = 8
	truncatePage   = 40000
)

// run is one call of Write. It goes in rounds: settle what the ops need to
// know, send those that are ready, and let the server's objections move them to
// other stages. The last transaction stores the marks, and with them as many of
// the ops as it can.
type run struct {
	*writer
	batch apply.Batch
	works []*work
	// together keeps all ops for the last transaction; exact, those of tables with no key.
	together, exact bool
	attempts        int
}

func (w *writer) Write(ctx context.Context, batch apply.Batch) (durable bool, err error) {
	defer w.sink.explain(&err)
	if err := w.lease.check(); err != nil {
		return false, err
	}
	if err := w.watched.Load().check(); err != nil {
		return false, err
	}
	if batch.Atomic && !w.topology.transactions {
		return false, fault.Permanentf("target.atomic needs transactions, which a standalone MongoDB lacks; " +
			"run it as a replica set or set atomic: false")
	}
	if len(batch.Changes)+len(batch.Evictions)+len(batch.Marks) == 0 {
		return true, nil
	}
	ctx, leave := w.enter(ctx, &err)
	defer leave()

	r := &run{writer: w, batch: batch, together: w.topology.transactions, exact: w.topology.transactions}
	if r.works, err = w.reduce(batch); err != nil {
		return false, err
	}
	if err := r.plan(ctx); err != nil {
		return false, err
	}
	for {
		if done, err := r.round(ctx); done || err != nil {
			return done, err
		}
	}
}

// plan finds the documents to remove, and decides what waits for the last transaction.
func (r *run) plan(ctx context.Context) error {
	for _, t := range r.works {
		if t.truncated {
			if err := r.truncate(ctx, t); err != nil {
				return err
			}
		}
		if err := t.matchShortfalls(ctx); err != nil {
			return err
		}
	}
	if all := r.unwritten(func(*work) bool { return true }); !r.batch.Atomic && (len(all) > smallOps || sizeOf(all) > smallBytes) {
		r.together = false
	}
	return nil
}

// truncate turns a table's documents into removals, since a drop would take the
// user's indexes, validator and sharding with it. It applies all but the last page.
func (r *run) truncate(ctx context.Context, t *work) error {
	var after apply.Ref
	for {
		ids, err := t.idsAfter(ctx, after, truncatePage)
		if err != nil {
			return err
		}
		t.removals = t.removals[:0]
		for _, id := range ids {
			t.removals = append(t.removals, t.removal(id))
		}
		if len(ids) < truncatePage {
			return nil
		}
		r.divide("it truncates a large table")
		if err := r.spread(ctx, t.removals); err != nil {
			return err
		}
		after = ids[len(ids)-1]
	}
}

// divide gives up writing the batch in one transaction.
func (r *run) divide(why string) {
	if r.together && r.batch.Atomic {
		r.log.Warn("a batch is not written atomically, so readers may see part of a transaction", "reason", why)
	}
	r.together, r.attempts = false, 0
}

// unwritten lists the chosen tables' ops that are yet to be sent, each table's removals first.
func (r *run) unwritten(chosen func(*work) bool) []*op {
	var ops []*op
	for _, t := range r.works {
		if chosen(t) {
			for _, o := range slices.Concat(t.removals, t.ops) {
				if o.stage == ready || o.stage == doubtful {
					ops = append(ops, o)
				}
			}
		}
	}
	return ops
}

func (r *run) has(stages ...stage) bool {
	return slices.ContainsFunc(r.works, func(t *work) bool { return t.has(stages...) })
}

func (r *run) round(ctx context.Context) (done bool, err error) {
	if err := r.settle(ctx); err != nil {
		return false, err
	}
	if !r.together {
		if err := r.writeAhead(ctx); err != nil {
			return false, err
		}
		if r.has(doubtful, incomplete, blocked, refused) {
			return false, nil
		}
	}

	err = r.finish(ctx)
	r.attempts++
	switch {
	case !errors.Is(err, errObstacle) && !errors.Is(err, errTooLarge):
		return err == nil, err
	case errors.Is(err, errObstacle) && r.attempts < finishAttempts:
	case r.together:
		r.divide(err.Error())
	default:
		r.exact = false
	}
	return false, nil
}

// settle makes ready what can be made ready, and parks what is refused.
func (r *run) settle(ctx context.Context) error {
	budget := lookupBytes
	for _, t := range r.works {
		if err := t.probe(ctx); err != nil {
			return err
		}
		if r.together && r.batch.Atomic && t.has(incomplete) {
			r.log.Warn("rows of an atomic batch are read again, so readers may see them ahead of their transaction", "table", t.Table.Name.String())
		}
		if err := r.complete(ctx, t, &budget); err != nil {
			return err
		}
		if err := r.setAside(ctx, t); err != nil {
			return err
		}
		if r.together && r.batch.Atomic {
			t.rewriteIfBlocked()
		}
	}
	if r.has(incomplete) {
		r.divide("too many rows had to be read again")
	}
	if r.has(blocked) {
		r.divide("rows conflict in a unique index")
	}
	return nil
}

// writeAhead writes side by side what does not wait for the last transaction.
func (r *run) writeAhead(ctx context.Context) error {
	if waiting := r.unwritten((*work).keyless); len(waiting) > exactOps || sizeOf(waiting) > transactionBytes {
		r.exact = false
	}
	var removals, ops []*op
	for _, t := range r.works {
		if !t.keyless() || !r.exact {
			removals, ops = append(removals, only(t.removals, ready)...), append(ops, t.at(ready)...)
		}
	}
	if err := r.spread(ctx, removals); err != nil {
		return err
	}
	if err := r.spread(ctx, ops); err != nil {
		return err
	}
	if r.has(doubtful, incomplete) {
		return nil // writing those may be all that the blocked ones need
	}
	for _, t := range r.works {
		if err := r.unblock(ctx, t); err != nil {
			return err
		}
	}
	return nil
}

// finish stores the marks, in one transaction with all that is unwritten.
func (r *run) finish(ctx context.Context) error {
	ops := r.unwritten(func(*work) bool { return true })
	mended := r.mended()
	for !r.together && len(mended) > smallOps {
		if err := r.alone(ctx, func(ctx context.Context) error { return r.unpark(ctx, mended[:smallOps]) }); err != nil {
			return err
		}
		mended = mended[smallOps:]
	}
	// Rows with no key that come without marks are ahead of the checkpoint.
	inexact := len(r.batch.Marks) == 0 && (r.inexact || slices.ContainsFunc(ops, func(o *op) bool { return o.work.keyless() }))

	var err error
	if len(ops) > 0 || len(mended) > 0 && r.topology.transactions {
		divisible := len(ops) > smallOps || sizeOf(ops) > smallBytes || len(mended) > smallOps
		err = r.transact(ctx, r.lanes[0], divisible, func(ctx context.Context) error {
			if err := r.storeMarks(ctx, r.batch.Marks, inexact); err != nil {
				return err
			}
			if err := r.send(ctx, ops); err != nil {
				return err
			}
			if slices.ContainsFunc(ops, func(o *op) bool { return o.stage != ready }) {
				return errObstacle
			}
			return r.unpark(ctx, mended)
		})
	} else if err = r.unpark(ctx, mended); err == nil {
		err = r.storeMarks(ctx, r.batch.Marks, inexact)
	}
	if errors.Is(err, errTooLarge) && !r.together && len(ops) == 0 {
		return errNoRoom
	}
	if err != nil {
		return err
	}

	r.inexact = inexact
	if len(r.batch.Marks) > 0 {
		maps.Copy(r.recorded, r.unrecorded)
		r.unrecorded = nil
	}
	for _, row := range r.mended() {
		delete(row.work.parked, row.id)
	}
	for _, t := range r.works {
		t.learnHabits()
	}
	return nil
}
