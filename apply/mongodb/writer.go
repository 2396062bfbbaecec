package mongodb

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/rowtide/rowtide/apply"
	"github.com/rowtide/rowtide/capture"
)

// lanes is how many transactions one source runs side by side.
const lanes = 4

// lane is a session and the fence that its transactions pass.
type lane struct {
	session *mongo.Session
	fence   bson.D
}

type writer struct {
	client   *Client
	sink     *Sink
	log      *slog.Logger
	topology topology
	lease    *tenure
	lanes    []*lane
	acquired apply.Checkpoint

	// wanted ends when the Writer should be closed, which may be before the lease does.
	wanted  context.Context
	dismiss context.CancelFunc
	// heir is the process that is due this source. The Client's mutex guards it.
	heir string

	destinations map[*capture.Table]*destination
	// recorded and unrecorded are the entries of checkpoint.Tables that are stored
	// and that wait for the next marks.
	recorded, unrecorded map[string]bson.Binary
	inexact              bool

	background sync.WaitGroup
	watched    atomic.Pointer[watchlist]
	// unsettled means that a session may have been left inside a transaction.
	unsettled atomic.Bool
	closed    bool
}

// Acquire makes the caller the source's only writer, or returns apply.ErrBusy.
func (s *Sink) Acquire(ctx context.Context) (_ apply.Writer, err error) {
	defer s.explain(&err)
	c, source := s.client, s.options.Source
	if !c.reserve(source) {
		return nil, apply.ErrBusy
	}
	w, err := s.acquire(ctx)
	if err != nil {
		c.forget(source)
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.writers[source] = w
	return w, nil
}

func (s *Sink) acquire(ctx context.Context) (*writer, error) {
	c := s.client
	former, err := s.vacancy(ctx)
	if err != nil {
		return nil, err
	}
	w := &writer{client: c, sink: s, log: c.options.Logger.With("source", s.options.Source)}
	if w.topology, err = c.topology(ctx); err != nil {
		return nil, err
	}
	if _, err := readOne[checkpoint](ctx, c.collection(checkpoints), bson.M{"_id": s.id()}); err != nil {
		return nil, err
	}
	var sessions []bson.Raw
	for n := range lanes {
		session, err := c.mongo.StartSession(options.Session().SetCausalConsistency(false))
		if err != nil {
			return nil, err
		}
		w.lanes = append(w.lanes, &lane{session: session, fence: s.id(bson.E{Key: "lane", Value: n})})
		sessions = append(sessions, session.ID())
	}

	var taken *lease
	if w.lease, taken, err = s.take(ctx, sessions); err != nil {
		if errors.Is(err, apply.ErrBusy) {
			w.endSessions(ctx)
		}
		return nil, err
	}
	c.noteHeir(s.options.Source, former.Heir)
	w.wanted, w.dismiss = context.WithCancel(w.lease.held)
	w.background.Go(w.lease.keep)
	if err := w.takeOver(ctx, taken.Sessions[:len(taken.Sessions)-lanes], sessions); err != nil {
		w.unsettled.Store(true)
		_ = w.release(ctx) // the lease runs out by itself
		return nil, err
	}
	w.background.Go(w.watch)
	return w, nil
}

// takeOver shuts the former owners out, and only then reads the checkpoint.
// An open transaction of theirs would hold its fence until the server gave up
// on it, a minute later, so their sessions are killed first.
func (w *writer) takeOver(ctx context.Context, theirs, ours []bson.Raw) (err error) {
	ctx, leave := w.enter(ctx, &err)
	defer leave()
	c := w.client
	if len(theirs) > 0 {
		if _, err := command(ctx, c.mongo.Database("admin"), bson.M{"killSessions": theirs}); err != nil {
			return err
		}
	}
	advance := func(collection string, id bson.D) error {
		return w.fenced(upsert(ctx, c.collection(collection), bson.M{"_id": id, "epoch": bson.M{"$lte": w.lease.epoch}},
			bson.M{"$set": bson.M{"epoch": w.lease.epoch}, "$setOnInsert": bson.M{"v": stateVersion}}))
	}
	for _, l := range w.lanes {
		if err := advance(fences, l.fence); err != nil {
			return err
		}
	}
	// A majority has this write, and so all earlier ones: what is read next is durable.
	if err := advance(checkpoints, w.sink.id()); err != nil {
		return err
	}
	stored, err := readOne[checkpoint](ctx, c.collection(checkpoints), bson.M{"_id": w.sink.id(), "epoch": w.lease.epoch})
	if err := w.fenced(stored != nil, err); err != nil {
		return err
	}
	if w.acquired, err = stored.public(c.owner); err != nil {
		return err
	}
	w.inexact, w.recorded = stored.Inexact, stored.Tables
	if w.recorded == nil {
		w.recorded = map[string]bson.Binary{}
	}
	if len(theirs) == 0 {
		return nil
	}
	return w.fenced(w.lease.update(ctx, bson.M{"$set": bson.M{"sessions": ours}}))
}

// fenced takes the outcome of a write that was filtered on our epoch.
func (w *writer) fenced(matched bool, err error) error {
	if err == nil && !matched {
		w.lease.end(errLost)
		return errLost
	}
	return err
}

// enter returns a context that also ends with the lease. Leaving gives that as
// the cause of a call that was cut short.
func (w *writer) enter(ctx context.Context, result *error) (context.Context, func()) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(w.lease.held, cancel)
	return ctx, func() {
		stop()
		cancel()
		if lost := context.Cause(w.lease.held); lost != nil && errors.Is(*result, context.Canceled) {
			*result = lost
		}
	}
}

func (w *writer) Checkpoint() apply.Checkpoint { return w.acquired }

func (w *writer) Lost() <-chan struct{} { return w.wanted.Done() }

func (w *writer) Close(ctx context.Context) (err error) {
	defer w.sink.explain(&err)
	if w.closed {
		return nil
	}
	w.closed = true
	defer w.client.forget(w.sink.options.Source)
	return w.release(ctx)
}

func (w *writer) release(ctx context.Context) error {
	w.lease.end(errLost)
	w.dismiss()
	w.background.Wait()
	w.client.mu.Lock()
	heir := w.heir
	w.client.mu.Unlock()
	idle := !w.unsettled.Load()
	ours, err := w.lease.release(ctx, heir, idle)
	// Sessions that a successor may kill must not go back to the pool, where
	// another source would pick them up. The server expires them.
	if ours && idle {
		w.endSessions(ctx)
	}
	return err
}

func (w *writer) endSessions(ctx context.Context) {
	for _, l := range w.lanes {
		l.session.EndSession(ctx)
	}
}
