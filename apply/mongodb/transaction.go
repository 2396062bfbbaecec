package mongodb

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"golang.org/x/sync/errgroup"
)

const (
	transactionOps   = 5000
	transactionBytes = 5 << 20
	// leastOps are worth a transaction of their own.
	leastOps = 400
	// crowdedAttempts is how often a transaction is tried on a server that is
	// short of cache, before it is halved.
	crowdedAttempts = 4
)

var (
	// errObstacle means that a transaction was undone, and that some of its ops have moved to another stage.
	errObstacle = errors.New("rows kept being refused or read again")
	errTooLarge = errors.New("MongoDB cannot hold it in one transaction")
	errNoRoom   = errors.New("MongoDB's cache is too small for a single write; give the server more memory")
)

// spread writes ready ops in several transactions side by side. Each op ends up
// written or at the stage that the server's objection calls for.
func (r *run) spread(ctx context.Context, ops []*op) error {
	if len(ops) == 0 {
		return nil
	}
	if slices.ContainsFunc(ops, func(o *op) bool { return o.work.keyless() }) {
		if err := r.flagInexact(ctx); err != nil {
			return err
		}
	}
	parts := partition(ops)
	queue := make(chan []*op, len(parts))
	for _, part := range parts {
		queue <- part
	}
	close(queue)

	group, ctx := errgroup.WithContext(ctx)
	for _, l := range r.lanes[:min(lanes, len(parts))] {
		group.Go(func() error {
			for part := range queue {
				if err := r.client.bulk.Acquire(ctx, 1); err != nil {
					return err
				}
				err := r.commit(ctx, l, part)
				r.client.bulk.Release(1)
				if err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// partition cuts ops into transactions of like size, so that the lanes finish together.
func partition(ops []*op) [][]*op {
	even := func(total, most, least int) int {
		parts := lanes * (1 + (total-1)/(lanes*most))
		return max(least, 1+total/parts)
	}
	maxOps, maxBytes := even(len(ops), transactionOps, leastOps), even(sizeOf(ops), transactionBytes, smallBytes)
	var parts [][]*op
	start, size := 0, 0
	for i, o := range ops {
		if size += o.size(); i+1-start >= maxOps || size >= maxBytes || i+1 == len(ops) {
			parts = append(parts, ops[start:i+1])
			start, size = i+1, 0
		}
	}
	return parts
}

// commit writes ops in one transaction, or else in halves. The server reports
// one objection and undoes the rest, so halving also bounds the work that is lost to each.
func (r *run) commit(ctx context.Context, l *lane, ops []*op) error {
	for len(ops) > 0 {
		err := r.transact(ctx, l, len(ops) > 1, func(ctx context.Context) error {
			if err := r.passFence(ctx, l); err != nil {
				return err
			}
			return r.send(ctx, ops)
		})
		ops = only(ops, ready)
		switch large := errors.Is(err, errTooLarge); {
		case err == nil:
			for _, o := range ops {
				o.stage, o.row = written, nil
			}
			return nil
		case !large && !errors.Is(err, errObstacle):
			return err
		case large && len(ops) == 1:
			return errNoRoom
		case large || len(ops) > fewRows:
			if err := r.commit(ctx, l, ops[:len(ops)/2]); err != nil {
				return err
			}
			ops = ops[len(ops)/2:]
		}
	}
	return nil
}

// alone runs a small write in a fenced transaction of its own.
func (w *writer) alone(ctx context.Context, write func(context.Context) error) error {
	err := w.transact(ctx, w.lanes[0], false, func(ctx context.Context) error {
		if err := w.passFence(ctx, w.lanes[0]); err != nil {
			return err
		}
		return write(ctx)
	})
	if errors.Is(err, errTooLarge) {
		return errNoRoom
	}
	return err
}

// passFence must come first in a transaction. A successor sets the fence's epoch,
// so either this matches nothing, or the two writes conflict. It increments
// because a write that changes nothing conflicts with nothing.
func (w *writer) passFence(ctx context.Context, l *lane) error {
	if !w.topology.transactions {
		return w.lease.check()
	}
	return w.fenced(update(ctx, w.client.collection(fences),
		bson.M{"_id": l.fence, "epoch": w.lease.epoch}, bson.M{"$inc": bson.M{"writes": int64(1)}}))
}

// transact runs body in a transaction, and again after a transient failure. On
// a standalone server it only runs body.
func (w *writer) transact(ctx context.Context, l *lane, divisible bool, body func(context.Context) error) error {
	if !w.topology.transactions {
		return body(ctx)
	}
	crowded := 0
	err := retry(ctx, func() (bool, error) {
		err := w.attempt(mongo.NewSessionContext(ctx, l.session), l.session, body)
		switch {
		case hasLabel(err, "UnknownTransactionCommitResult"):
			return false, err // only the checkpoint can tell
		case hasCode(err, codeTooLargeForCache, codeTransactionTooLarge, codeTransactionTooLong):
			return false, errTooLarge
		case hasCode(err, codeWriteConflict, codeTemporarilyUnavailable):
			if crowded++; divisible && crowded >= crowdedAttempts {
				return false, errTooLarge
			}
			return true, err
		}
		return hasLabel(err, "TransientTransactionError"), err
	})
	if err != nil && !errors.Is(err, errObstacle) && !errors.Is(err, errTooLarge) {
		w.unsettled.Store(true)
	}
	return err
}

func (w *writer) attempt(ctx context.Context, session *mongo.Session, body func(context.Context) error) error {
	if err := session.StartTransaction(); err != nil {
		return err
	}
	if err := body(ctx); err != nil {
		last, cancel := context.WithTimeout(context.WithoutCancel(ctx), w.client.renewEvery())
		defer cancel()
		_ = session.AbortTransaction(last) // the session's next transaction aborts it too
		return err
	}
	// Asking again for a commit whose outcome is unknown cannot apply it twice.
	return retry(ctx, func() (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		err := session.CommitTransaction(ctx)
		return hasLabel(err, "UnknownTransactionCommitResult") && !mongo.IsTimeout(err), err
	})
}

// retry calls try while it fails and asks for another go, for at most one callTimeout.
func retry(ctx context.Context, try func() (again bool, err error)) error {
	pauses := &backoff.ExponentialBackOff{InitialInterval: 5 * time.Millisecond, RandomizationFactor: 0.5, Multiplier: 3, MaxInterval: time.Second}
	var last error
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		again, err := try()
		if last = err; again {
			return struct{}{}, err
		}
		return struct{}{}, nil
	}, backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(callTimeout))
	if err != nil {
		return err
	}
	return last
}
